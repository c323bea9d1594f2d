//! Removes the files and the online copies of what has been deleted.

use super::Workspace;
use crate::definition::same_name;
use crate::error::{Context, Result};
use crate::registry::{Removal, Session};
use crate::time::{MINUTE, real_now};

impl Workspace {
    pub(super) fn carry_out(&self, removal: &Removal) -> Result<()> {
        let Removal { table, has_files, store, .. } = removal;
        let find_copy = |session: &Session| {
            let Some(store) = store else { return Ok(None) };
            let twins = session.materializations_in(&table.name)?.into_iter().filter_map(|record| record.online);
            let is_used_again = twins.into_iter().any(|twin| same_name(&twin.config.online_store_name, store));
            let is_due = !is_used_again && session.find_store(store)?.is_some();
            is_due.then(|| self.online_table(session, table, store)).transpose()
        };
        let remove = || {
            // A store that is down does not keep the files.
            let files = if *has_files { self.folder_of(table).remove_folder() } else { Ok(()) };
            self.registry.read(find_copy)?.map_or(Ok(()), |online| online.store.remove(&online.id)).and(files)?;
            self.registry.write(|session| session.delete_removal(removal))
        };
        remove().context(|| format!("it is deleted, and a later refresh will remove what is left of `{}`", table.name))
    }

    /// Finishes the deletions that were cut short. What fails again is left for a minute.
    pub(super) fn finish_removals(&self) {
        if *self.removals_failed.lock() + MINUTE <= real_now() {
            let removals = self.registry.read(|session| session.removals()).unwrap_or_default();
            if removals.iter().filter(|removal| self.carry_out(removal).is_err()).count() > 0 {
                *self.removals_failed.lock() = real_now();
            }
        }
    }
}
