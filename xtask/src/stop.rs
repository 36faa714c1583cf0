//! Turns Ctrl-C into dropping a task, which ends the processes that it started.

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

/// Runs `task` to its end, or returns `None` if a signal came first.
pub fn unless_stopped<T>(task: impl Future<Output = Result<T>>) -> Result<Option<T>> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut hangup = signal(SignalKind::hangup())?;
        tokio::select! {
            // A terminal signals the children too, and the task would report their end as a fault.
            biased;
            _ = interrupt.recv() => Ok(None),
            _ = terminate.recv() => Ok(None),
            _ = hangup.recv() => Ok(None),
            outcome = task => outcome.map(Some),
        }
    })
}
