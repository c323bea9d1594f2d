//! Decides which boundaries of which features to compute. It reads nothing: all here is arithmetic on intervals.

use super::history::History;
use super::state::{FORMAT, FeatureState, TableState};
use crate::definition::{BackfillRange, TableFeature, Window, same_name};
use crate::intervals::Intervals;
use crate::source::{Earliest, SourceVersion};
use crate::time::{CALENDAR, Grid, Micros};

#[derive(Debug, Clone, Copy)]
pub enum Goal<'a> {
    /// Add the boundaries that have passed since the last run, or all of them to a new table.
    Advance,
    /// Recompute all that is not frozen, up to now.
    Rebuild,
    /// Recompute the stored values of the named features whose windows overlap the ranges.
    Backfill { features: &'a [String], ranges: &'a [BackfillRange] },
    /// Only do what every goal does: drop the columns of deleted features, and the rows that existed only for them.
    Tidy,
}

/// What a plan needs to know of the source.
pub struct SourceFacts {
    pub version: SourceVersion,
    pub earliest: Option<Earliest>,
}

/// All intervals are of boundary numbers.
#[derive(Debug, Clone)]
pub struct Plan {
    pub columns: Vec<ColumnPlan>,
    /// Where rows may change, appear or vanish.
    pub review: Intervals,
    /// The last boundary stored before this job, if the table exists.
    pub stored_through: Option<i64>,
    /// The state to commit. A new table's slice length is still to be chosen.
    pub next: TableState,
}

#[derive(Debug, Clone)]
pub struct ColumnPlan {
    pub feature: TableFeature,
    /// Elsewhere the stored value stays.
    pub recompute: Intervals,
    /// Where the feature emits once this job has committed.
    pub emitting: Intervals,
}

impl ColumnPlan {
    /// Where the value comes from source rows.
    pub fn computed(&self) -> Intervals {
        self.recompute.intersect(&self.emitting)
    }
}

impl TableState {
    /// The state of a table that holds nothing yet.
    pub fn unwritten(features: &[TableFeature], source: &SourceVersion) -> Self {
        let state = |feature: &TableFeature| FeatureState {
            name: feature.name.clone(),
            emitting: Intervals::default(),
            history: History::default(),
            checked: source.clone(),
        };
        Self {
            format: FORMAT,
            grid: features[0].window.grid(),
            lag: features[0].lag(),
            slice_length: 0,
            through: i64::MIN,
            last_run: 0,
            revision: 0,
            earliest: None,
            features: features.iter().map(state).collect(),
        }
    }
}

impl Plan {
    /// `features` are the table's. `limit` is the last boundary that may be recomputed. A goal that computes
    /// nothing needs no `source`.
    pub fn new(
        state: &TableState,
        features: &[TableFeature],
        goal: Goal,
        source: Option<&SourceFacts>,
        limit: i64,
        now: Micros,
    ) -> Self {
        let mut next = state.clone();
        let definition = |name: &str| features.iter().find(|feature| same_name(&feature.name, name));
        next.features.retain(|feature| definition(&feature.name).is_some());
        let mut columns = Vec::new();
        for stored in &mut next.features {
            let Some(feature) = definition(&stored.name) else { continue };
            let recompute = source.map(|source| stored.plan(&feature.window, goal, source, state.through, limit));
            let (recompute, emitting) = (recompute.unwrap_or_default(), stored.emitting.clone());
            columns.push(ColumnPlan { feature: feature.clone(), recompute, emitting });
        }
        if let Some(source) = source {
            next.earliest = source.earliest.clone();
        }
        if matches!(goal, Goal::Advance | Goal::Rebuild) {
            (next.through, next.last_run) = (state.through.max(limit), now.max(state.last_run));
        }
        next.revision += u64::from(!matches!(goal, Goal::Advance));
        let mut review = Intervals::union_of(columns.iter().map(|column| &column.recompute)).and_next();
        if next.features.len() < state.features.len() {
            review = Intervals::all();
        }
        let review = review.intersect(&Intervals::before(next.through + 1));
        Self { columns, review, stored_through: Some(state.through).filter(|&through| through > i64::MIN), next }
    }

    pub fn grid(&self) -> Grid {
        self.next.grid
    }

    /// The latest of the features' marks.
    pub fn frozen_before(&self) -> Option<Micros> {
        let earliest = self.next.earliest.as_ref().map(|earliest| earliest.time);
        let features = self.next.features.iter().zip(&self.columns);
        let marks =
            features.filter_map(|(state, column)| state.history_now(earliest, &column.feature.window).frozen_before);
        marks.max().map(|mark| mark.min(CALENDAR.end - 1))
    }

