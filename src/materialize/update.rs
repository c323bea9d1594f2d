//! Brings an offline table to a goal in one commit, redoing only what a competing commit has touched.

use std::path::Path;

use arrow::datatypes::SchemaRef;

use super::layout::{self, Slices, Stored};
use super::plan::{Goal, Plan, SourceFacts};
use super::run::{Destination, Run, Written};
use super::state::{PROPERTY, TableState};
use crate::definition::TableFeature;
use crate::delta::{Change, Table};
use crate::error::{Error, Result};
use crate::intervals::Intervals;
use crate::job::Job;
use crate::source::EventSource;
use crate::time::Micros;

pub struct Target<'a> {
    pub folder: &'a Path,
    /// Whether the table is still to be made, in an empty folder that no one else knows of.
    pub is_new: bool,
    /// All that the table holds, and at least one.
    pub features: &'a [TableFeature],
    pub open_source: &'a dyn Fn() -> Result<EventSource>,
    /// Asked after the snapshot is taken and before the commit on it, which is what lets a lease fence a writer.
    pub may_commit: &'a dyn Fn() -> Result<()>,
}

pub struct Outcome {
    pub has_computed: bool,
    pub rows_recomputed: u64,
    pub source_files_read: usize,
    pub source_version: u64,
    pub frozen_before: Option<Micros>,
}

/// The source as one job sees it.
struct Pinned {
    source: EventSource,
    facts: SourceFacts,
    /// The table's revision when the source was opened.
    revision: u64,
    /// The last boundary that the job may recompute. A later one may come from a later source version.
    limit: i64,
}

/// Files that lost their race to commit, and what they were made from.
struct Attempt {
    plan: Plan,
    schema: SchemaRef,
    table: Option<Table>,
    replace: Intervals,
    written: Written,
}

pub fn update(target: &Target, goal: Goal, job: &Job) -> Result<Outcome> {
    let mut pinned: Option<Pinned> = None;
    let mut lost: Option<Attempt> = None;
    loop {
        job.check()?;
        let table = (!target.is_new).then(|| Table::open(target.folder, None)).transpose()?;
        let state = table.as_ref().map(TableState::of).transpose()?;
        let is_backfill = matches!(goal, Goal::Backfill { .. });
        // Rewritten values may come from a later source, and must not be set back. New boundaries may come from an
        // earlier one, and a backfill must reach them.
        let is_outdated = |pinned: &Pinned| {
            state
                .as_ref()
                .is_some_and(|state| state.revision != pinned.revision || (is_backfill && state.through > pinned.limit))
        };
        if !matches!(goal, Goal::Tidy) && pinned.as_ref().is_none_or(is_outdated) {
            let fresh = Pinned::new(target, goal, state.as_ref(), job)?;
            // A run reads one source version. To a backfill, any since it was submitted will do.
            lost = lost
                .filter(|_| is_backfill || pinned.as_ref().is_some_and(|old| old.facts.version == fresh.facts.version));
            pinned = Some(fresh);
        }
        let state = match (state, &pinned) {
            (Some(state), _) => state,
            (None, Some(pinned)) => TableState::unwritten(target.features, &pinned.facts.version),
            (None, None) => return Err(Error::Failed("there is no table to tidy".into())),
        };
        let limit = pinned.as_ref().map_or(state.through, |pinned| pinned.limit);
        let plan =
            Plan::new(&state, target.features, goal, pinned.as_ref().map(|pinned| &pinned.facts), limit, job.now());
        let source = pinned.as_ref().map(|pinned| &pinned.source);
        let mut outcome = Outcome {
            has_computed: !plan.review.is_empty(),
            rows_recomputed: 0,
            source_files_read: 0,
            source_version: pinned.as_ref().map_or(0, |pinned| pinned.facts.version.version),
            frozen_before: plan.frozen_before(),
        };
        if !plan.columns.is_empty() {
            let schema = layout::schema(&plan, source, table.as_ref())?;
            if !plan.review.is_empty() || plan.next.features != state.features {
                let mut attempt = Attempt::new(plan, schema, table, lost.take(), source, target.folder, job)?;
                job.check()?;
                (target.may_commit)()?;
                if !attempt.commit(target.folder, goal)? {
                    lost = Some(attempt);
                    continue;
                }
                outcome.rows_recomputed = attempt.written.recomputed.values().sum();
            }
        }
        outcome.source_files_read = source.map_or(0, EventSource::files_read);
        return Ok(outcome);
    }
}

