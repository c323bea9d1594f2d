//! The process's thread pools. Threads do not survive `fork`, so the pools are keyed by process id.

use parking_lot::Mutex;

use crate::error::{Error, Result};

/// Unoptimized builds of the Delta kernel need more than the default.
pub const STACK_BYTES: usize = 32 << 20;

pub struct Pools {
    process: u32,
    pub io: tokio::runtime::Runtime,
    compute: rayon::ThreadPool,
}

/// A parent's pools are leaked in its child, because dropping them would wait for threads that are not there.
pub fn pools() -> Result<&'static Pools> {
    static CURRENT: Mutex<Option<&'static Pools>> = Mutex::new(None);
    let process = std::process::id();
    let mut current = CURRENT.lock();
    if let Some(pools) = current.filter(|pools| pools.process == process) {
        return Ok(pools);
    }
    // No I/O driver: local files need none, and its signal pipe would be shared with forked children.
    let io = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .thread_stack_size(STACK_BYTES)
        .enable_time()
        .build()?;
    let compute = rayon::ThreadPoolBuilder::new()
        .stack_size(STACK_BYTES)
        .build()
        .map_err(|error| Error::Failed(format!("cannot start threads: {error}")))?;
    Ok(current.insert(Box::leak(Box::new(Pools { process, io, compute }))))
}

pub fn threads() -> Result<usize> {
    Ok(pools()?.compute.current_num_threads())
}

/// Runs `task` on every item, in parallel, and returns the results in order. Stops early at the first error.
///
/// All parallel work goes through here: rayon's global pool would hang in a forked child.
pub fn parallel<I: Send, T: Send>(
    items: impl IntoIterator<Item = I>,
    task: impl Fn(I) -> Result<T> + Sync + Send,
) -> Result<Vec<T>> {
    use rayon::prelude::*;
    let items: Vec<I> = items.into_iter().collect();
    pools()?.compute.install(|| items.into_par_iter().with_max_len(1).map(task).collect())
}

/// Half of what the machine, or its cgroup, allows.
pub fn default_memory_limit() -> usize {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let allowed = system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory).min(system.total_memory());
    (allowed / 2) as usize
}
