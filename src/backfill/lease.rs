//! The worker process and its lease, as two files in the workspace.
//!
//! The worker's output goes to a log file that it holds locked from before it starts until it dies, so its death is
//! seen at once. A worker that is only paused is caught by the age of the lease file, which it keeps rewriting. That
//! is a file and not a registry row because a process paused inside a transaction would block the whole workspace.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::error::Result;
use crate::job::Job;
use crate::time::{Micros, SECOND, real_now};

const LEASE: Micros = 20 * SECOND;
const RENEWAL: Duration = Duration::from_millis(100);

pub struct Lease {
    log: PathBuf,
    /// Holds the time of the last renewal and the percentage done.
    renewals: PathBuf,
}

pub enum Liveness {
    Alive { percent: f64 },
    Lost { reason: String },
}

impl Lease {
    /// `id` is one that Transom made.
    pub fn new(folder: &Path, id: &str) -> Self {
        Self { log: folder.join(format!("{id}.log")), renewals: folder.join(format!("{id}.lease")) }
    }

    /// Starts the lease. It lasts while the returned file, or a process that was given it, stays open.
    pub fn grant(&self) -> Result<File> {
        self.log.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        let log = OpenOptions::new().create_new(true).append(true).open(&self.log)?;
        log.lock()?;
        File::create_new(&self.renewals)?;
        self.renew(0.0)?;
        Ok(log)
    }

    /// Runs `command` in a session of its own, so that it outlives the caller and the caller's terminal.
    pub fn start_worker(&self, mut command: Command, log: File) -> Result<()> {
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        // SAFETY: `setsid` is safe between `fork` and `exec`, and touches no memory.
        unsafe { command.pre_exec(|| if libc::setsid() < 0 { Err(std::io::Error::last_os_error()) } else { Ok(()) }) };
        let mut worker = command.spawn()?;
        std::thread::Builder::new().spawn(move || worker.wait())?;
        Ok(())
    }

    fn renew(&self, percent: f64) -> std::io::Result<()> {
        let file = OpenOptions::new().write(true).open(&self.renewals)?;
        // One short write of a fixed length, so that a reader never meets an emptied file.
        file.write_all_at(format!("{:020} {percent:06.2}", real_now()).as_bytes(), 0)
    }

    /// Runs `work` while renewing the lease, and stops `job` if the lease is ended or the workspace vanishes.
    /// The workspace's workers divide `memory_limit` among them.
    pub fn hold<T>(&self, job: &Job, memory_limit: usize, work: impl FnOnce() -> T) -> T {
        let (finish, finished) = std::sync::mpsc::channel::<()>();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                loop {
                    job.set_memory_limit(memory_limit / self.leases_held().max(1));
                    if self
                        .renew((job.progress() * 100.0).min(99.0))
                        .is_err_and(|error| error.kind() == ErrorKind::NotFound)
                    {
                        job.stop();
                    }
                    if finished.recv_timeout(RENEWAL) != Err(std::sync::mpsc::RecvTimeoutError::Timeout) {
                        break;
                    }
                }
            });
            let _finish = finish;
            work()
        })
    }

    fn leases_held(&self) -> usize {
        let entries = self.log.parent().into_iter().flat_map(std::fs::read_dir).flatten().flatten();
        entries.filter(|entry| entry.path().extension() == self.renewals.extension()).count()
    }

    pub fn liveness(&self) -> Liveness {
        let is_locked =
            File::open(&self.log).is_ok_and(|log| matches!(log.try_lock_shared(), Err(TryLockError::WouldBlock)));
        if !is_locked {
            return Liveness::Lost { reason: format!("its worker process ended unexpectedly{}", self.last_words()) };
        }
        let record = std::fs::read_to_string(&self.renewals).unwrap_or_default();
        match record.split_once(' ').and_then(|(time, percent)| time.parse::<Micros>().ok().zip(percent.parse().ok())) {
            Some((renewed, percent)) if real_now() - renewed < LEASE => Liveness::Alive { percent },
            _ => {
                Liveness::Lost { reason: format!("its worker process did not respond for {} seconds", LEASE / SECOND) }
            }
        }
    }

    fn last_words(&self) -> String {
        let mut log = String::new();
        let _ = File::open(&self.log).and_then(|file| file.take(1 << 20).read_to_string(&mut log));
        log.lines().next_back().map_or_else(String::new, |line| format!(" ({line}; see {})", self.log.display()))
    }

    /// Tells the worker, if there is one, to stop. An empty log goes too.
    pub fn end(&self) {
        // What cannot be removed is only clutter: the registry says that the operation is over.
        let _ = std::fs::remove_file(&self.renewals);
        if self.log.metadata().is_ok_and(|log| log.len() == 0) {
            let _ = std::fs::remove_file(&self.log);
        }
    }
}
