//! Which entries may still be served, given the purges of every node. Knows nothing of HTTP.

mod backlog;
mod checkpoint;
mod fleet;
mod follower;
mod log;
mod marks;
mod mirror;
mod outbox;
mod record;
mod repeats;
mod roster;

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use keygate_rules::tag::Purge;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::clock::Moment;
use crate::link::{LinkError, Topology};
use crate::telemetry::Metrics;
use fleet::Fleet;
use follower::Follower;
use mirror::Mirror;
pub use mirror::{MAX_SETTLE, Provenance, Stamp, Verdict};
use repeats::Repeats;

/// The term of a lease. Nodes judge each other by it, so it is part of the protocol.
pub const LEASE: Duration = Duration::from_secs(1);

/// Where a purge must have been applied before it returns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Consistency {
    /// On every node that holds a lease.
    #[default]
    Strong,
    /// On this node.
    Eventual,
}

/// A purge is not yet recorded, and will be retried.
#[derive(Debug)]
pub struct Pending;

pub struct Coherence {
    log: PurgeLog,
    repeats: Mutex<Repeats>,
    stop: CancellationToken,
    tasks: TaskTracker,
}

enum PurgeLog {
    /// Without Redis the node's mirror is the log.
    Local(Mirror),
    Shared(Arc<Fleet>),
}

impl Coherence {
    pub fn alone() -> Arc<Self> {
        Self::start(PurgeLog::Local(Mirror::new(random_id())))
    }

    /// Returns once the first try for a lease has ended. A Redis that is down is no error.
    pub async fn join(
        topology: Arc<Topology>,
        namespace: &str,
        outage_ttl: Duration,
        metrics: Arc<Metrics>,
    ) -> Result<Arc<Self>, LinkError> {
        let fleet = Arc::new(Fleet::new(outage_ttl));
        let mut follower = Follower::new(fleet.clone(), topology, namespace, metrics);
        let joined = match follower.join().await {
            Err(refused @ LinkError::Refused(_)) => return Err(refused),
            joined => joined,
        };
        let coherence = Self::start(PurgeLog::Shared(fleet));
        coherence.tasks.spawn(follower.run(joined, coherence.stop.clone()));
        Ok(coherence)
    }

    fn start(log: PurgeLog) -> Arc<Self> {
        let coherence = Arc::new(Self {
            log,
            repeats: Mutex::default(),
            stop: CancellationToken::new(),
            tasks: TaskTracker::new(),
        });
        let repeater = coherence.clone();
        coherence.tasks.spawn(async move {
            while repeater
                .stop
                .run_until_cancelled(tokio::time::sleep(repeats::TICK))
                .await
                .is_some()
            {
                repeater.repeat_due(Some(Moment::now()));
            }
        });
        coherence
    }

    pub fn holds_lease(&self, now: Moment) -> bool {
        match &self.log {
            PurgeLog::Local(_) => true,
            PurgeLog::Shared(fleet) => fleet.holds_lease(now),
        }
    }

    /// To be taken before an upstream request leaves.
    pub fn stamp(&self, settle: Duration, now: Moment) -> Stamp {
        match &self.log {
            PurgeLog::Local(mirror) => mirror.settled_position(settle, now),
            PurgeLog::Shared(fleet) => fleet.stamp(settle, now),
        }
    }

    /// For an entry that was stamped without a lease, the longest that it may be served from when
    /// its request left. It is this node's alone, and only this node's purges reach it.
    pub fn outage_ttl(&self, entry: &Provenance) -> Option<Duration> {
        match &self.log {
            PurgeLog::Local(_) => None,
            PurgeLog::Shared(fleet) => fleet.outage_ttl(entry),
        }
    }

    /// `Valid` means that no purge that had returned by `now` touches the entry, unless it has an
    /// [outage TTL](Self::outage_ttl).
    pub fn judge(&self, entry: &Provenance, now: Moment) -> Verdict {
        match &self.log {
            PurgeLog::Local(mirror) => mirror.judge(entry),
            PurgeLog::Shared(fleet) => fleet.judge(entry, now),
        }
    }

    pub async fn purge(&self, purges: &[Purge], consistency: Consistency) -> Result<(), Pending> {
        match &self.log {
            PurgeLog::Local(mirror) => {
                mirror.apply(None, purges, Moment::now());
                Ok(())
            }
            PurgeLog::Shared(fleet) => fleet.purge(purges, consistency).await,
        }
    }

    pub fn purge_again(&self, purges: &[Purge], delay: Duration) {
        self.repeats.lock().add(purges, Moment::now() + delay);
    }

    pub fn pending_purges(&self) -> usize {
        match &self.log {
            PurgeLog::Local(_) => 0,
            PurgeLog::Shared(fleet) => fleet.queue.lock().purges.len(),
        }
    }

    /// Records what is still to be purged, however long that takes, and gives the lease back.
    pub async fn leave(&self) {
        self.repeat_due(None);
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    fn repeat_due(&self, now: Option<Moment>) {
        let purges = self.repeats.lock().take_due(now);
        match &self.log {
            _ if purges.is_empty() => {}
            PurgeLog::Local(mirror) => mirror.apply(None, &purges, Moment::now()),
            PurgeLog::Shared(fleet) => drop(fleet.enqueue(&purges)),
        }
    }
}

/// From the operating system's randomness, by way of the standard library's hash keys.
pub fn random_id() -> u64 {
    std::hash::RandomState::new().hash_one(())
}
