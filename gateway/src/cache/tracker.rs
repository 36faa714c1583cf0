//! A link to each primary, over which entries are read and written, and whose pushes evict L1.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::{ArcSwap, ArcSwapOption};
use tokio::sync::SetOnce;
use tokio_util::task::AbortOnDropHandle;

use super::l1::L1;
use super::lock::Bells;
use super::name::{self, Name};
use crate::clock::{Deadline, Moment};
use crate::coherence::LEASE;
use crate::link::{Address, Backoff, Layout, Link, LinkError, Push, Topology};

const HEARTBEAT: Duration = Duration::from_millis(250);

pub struct Session {
    pub link: Link,
    /// Until then, no push can be older than a lease and still undelivered.
    pub alive: Arc<Deadline>,
}

pub struct Tracker {
    wiring: Wiring,
    shards: ArcSwap<Shards>,
}

#[derive(Default)]
struct Shards {
    layout: Layout,
    /// In the order of the layout's primaries.
    kept: Vec<Arc<Kept>>,
}

/// A shard, with the task that keeps it linked.
struct Kept {
    shard: Arc<Shard>,
    _task: AbortOnDropHandle<()>,
}

struct Shard {
    primary: Address,
    wiring: Wiring,
    session: ArcSwapOption<Session>,
    first_try: SetOnce<()>,
}

/// How links are opened, and where their pushes go.
#[derive(Clone)]
pub struct Wiring {
    pub topology: Arc<Topology>,
    pub l1: Arc<L1>,
    pub bells: Arc<Bells>,
}

impl Tracker {
    /// Returns once the first try to connect to each primary has ended.
    pub async fn start(wiring: Wiring) -> Arc<Self> {
        let mut layouts = wiring.topology.layouts();
        let tracker = Arc::new(Self { wiring, shards: ArcSwap::default() });
        tracker.adopt(layouts.borrow_and_update().clone());
        for kept in &tracker.shards.load_full().kept {
            kept.shard.first_try.wait().await;
        }
        let following = tracker.clone();
        tokio::spawn(async move {
            while layouts.changed().await.is_ok() {
                following.adopt(layouts.borrow_and_update().clone());
            }
        });
        tracker
    }

    pub fn session_for(&self, name: &Name) -> Option<Arc<Session>> {
        let shards = self.shards.load();
        shards.kept.get(shards.layout.shard_of(&name.text)?)?.shard.session.load_full()
    }

    fn adopt(&self, layout: Layout) {
        let earlier = self.shards.load_full();
        let keep = |primary: &Address| {
            let known = earlier.kept.iter().find(|kept| kept.shard.primary == *primary);
            known.cloned().unwrap_or_else(|| {
                let shard = Arc::new(Shard {
                    primary: primary.clone(),
                    wiring: self.wiring.clone(),
                    session: ArcSwapOption::empty(),
                    first_try: SetOnce::new(),
                });
                let task = AbortOnDropHandle::new(tokio::spawn(shard.clone().stay_linked()));
                Arc::new(Kept { shard, _task: task })
            })
        };
        let kept = layout.primaries.iter().map(keep).collect();
        self.shards.store(Arc::new(Shards { layout, kept }));
    }
}

impl Shard {
    async fn stay_linked(self: Arc<Self>) {
        let mut backoff = Backoff::default();
        loop {
            let connected = self.connect().await;
            let _ = self.first_try.set(());
            let error = match connected {
                Ok(session) => {
                    backoff.reset();
                    let error = session.beat_until_lost().await;
                    self.session.store(None);
                    session.alive.end();
                    error
                }
                Err(error) => error,
            };
            if backoff.is_news(&error) {
                tracing::warn!(server = %self.primary, %error, "no tracking link to Redis; its entries in L1 are not trusted until it is back");
            }
            backoff.pause().await;
        }
    }

    async fn connect(&self) -> Result<Arc<Session>, LinkError> {
        let alive = Arc::new(Deadline::default());
        let (Wiring { l1, bells, .. }, ending) = (self.wiring.clone(), alive.clone());
        let on_push = move |push: Push<'_>| match push {
            Push::Changed(changed) => {
                name::key_in(changed).inspect(|key| l1.evict(key));
                name::key_locked_by(changed).inspect(|key| bells.ring(key));
            }
            Push::Flushed => l1.evict_all(),
            Push::Closed => ending.end(),
        };
        let link = self.wiring.topology.open(&self.primary, on_push).await?;
        let session = Arc::new(Session { link, alive });
        session.beat().await?;
        self.session.store(Some(session.clone()));
        Ok(session)
    }
}

impl Session {
    async fn beat_until_lost(&self) -> LinkError {
        loop {
            self.link.closed.run_until_cancelled(tokio::time::sleep(HEARTBEAT)).await;
            if let Err(error) = self.beat().await {
                return error;
            }
        }
    }

    /// A reply follows every push that Redis owed when the command reached it.
    async fn beat(&self) -> Result<(), LinkError> {
        let sent = Moment::now();
        self.link.require_primary().await?;
        self.alive.set(sent + LEASE);
        Ok(())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.alive.end();
    }
}
