//! What request tasks share with the task that follows the purge log.

use arc_swap::ArcSwap;
use keygate_rules::tag::Purge;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};

use super::backlog::Backlog;
use super::mirror::{Mirror, Provenance, Stamp, Verdict};
use super::{Consistency, LEASE, Pending};
use crate::clock::Moment;

pub struct Fleet {
    pub mirror: ArcSwap<Mirror>,
    pub queue: Mutex<Queue>,
    pub wake: Notify,
    pub progress: watch::Sender<Progress>,
}

#[derive(Default)]
pub struct Queue {
    pub purges: Backlog,
    /// One for each write in progress, to be told where its purges were recorded.
    pub writers: Vec<oneshot::Sender<Stamp>>,
    /// While unset the node holds no lease, and writers are not kept waiting.
    pub linked: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Progress {
    pub epoch: u64,
    pub applied_here: u64,
    pub applied_everywhere: u64,
}

impl Fleet {
    pub fn new() -> Self {
        Self {
            mirror: ArcSwap::from_pointee(Mirror::new(super::random_id())),
            queue: Mutex::default(),
            wake: Notify::new(),
            progress: watch::Sender::default(),
        }
    }

    pub fn judge(&self, entry: &Provenance, now: Moment) -> Verdict {
        let mirror = self.mirror.load();
        if mirror.lease.is_ahead_of(now) { mirror.judge(entry) } else { Verdict::Unknown }
    }

    pub async fn purge(&self, purges: &[Purge], consistency: Consistency) -> Result<(), Pending> {
        let recorded = self.enqueue(purges)?.await.map_err(|_| Pending)?;
        let mut progress = self.progress.subscribe();
        let applied = progress.wait_for(|progress| {
            let applied = match consistency {
                Consistency::Strong => progress.applied_everywhere,
                Consistency::Eventual => progress.applied_here,
            };
            progress.epoch == recorded.epoch && applied >= recorded.sequence
        });
        // After one term every lease has either ended, or been renewed with this purge in hand.
        let _ = tokio::time::timeout(LEASE, applied).await;
        Ok(())
    }

    pub fn enqueue(&self, purges: &[Purge]) -> Result<oneshot::Receiver<Stamp>, Pending> {
        let mut queue = self.queue.lock();
        queue.purges.extend(purges.iter().copied());
        if !queue.linked {
            return Err(Pending);
        }
        let (writer, recorded) = oneshot::channel();
        queue.writers.push(writer);
        self.wake.notify_one();
        Ok(recorded)
    }

    /// The lease ends before any writer hears `Pending`, so this node still reads its own writes.
    pub fn unlink(&self) {
        self.mirror.load().lease.end();
        let mut queue = self.queue.lock();
        queue.linked = false;
        queue.writers.clear();
    }
}
