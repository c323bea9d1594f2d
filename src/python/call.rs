//! Runs core work without the GIL, while Ctrl-C still works.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use pyo3::prelude::*;

use crate::error::{Error, Result, without_panics};
use crate::job::Job;
use crate::runtime::STACK_BYTES;

const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

/// Python handles signals only on the calling thread, so the work runs on another while this one listens.
pub fn interruptible<T: Send>(py: Python, job: &Job, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    with_progress(py, job, None, work)
}

/// The same, and with a `label` a progress bar, if anyone is watching.
pub fn with_progress<T: Send>(
    py: Python,
    job: &Job,
    label: Option<&str>,
    work: impl FnOnce() -> Result<T> + Send,
) -> PyResult<T> {
    let bar = label
        .map(|label| py.import("transom._progress")?.call_method1("Bar", (label,)))
        .transpose()?
        .map(Bound::unbind);
    let tick = |py: Python| {
        py.check_signals()?;
        bar.iter().try_for_each(|bar| bar.call_method1(py, "show", (job.progress(),)).map(drop))
    };
    let result = listen(py, job, work, tick);
    bar.iter().try_for_each(|bar| bar.call_method0(py, "close").map(drop)).and(result)
}

fn listen<T: Send>(
    py: Python,
    job: &Job,
    work: impl FnOnce() -> Result<T> + Send,
    tick: impl Fn(Python) -> PyResult<()> + Sync,
) -> PyResult<T> {
    py.detach(|| {
        std::thread::scope(|scope| {
            let (sender, receiver) = channel();
            let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
            thread.spawn_scoped(scope, move || _ = sender.send(without_panics(work))).map_err(Error::from)?;
            loop {
                match receiver.recv_timeout(SIGNAL_INTERVAL) {
                    Ok(result) => return Ok(result?),
                    // Leaving the scope waits for the work, so that it has cleaned up when the exception is raised.
                    Err(RecvTimeoutError::Timeout) => {
                        Python::try_attach(&tick).unwrap_or(Ok(())).inspect_err(|_| job.stop())?;
                    }
                    Err(RecvTimeoutError::Disconnected) => return Err(Error::Interrupted.into()),
                }
            }
        })
    })
}
