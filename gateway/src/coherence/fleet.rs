//! What request tasks share with the task that follows the purge log.

use std::time::Duration;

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
    outage: Option<Outage>,
}

/// What stands in for the purge log while the node holds no lease, if `outage_ttl` allows.
struct Outage {
    ttl: Duration,
    own_purges: Mirror,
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
    pub fn new(outage_ttl: Duration) -> Self {
        Self {
            mirror: ArcSwap::from_pointee(Mirror::new(super::random_id())),
            queue: Mutex::default(),
            wake: Notify::new(),
            progress: watch::Sender::default(),
            outage: (!outage_ttl.is_zero())
                .then(|| Outage { ttl: outage_ttl, own_purges: Mirror::new(super::random_id()) }),
        }
    }

    pub fn holds_lease(&self, now: Moment) -> bool {
        self.mirror.load().lease.is_ahead_of(now)
    }

    pub fn renew_lease(&self, until: Moment) {
        let now = Moment::now();
        // Or a later outage would bring back what other nodes have purged in between.
        if let Some(outage) = self.outage.as_ref().filter(|_| !self.holds_lease(now) && now < until)
        {
            outage.own_purges.apply(None, &[Purge::EVERYTHING], now);
        }
        self.mirror.load().lease.set(until);
    }

    pub fn stamp(&self, settle: Duration, now: Moment) -> Stamp {
        match self.outage.as_ref().filter(|_| !self.holds_lease(now)) {
            Some(outage) => outage.own_purges.settled_position(settle, now),
            None => self.mirror.load().settled_position(settle, now),
        }
    }

    pub fn judge(&self, entry: &Provenance, now: Moment) -> Verdict {
        let mirror = self.mirror.load();
        if mirror.lease.is_ahead_of(now) {
            return mirror.judge(entry);
        }
        self.outage_of(entry).map_or(Verdict::Unknown, |outage| outage.own_purges.judge(entry))
    }

    pub fn outage_ttl(&self, entry: &Provenance) -> Option<Duration> {
        self.outage_of(entry).map(|outage| outage.ttl)
    }

    fn outage_of(&self, entry: &Provenance) -> Option<&Outage> {
        self.outage.as_ref().filter(|outage| outage.own_purges.has_stamped(entry))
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
        if let Some(outage) = &self.outage {
            outage.own_purges.apply(None, purges, Moment::now());
        }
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
