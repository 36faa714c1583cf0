//! The task that keeps a node in step with the purge log, and holds its lease.

use std::sync::Arc;
use std::time::Duration;

use redis::RedisResult;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::LEASE;
use super::fleet::{Fleet, Progress};
use super::log::{Ask, Log, Reply};
use super::mirror::Mirror;
use super::roster::Roster;
use crate::clock::Moment;
use crate::link::{Backoff, Link, LinkError, Push, Server};

const RENEW_EVERY: Duration = Duration::from_millis(250);

/// A holder stops early, in case its clock runs slower than a writer's.
const DRIFT_ALLOWANCE: Duration = Duration::from_millis(20);

pub struct Follower {
    fleet: Arc<Fleet>,
    server: Server,
    log: Log,
    roster: Roster,
    acknowledgements: Arc<Notify>,
    backoff: Backoff,
    birth: u64,
    beat: u64,
    /// The last record that this node appended in this epoch.
    appended: u64,
}

impl Follower {
    pub fn new(fleet: Arc<Fleet>, server: Server, namespace: &str) -> Self {
        Self {
            fleet,
            server,
            log: Log::new(namespace),
            roster: Roster::default(),
            acknowledgements: Arc::default(),
            backoff: Backoff::default(),
            birth: 0,
            beat: 0,
            appended: 0,
        }
    }

    /// Connects, and reads the log until the node holds a lease.
    pub async fn join(&mut self) -> Result<Link, LinkError> {
        let (fleet, log, acknowledgements) =
            (self.fleet.clone(), self.log.clone(), self.acknowledgements.clone());
        let on_push = move |push: Push<'_>| match push {
            Push::Changed(key) if key == log.ack_bell.as_bytes() => acknowledgements.notify_one(),
            Push::Changed(key) if key != log.purge_bell.as_bytes() => {}
            _ => fleet.wake.notify_one(),
        };
        let mut link = self.server.open(on_push).await?;
        self.fleet.queue.lock().linked = true;
        while !self.sync(&mut link, false).await? {}
        self.backoff.reset();
        tracing::info!("joined the fleet");
        Ok(link)
    }

    /// Follows the log from the outcome of a first [`Follower::join`] until `stop`.
    pub async fn run(mut self, mut joined: Result<Link, LinkError>, stop: CancellationToken) {
        loop {
            let error = match joined {
                Ok(mut link) => match self.follow(&mut link, &stop).await {
                    Ok(()) => return,
                    Err(error) => error.into(),
                },
                Err(error) => error,
            };
            self.fleet.unlink();
            if self.backoff.is_fresh() {
                tracing::warn!(%error, "Redis is out of reach; forwarding to the upstream until it is back");
            }
            if stop.is_cancelled() {
                let purges = self.fleet.queue.lock().purges.len();
                if purges > 0 {
                    tracing::error!(
                        purges,
                        "stopping with purges not recorded; their entries last until they expire"
                    );
                }
                return;
            }
            self.backoff.pause().await;
            joined = self.join().await;
        }
    }

    async fn follow(&mut self, link: &mut Link, stop: &CancellationToken) -> RedisResult<()> {
        while !stop.is_cancelled() {
            let (renewal, acknowledged) =
                (Moment::now() + RENEW_EVERY, self.fleet.mirror.load().position());
            self.sync(link, false).await?;
            if self.fleet.mirror.load().position() != acknowledged {
                continue;
            }
            let writers_wait = self.roster.acknowledged_by_all() < self.appended;
            let due = self.roster.next_expiry().map_or(renewal, |expiry| expiry.min(renewal));
            tokio::select! {
                () = self.fleet.wake.notified() => {}
                () = self.acknowledgements.notified(), if writers_wait => {}
                () = tokio::time::sleep(due.since(Moment::now())) => {}
                () = stop.cancelled() => {}
            }
        }
        self.fleet.mirror.load().lease.end();
        self.sync(link, true).await?;
        self.fleet.unlink();
        Ok(())
    }

    /// One exchange with the log. Returns whether the node has caught up with it.
    async fn sync(&mut self, link: &mut Link, leaving: bool) -> RedisResult<bool> {
        let (purges, writers) = {
            let mut queue = self.fleet.queue.lock();
            (queue.purges.take(), std::mem::take(&mut queue.writers))
        };
        self.beat += 1;
        let sent = Moment::now();
        let ask = Ask {
            applied: self.fleet.mirror.load().position(),
            birth: self.birth,
            beat: (!leaving).then_some(self.beat),
            dead: &self.roster.dead(sent),
            purges: &purges,
        };
        let reply = match self.log.exchange(link, ask).await {
            Ok(reply) => reply,
            Err(error) => {
                self.fleet.unlink();
                self.fleet.queue.lock().purges.extend(purges);
                return Err(error);
            }
        };

        let head = reply.head;
        let caught_up = self.apply(reply) == head.sequence;
        if caught_up && !leaving {
            self.fleet.mirror.load().lease.set(sent + (LEASE - DRIFT_ALLOWANCE));
        }
        if !writers.is_empty() {
            self.appended = head.sequence;
        }
        for writer in writers {
            let _ = writer.send(head);
        }
        Ok(caught_up)
    }

    /// Returns the sequence number that the node has now applied.
    fn apply(&mut self, reply: Reply) -> u64 {
        let now = Moment::now();
        let mut mirror = self.fleet.mirror.load_full();
        if mirror.position().epoch != reply.head.epoch {
            if self.birth != 0 {
                tracing::warn!(
                    "Redis lost or rewound the purge log; every entry now reads as a miss"
                );
            }
            mirror = Arc::new(Mirror::new(reply.head.epoch));
            self.fleet.mirror.store(mirror.clone());
            (self.birth, self.appended) = (reply.birth, 0);
        }
        for (sequence, purges) in &reply.tail {
            mirror.apply(Some(*sequence), purges, now);
        }
        self.roster.observe(reply.other_leases, now);

        let applied = mirror.position();
        let progress = Progress {
            epoch: applied.epoch,
            applied_here: applied.sequence,
            applied_everywhere: self.roster.acknowledged_by_all().min(applied.sequence),
        };
        self.fleet
            .progress
            .send_if_modified(|known| std::mem::replace(known, progress) != progress);
        applied.sequence
    }
}