impl Pinned {
    fn new(target: &Target, goal: Goal, state: Option<&TableState>, job: &Job) -> Result<Self> {
        let source = (target.open_source)()?;
        let earliest = source.earliest(state.and_then(|state| state.earliest.as_ref()), job)?;
        let feature = &target.features[0];
        let due = feature.window.grid().at_or_before(job.now() - feature.lag());
        let limit = match (goal, state) {
            (Goal::Backfill { .. }, Some(state)) => state.through,
            (_, Some(state)) => due.max(state.through),
            (_, None) => due,
        };
        let facts = SourceFacts { version: source.version(), earliest };
        Ok(Self { source, facts, revision: state.map_or(0, |state| state.revision), limit })
    }
}

impl Attempt {
    /// Writes the files for `plan`, keeping those of the `lost` attempt that are still right.
    fn new(
        mut plan: Plan,
        schema: SchemaRef,
        table: Option<Table>,
        lost: Option<Attempt>,
        source: Option<&EventSource>,
        folder: &Path,
        job: &Job,
    ) -> Result<Self> {
        let slices = Slices { length: plan.next.slice_length };
        let stored = Stored::of(table.as_ref())?;
        let is_reshaped =
            !stored.foreign.is_empty() || table.as_ref().is_some_and(|table| table.fields() != schema.fields());
        let replace = if is_reshaped { Intervals::all() } else { stored.to_replace(&plan, slices) };
        let (mut written, mut redo) = (Written::default(), Intervals::all());
        if let Some(lost) = lost.filter(|lost| lost.schema == schema && stored.foreign.is_empty()) {
            let before = Stored::of(lost.table.as_ref())?;
            let touched = stored.differences(&before, slices).and_next();
            redo = slices.around(&Intervals::union_of([
                &touched,
                &plan.differences(&lost.plan),
                &replace.differences(&lost.replace),
            ]));
            let is_kept = |slice: i64| !redo.overlaps(&slices.boundaries(slice));
            written = lost.written;
            written.files.retain(|file| Slices::of_file(&file.group.prefix).is_some_and(is_kept));
            written.recomputed.retain(|&slice, _| is_kept(slice));
        }
        let run = Run {
            plan: &plan.within(&redo),
            schema: &schema,
            destination: Destination::Table { folder },
            source,
            table: table.as_ref(),
            stored: &stored,
            replace: &replace.intersect(&redo),
        };
        let (more, slices) = run.execute(job)?;
        written.files.extend(more.files);
        written.recomputed.extend(more.recomputed);
        plan.next.slice_length = slices.length;
        Ok(Self { plan, schema, table, replace, written })
    }

    fn commit(&mut self, folder: &Path, goal: Goal) -> Result<bool> {
        let slices = Slices { length: self.plan.next.slice_length };
        let change = Change {
            operation: match goal {
                Goal::Advance => "MATERIALIZE",
                Goal::Rebuild => "FULL REFRESH",
                Goal::Backfill { .. } => "BACKFILL",
                Goal::Tidy => "DROP FEATURE",
            },
            fields: Some(self.schema.fields()),
            properties: [(PROPERTY, serde_json::to_string(&self.plan.next)?)].into(),
            remove: Stored::of(self.table.as_ref())?.files(slices, &self.replace),
            add: &mut self.written.files,
            ..Change::default()
        };
        change.commit(folder, self.table.as_ref())
    }
}
