//! What this process last learnt of each table's log, so that the next look reads only the commits since.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::table::log_entry;

const MOST_TABLES: usize = 32;

pub struct Recent<T>(Mutex<Vec<Entry<T>>>);

struct Entry<T> {
    folder: PathBuf,
    version: u64,
    /// Of that version's log entry. It differs if the table has been replaced since.
    fingerprint: Fingerprint,
    known: T,
}

type Fingerprint = (u64, u64, i64, i64);

fn fingerprint(folder: &Path, version: u64) -> Option<Fingerprint> {
    let entry = log_entry(folder, version).metadata().ok()?;
    Some((entry.ino(), entry.len(), entry.ctime(), entry.ctime_nsec()))
}

impl<T: Clone> Recent<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    /// With the version that it is of.
    pub fn get(&self, folder: &Path) -> Option<(u64, T)> {
        // Never waited for: a child of `fork` may find it locked for good.
        let entries = self.0.try_lock()?;
        let entry = entries.iter().find(|entry| entry.folder == folder)?;
        (fingerprint(folder, entry.version) == Some(entry.fingerprint)).then(|| (entry.version, entry.known.clone()))
    }

    pub fn put(&self, folder: &Path, version: u64, known: T) {
        let Some((fingerprint, mut entries)) = fingerprint(folder, version).zip(self.0.try_lock()) else { return };
        entries.retain(|entry| entry.folder != folder);
        entries.truncate(MOST_TABLES - 1);
        entries.insert(0, Entry { folder: folder.to_owned(), version, fingerprint, known });
    }
}
