//! Sets offsets that no message has led to: where a stream starts, and where it goes on after a loss.

use super::{Destination, Offsets, State};
use crate::delta::{Table, Turn};
use crate::error::Result;
use crate::job::Job;
use crate::storage::Location;

impl Destination {
    pub fn move_offsets(&self, moves: &Offsets, job: &Job) -> Result<()> {
        let _turn = Turn::wait(&self.table, job)?;
        let before = State::of(&Table::open(&self.table, None)?)?.offsets;
        // Offsets that are used again belong to new messages, which the rejects table must not take for old ones.
        change(&self.rejects, job, |offsets| {
            for (topic, partitions) in offsets {
                let at = |offsets: &Offsets, number| offsets.get(topic)?.get(&number).copied();
                for (&number, next) in partitions {
                    if let Some(moved) = at(moves, number).filter(|moved| Some(*moved) <= at(&before, number)) {
                        *next = moved.min(*next);
                    }
                }
            }
        })?;
        change(&self.table, job, |offsets| {
            moves.iter().for_each(|(topic, partitions)| offsets.entry(topic.clone()).or_default().extend(partitions));
        })
    }
}

fn change(folder: &Location, job: &Job, edit: impl Fn(&mut Offsets)) -> Result<()> {
    loop {
        job.check()?;
        let table = Table::open(folder, None)?;
        let mut state = State::of(&table)?;
        edit(&mut state.offsets);
        if state.commit(&table, &mut [])?.is_some() {
            return Ok(());
        }
    }
}
