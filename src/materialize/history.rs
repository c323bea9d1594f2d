//! Frozen history: stored values that outlive the source rows they were computed from.
//!
//! When a source's oldest rows vanish, that may be retention or a correction. Freezing is the side that loses nothing.

use super::state::FeatureState;
use crate::definition::Window;
use crate::intervals::Intervals;
use crate::time::Micros;

impl FeatureState {
    /// Takes note of the source's earliest timestamp as it is now. `through` is the last stored boundary.
    pub fn observe(&mut self, earliest: Option<Micros>, window: &Window, through: i64) {
        let grid = window.grid();
        let has_lost_rows = self
            .history_start
            .is_some_and(|start| earliest.is_none_or(|earliest| grid.floor(earliest) > grid.floor(start)));
        if has_lost_rows {
            // The mark never moves back, or one late row would expose all that retention took after it.
            let after_all = grid.boundary(through);
            self.frozen_before = self.frozen_before.max(Some(earliest.map_or(after_all, |time| time.min(after_all))));
            self.thaw_if_nothing_is_frozen(&Intervals::default(), earliest, window);
        } else {
            self.frozen_before = None;
            self.history_start = self.history_start.into_iter().chain(earliest).min();
        }
    }

    /// The boundaries whose stored values are frozen.
    pub fn frozen(&self, window: &Window, through: i64) -> Intervals {
        let first_whole = |mark: Micros| window.grid().at_or_after(mark.saturating_add(window.length()));
        self.frozen_before.map(|mark| Intervals::before(first_whole(mark).min(through + 1))).unwrap_or_default()
    }

    /// Ends the freeze once every value that it protected has been `rewritten`.
    pub fn thaw_if_nothing_is_frozen(&mut self, rewritten: &Intervals, earliest: Option<Micros>, window: &Window) {
        let Some(start) = self.history_start.filter(|_| self.frozen_before.is_some()) else { return };
        let saw_rows = self.emitting.intersect(&Intervals::starting(window.grid().at_or_before(start) + 1));
        if self.frozen(window, i64::MAX - 1).intersect(&saw_rows).minus(rewritten).is_empty() {
            (self.history_start, self.frozen_before) = (earliest, None);
        }
    }
}
