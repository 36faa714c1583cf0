//! The link over which entries are read and written, and whose pushes evict L1.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;

use super::l1::L1;
use super::name;
use crate::clock::{Deadline, Moment};
use crate::coherence::LEASE;
use crate::link::{Backoff, Link, LinkError, Push, Server};

const HEARTBEAT: Duration = Duration::from_millis(250);

pub struct Session {
    pub link: Link,
    /// Until then, no push can be older than a lease and still undelivered.
    pub alive: Arc<Deadline>,
}

pub struct Tracker {
    server: Server,
    l1: Arc<L1>,
    session: ArcSwapOption<Session>,
}

impl Tracker {
    /// Returns once the first try to connect has ended.
    pub async fn start(server: Server, l1: Arc<L1>) -> Arc<Self> {
        let tracker = Arc::new(Self { server, l1, session: ArcSwapOption::empty() });
        let first = tracker.connect().await;
        tokio::spawn(tracker.clone().run(first));
        tracker
    }

    pub fn session(&self) -> Option<Arc<Session>> {
        self.session.load_full()
    }

    async fn run(self: Arc<Self>, mut connected: Result<Arc<Session>, LinkError>) {
        let mut backoff = Backoff::default();
        loop {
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
            if backoff.is_fresh() {
                tracing::warn!(%error, "no tracking link to Redis; L1 is not trusted until it is back");
            }
            backoff.pause().await;
            connected = self.connect().await;
        }
    }

    async fn connect(&self) -> Result<Arc<Session>, LinkError> {
        let alive = Arc::new(Deadline::default());
        let (l1, ending) = (self.l1.clone(), alive.clone());
        let on_push = move |push: Push<'_>| match push {
            Push::Changed(changed) => name::key_in(changed).iter().for_each(|key| l1.evict(key)),
            Push::Flushed => l1.evict_all(),
            Push::Closed => ending.end(),
        };
        let session = Arc::new(Session { link: self.server.open(on_push).await?, alive });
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

    /// `PONG` follows every push that Redis owed when the `PING` reached it.
    async fn beat(&self) -> Result<(), LinkError> {
        let sent = Moment::now();
        redis::cmd("PING").exec_async(&mut self.link.connection.clone()).await?;
        self.alive.set(sent + LEASE);
        Ok(())
    }
}
