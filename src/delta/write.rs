//! Writes Parquet data files from many threads, and removes them again unless a commit takes them.

use std::collections::BTreeMap;
use std::fs::{File, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use uuid::Uuid;

use super::encoding::properties_for;
use super::stats::describe;
use crate::error::{Context, Result};
use crate::job::Job;
use crate::runtime::parallel;

const FILE_BYTES: usize = 256 << 20;

/// Rows that may share a file.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileGroup {
    /// Begins the name of each file. It is never a user's text.
    pub prefix: String,
    pub partition_values: BTreeMap<String, Option<String>>,
}

/// A finished, synced file that no commit names yet.
pub struct NewFile {
    pub group: FileGroup,
    pub name: String,
    pub rows: u64,
    pub(super) bytes: u64,
    pub(super) stats: String,
    pub(super) on_disk: Uncommitted,
}

/// Removes a file when dropped, unless it was kept.
pub(super) struct Uncommitted(Option<PathBuf>);

impl Uncommitted {
    pub fn keep(&mut self) {
        self.0 = None;
    }
}

impl Drop for Uncommitted {
    fn drop(&mut self) {
        if let Some(path) = &self.0 {
            // A file left behind is in no version of the table.
            let _ = std::fs::remove_file(path);
        }
    }
}

/// Open only while it is written to, so that thousands of groups need no more descriptors than threads.
struct Appender {
    path: PathBuf,
    file: Option<File>,
}

impl Appender {
    fn file(&mut self) -> std::io::Result<&mut File> {
        let file =
            self.file.take().map_or_else(|| OpenOptions::new().create(true).append(true).open(&self.path), Ok)?;
        Ok(self.file.insert(file))
    }

    /// Closes the file, and has the disk start on it now, so that the final sync has little to wait for.
    fn rest(&mut self) {
        #[cfg(target_os = "linux")]
        if let Some(file) = &self.file {
            use std::os::fd::AsRawFd;
            // SAFETY: the descriptor is open, and the call touches no memory of ours.
            unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
        }
        self.file = None;
    }
}

impl Write for Appender {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.file()?.write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

struct OpenFile {
    writer: ArrowWriter<Appender>,
    file: NewFile,
    /// This file's part of [`FileWriters::buffered`].
    buffered: usize,
}

type Lane = Arc<Mutex<Option<OpenFile>>>;

pub struct FileWriters {
    folder: PathBuf,
    schema: SchemaRef,
    /// How many files of one group may be written at once.
    lanes: usize,
    open: Mutex<BTreeMap<(FileGroup, usize), Lane>>,
    full: Mutex<Vec<NewFile>>,
    /// Bytes of unfinished row groups, over all files.
    buffered: AtomicUsize,
}

impl FileWriters {
    pub fn new(folder: &Path, schema: SchemaRef, lanes: usize) -> Self {
        Self {
            folder: folder.to_owned(),
            schema,
            lanes,
            open: Mutex::default(),
            full: Mutex::default(),
            buffered: AtomicUsize::new(0),
        }
    }

    pub fn write(&self, group: FileGroup, batch: &RecordBatch, job: &Job) -> Result<()> {
        job.check()?;
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let lane = rayon::current_thread_index().unwrap_or(0) % self.lanes;
        let lane = self.open.lock().entry((group.clone(), lane)).or_default().clone();
        let mut lane = lane.lock();
        let mut open = lane.take().map_or_else(|| self.start(group, batch), Ok)?;
        self.append(&mut open, batch, job).context(|| format!("writing to {}", self.folder.display()))?;
        if open.writer.bytes_written() < FILE_BYTES {
            *lane = Some(open);
        } else {
            let file = self.close(open)?;
            self.full.lock().push(file);
        }
        Ok(())
    }

    fn start(&self, group: FileGroup, first: &RecordBatch) -> Result<OpenFile> {
        let name = format!("{}-{}.parquet", group.prefix, Uuid::new_v4().simple());
        let path = self.folder.join(&name);
        let file =
            NewFile { group, name, rows: 0, bytes: 0, stats: String::new(), on_disk: Uncommitted(Some(path.clone())) };
        let options = ArrowWriterOptions::new().with_properties(properties_for(first)).with_skip_arrow_metadata(true);
        let writer = ArrowWriter::try_new_with_options(Appender { path, file: None }, self.schema.clone(), options)?;
        Ok(OpenFile { writer, file, buffered: 0 })
    }

    fn append(&self, open: &mut OpenFile, batch: &RecordBatch, job: &Job) -> Result<()> {
        open.writer.write(batch)?;
        if self.buffered.load(Relaxed) - open.buffered + open.writer.memory_size() > job.memory_limit() / 8 {
            open.writer.flush()?;
        }
        open.writer.inner_mut().rest();
        let before = std::mem::replace(&mut open.buffered, open.writer.memory_size());
        self.buffered.fetch_add(open.buffered.wrapping_sub(before), Relaxed);
        Ok(())
    }

    fn close(&self, OpenFile { mut writer, mut file, buffered }: OpenFile) -> Result<NewFile> {
        let footer = writer.finish().context(|| format!("writing to {}", self.folder.display()))?;
        writer.inner_mut().rest();
        self.buffered.fetch_sub(buffered, Relaxed);
        file.bytes = writer.bytes_written() as u64;
        file.rows = footer.file_metadata().num_rows() as u64;
        file.stats = describe(self.schema.fields(), &footer);
        Ok(file)
    }

    /// Closes and syncs every file.
    pub fn finish(self) -> Result<Vec<NewFile>> {
        let open: Vec<OpenFile> = self.open.lock().values().filter_map(|lane| lane.lock().take()).collect();
        let closed = parallel(open, |open| self.close(open))?;
        let mut files = self.full.into_inner();
        files.extend(closed);
        let sync = |file: &NewFile| File::open(self.folder.join(&file.name)).and_then(|file| file.sync_all());
        parallel(&files, |file| sync(file).context(|| format!("writing to {}", self.folder.display())))?;
        Ok(files)
    }
}