    /// The same job, for only some boundaries.
    pub fn within(&self, boundaries: &Intervals) -> Self {
        Self { review: self.review.intersect(boundaries), ..self.clone() }
    }

    /// The boundaries whose values are needed: a row exists if it or the one before it is not blank.
    pub fn span(&self) -> Intervals {
        self.review.and_previous()
    }

    /// The source times that the job reads.
    pub fn source_times(&self) -> Intervals {
        let times = |column: &ColumnPlan| {
            let length = column.feature.window.length();
            column.computed().intersect(&self.span()).map(|numbers| self.grid().times_under(numbers, length))
        };
        Intervals::union_of(&self.columns.iter().map(times).collect::<Vec<_>>())
    }

    /// The boundaries at which some stored value is kept or decides whether a row exists.
    pub fn stored_needed(&self) -> Intervals {
        let stored = self.stored_through.map(|through| Intervals::before(through + 1)).unwrap_or_default();
        let needed = self.span().intersect(&stored);
        Intervals::union_of(&self.columns.iter().map(|column| needed.minus(&column.recompute)).collect::<Vec<_>>())
    }

    /// The boundaries whose rows would come out differently under `other`, from the same inputs.
    pub fn differences(&self, other: &Self) -> Intervals {
        if self.columns.len() != other.columns.len() {
            return Intervals::all();
        }
        let columns = self.columns.iter().zip(&other.columns);
        let mut changed: Vec<Intervals> = columns
            .flat_map(|(a, b)| [a.recompute.differences(&b.recompute), a.emitting.differences(&b.emitting)])
            .collect();
        changed.push(self.review.differences(&other.review));
        Intervals::union_of(&changed).and_next()
    }
}

impl FeatureState {
    /// The boundaries to recompute. Leaves `self` as it will be once they are written.
    fn plan(&mut self, window: &Window, goal: Goal, source: &SourceFacts, through: i64, limit: i64) -> Intervals {
        let earliest = source.earliest.as_ref().map(|earliest| earliest.time);
        let emits = window.emitting(earliest);
        if let Some(earliest) = earliest {
            self.history.observe(earliest, window, &self.emitting);
        }
        let history = self.history_now(earliest, window);
        let recompute = match goal {
            Goal::Advance => Intervals::starting(through.saturating_add(i64::from(through > i64::MIN))),
            Goal::Rebuild => Intervals::all().minus(&history.frozen),
            Goal::Backfill { features, ranges } if features.iter().any(|name| same_name(name, &self.name)) => {
                let due = ranges.iter().map(|range| self.backfilled_by(range, window, earliest, &emits, &history));
                Intervals::union_of(&due.collect::<Vec<_>>())
            }
            Goal::Backfill { .. } | Goal::Tidy => Intervals::default(),
        };
        let recompute = recompute.intersect(&Intervals::before(limit + 1));
        self.emitting = self.emitting.minus(&recompute).union(&recompute.intersect(&emits));
        if let Some(earliest) = earliest {
            self.history.thaw(&recompute, earliest);
        }
        if matches!(goal, Goal::Rebuild) && limit >= through {
            self.checked = source.version.clone();
        }
        recompute
    }

    /// The boundaries that are frozen if the source starts at `earliest`, whether or not a run has seen that yet.
    pub fn frozen_given(&self, earliest: Option<Micros>, window: &Window) -> Intervals {
        let mut history = self.history_now(earliest, window);
        earliest.inspect(|&earliest| history.observe(earliest, window, &self.emitting));
        history.frozen
    }

    fn history_now(&self, earliest: Option<Micros>, window: &Window) -> History {
        earliest.map_or_else(|| self.history.while_empty(window, &self.emitting), |_| self.history.clone())
    }

    fn backfilled_by(
        &self,
        range: &BackfillRange,
        window: &Window,
        earliest: Option<Micros>,
        emits: &Intervals,
        History { frozen, frozen_before, .. }: &History,
    ) -> Intervals {
        let grid = window.grid();
        // Only an emptied source has no earliest timestamp, and then all is frozen.
        let Some(start) = range.start_time.or(earliest) else { return Intervals::default() };
        let times = grid.floor(start)..range.end_time.map_or(Micros::MAX, |end| grid.ceil(end));
        if times.is_empty() {
            return Intervals::default();
        }
        let mut due = Intervals::from(grid.windows_over(&times, window.length()));
        if earliest.is_some_and(|earliest| times.contains(&earliest)) {
            due = due.union(&emits.minus(&self.emitting).minus(frozen));
        }
        let thaws_before = frozen_before.map(|mark| grid.floor(earliest.map_or(mark, |time| time.max(mark))));
        let is_deliberate = range.start_time.zip(thaws_before).is_some_and(|(start, bound)| start < bound);
        if is_deliberate { due } else { due.minus(frozen) }
    }
}
