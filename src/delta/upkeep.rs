//! Removes what a table no longer needs, once its retention periods have passed by the machine's clock.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use deltalake::protocol::checkpoints::cleanup_expired_logs_for;

use super::Table;
use super::changes::actions_of;
use super::feed::FEED_FOLDER;
use super::table::{LOG_FOLDER, log_store};
use crate::error::Result;
use crate::storage::{Location, Network};
use crate::time::real_now;

const DAY: Duration = Duration::from_secs(86_400);

impl Table {
    /// Removes old log entries, and the data files that were replaced long ago or never committed.
    pub fn clean_up(&self) -> Result<()> {
        let properties = self.snapshot.table_properties();
        let file_retention = properties.deleted_file_retention_duration.unwrap_or(7 * DAY);
        self.vacuum(file_retention)?;
        // The log must go on telling which files were replaced lately.
        let log_retention = properties.log_retention_duration.unwrap_or(30 * DAY).max(file_retention);
        let cutoff = (real_now() / 1000).saturating_sub_unsigned(log_retention.as_millis() as u64);
        let (store, network) = log_store(&self.folder)?;
        let cleaned = Network::run(network.as_ref(), cleanup_expired_logs_for(self.version(), &*store, cutoff, None));
        Ok(cleaned.map(drop)?)
    }

    /// Each version that the log still has, with its age, newest first.
    fn commit_ages(&self) -> Result<impl Iterator<Item = (u64, Duration)>> {
        let entries = self.folder.join(LOG_FOLDER).list()?.into_iter();
        let ages: HashMap<u64, Duration> =
            entries.filter_map(|it| Some((it.name.strip_suffix(".json")?.parse().ok()?, it.stat?.age()))).collect();
        Ok((0..=self.version()).rev().map_while(move |version| Some((version, *ages.get(&version)?))))
    }

    /// Removes the files that commits older than the retention replaced. [`Self::clean_up`] would keep them for a day,
    /// since it does not tell them from those of a running job.
    pub(super) fn remove_replaced_files(&self) -> Result<()> {
        let retention = self.snapshot.table_properties().deleted_file_retention_duration.unwrap_or(7 * DAY);
        let live: HashSet<&str> = self.files()?.iter().map(|file| file.path.as_str()).collect();
        let old = old_data_files(&self.folder, retention, |name| live.contains(name));
        for (version, _) in self.commit_ages()?.filter(|(_, age)| *age > retention) {
            // A file that had a deletion vector put on it is in use under the same name for longer.
            let actions = actions_of(self, version)?;
            let added: HashSet<&str> = actions.iter().flat_map(|it| &it.add).map(|add| add.path.as_str()).collect();
            for removed in actions.iter().flat_map(|action| &action.remove) {
                if old.contains(&removed.path) && !added.contains(removed.path.as_str()) {
                    // What is left goes a day later.
                    let _ = self.folder.join(&removed.path).remove();
                }
            }
        }
        Ok(())
    }

    /// Whether its user has said how long to keep old versions.
    pub fn has_retention(&self) -> bool {
        self.snapshot.table_properties().deleted_file_retention_duration.is_some()
    }

    fn vacuum(&self, retention: Duration) -> Result<()> {
        let live: HashSet<&str> = self.files()?.iter().map(|file| file.path.as_str()).collect();
        // Whatever the retention, a young file may belong to a job that has yet to commit.
        let mut unused = old_data_files(&self.folder, retention.max(DAY), |name| live.contains(name));
        let old_feed = old_data_files(&self.folder.join(FEED_FOLDER), retention.max(DAY), |_| false);
        unused.extend(old_feed.iter().map(|name| format!("{FEED_FOLDER}/{name}")));
        for (version, _) in self.commit_ages()?.take_while(|(_, age)| *age < retention) {
            if unused.is_empty() {
                break;
            }
            actions_of(self, version)?
                .into_iter()
                .filter_map(|action| action.remove.or(action.cdc))
                .for_each(|needed| _ = unused.remove(&needed.path));
        }
        unused.iter().try_for_each(|name| self.folder.join(name).remove())
    }
}

/// The Parquet files directly in `folder` that are older than `age` and not in use. Only plain names are listed,
/// since others are spelt differently in the log.
pub fn old_data_files(folder: &Location, age: Duration, is_used: impl Fn(&str) -> bool) -> HashSet<String> {
    let is_plain =
        |name: &str| name.ends_with(".parquet") && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    let entries = folder.list().into_iter().flatten();
    let old = entries.filter(|entry| entry.stat.as_ref().is_some_and(|stat| !stat.is_folder && stat.age() > age));
    old.map(|entry| entry.name).filter(|name| is_plain(name) && !is_used(name)).collect()
}
