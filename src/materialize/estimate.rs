//! Sizes a job from a sample of its buckets, before anything is written.

use super::layout::Slices;
use super::plan::Plan;
use super::rows::Candidates;
use crate::error::{Result, listed, refuse};
use crate::intervals::Intervals;
use crate::runtime::parallel;
use crate::shuffle::{Entities, SealedBuckets, Selection};
use crate::time::{DAY, duration_text};

/// The most rows that one job may write to one table.
const MAX_ROWS: f64 = 2e9;
const SAMPLED_BUCKETS: usize = 8;
const SAMPLED_ENTITIES: usize = 1 << 10;
const SAMPLE_BYTES: usize = 4 << 20;

pub struct Estimate {
    pub rows: f64,
    pub rows_per_boundary: u64,
}

impl Estimate {
    pub fn new(plan: &Plan, events: &SealedBuckets) -> Result<Self> {
        let quick = Self::from_sample(plan, events, SAMPLED_ENTITIES)?;
        // One busy entity among few can stand for too many, and no job is refused on that.
        if quick.rows > MAX_ROWS { Self::from_sample(plan, events, usize::MAX) } else { Ok(quick) }
    }

    fn from_sample(plan: &Plan, events: &SealedBuckets, most_entities: usize) -> Result<Self> {
        let candidates = Candidates::new(plan);
        let mut filled: Vec<usize> = (0..events.count).filter(|&bucket| events.bytes(bucket) > 0).collect();
        let filled_count = filled.len();
        filled.truncate(SAMPLED_BUCKETS);
        let samples = parallel(filled, |bucket| {
            let mut entities = Entities::default();
            let grouping = events.load(bucket, Selection::Sample(SAMPLE_BYTES), &mut entities)?.grouping(&entities);
            let stride = entities.count().div_ceil(most_entities).max(1);
            let of_entity = |entity| candidates.of(grouping.times_of(entity), &[]);
            let sets: Vec<Intervals> = (0..entities.count()).step_by(stride).map(of_entity).collect();
            Ok((sets.iter().map(|set| set.size() as f64).sum::<f64>() * stride as f64, Intervals::union_of(&sets)))
        })?;
        let rows =
            samples.iter().map(|(rows, _)| rows).sum::<f64>() * filled_count as f64 / samples.len().max(1) as f64;
        // Whole days count, so that sparse events on a fine grid do not get a slice each.
        let days = Slices { length: (DAY / plan.grid().period).max(1) };
        let boundaries = days.around(&Intervals::union_of(samples.iter().map(|(_, boundaries)| boundaries))).size();
        Ok(Self { rows, rows_per_boundary: (rows / boundaries.max(1) as f64) as u64 })
    }

    pub fn check(&self, plan: &Plan) -> Result<()> {
        if self.rows > MAX_ROWS {
            refuse!(
                "{} would write an estimated {} rows, one per entity every {}, and the limit is {}. Use a longer \
                 slide_duration, a shorter window_duration or a later start_time; or use a RollingWindow, which a \
                 training set computes only at its labels' times",
                listed(plan.columns.iter().map(|column| &column.feature.name)),
                with_commas(self.rows),
                duration_text(plan.grid().period),
                with_commas(MAX_ROWS)
            );
        }
        Ok(())
    }
}

fn with_commas(number: f64) -> String {
    let digits = format!("{number:.0}");
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}
