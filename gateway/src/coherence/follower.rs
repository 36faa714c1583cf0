//! The task that keeps a node in step with the purge log, and holds its lease.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::LEASE;
use super::checkpoint::Checkpoint;
use super::fleet::{Fleet, Progress};
use super::log::{Ask, Log, Reply};
use super::mirror::Mirror;
use super::outbox::Outbox;
use super::roster::Roster;
use crate::clock::Moment;
use crate::link::{Backoff, Link, LinkError, Push, Tenure, Topology};
use crate::telemetry::Metrics;

const RENEW_EVERY: Duration = Duration::from_millis(250);

/// A holder stops early, in case its clock runs slower than a writer's.
const DRIFT_ALLOWANCE: Duration = Duration::from_millis(20);

/// How long a node that starts waits to catch up, before it serves uncached and goes on trying.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Follower {
    fleet: Arc<Fleet>,
    topology: Arc<Topology>,
    metrics: Arc<Metrics>,
    log: Log,
    roster: Roster,
    acknowledgements: Arc<Notify>,
    backoff: Backoff,
    birth: u64,
    beat: u64,
    /// The last record that this node appended in this epoch.
    appended: u64,
}

/// What lasts as long as one link.
pub struct Seat {
    link: Link,
    tenure: Arc<Tenure>,
    outbox: Outbox,
}

impl Follower {
    pub fn new(
        fleet: Arc<Fleet>,
        topology: Arc<Topology>,
        namespace: &str,
        metrics: Arc<Metrics>,
    ) -> Self {
        Self {
            fleet,
            topology,
            metrics,
            log: Log::new(namespace),
            roster: Roster::default(),
            acknowledgements: Arc::default(),
            backoff: Backoff::default(),
            birth: 0,
            beat: 0,
            appended: 0,
        }
    }

    /// Connects, and reads the log and the outbox until the node holds a lease.
    pub async fn join(&mut self) -> Result<Seat, LinkError> {
        let (fleet, log, acknowledgements) =
            (self.fleet.clone(), self.log.clone(), self.acknowledgements.clone());
        let on_push = move |push: Push<'_>| match push {
            Push::Changed(key) if key == log.ack_bell.as_bytes() => acknowledgements.notify_one(),
            Push::Changed(key) if !log.brings_news(key) => {}
            _ => fleet.wake.notify_one(),
        };
        let tenure = self.topology.tenure().await?;
        let link = self.topology.open(&tenure.primary, on_push).await?;
        let mut seat = Seat { link, tenure, outbox: Outbox::new(self.metrics.clone()) };
        self.fleet.queue.lock().linked = true;
        let give_up = Moment::now() + CATCH_UP_TIMEOUT;
        while !self.fleet.holds_lease(Moment::now()) && Moment::now() < give_up {
            self.sync(&mut seat, false).await?;
        }
        self.backoff.reset();
        tracing::info!("joined the fleet");
        Ok(seat)
    }

    /// Follows the log from the outcome of a first [`Follower::join`] until `stop`, and from then
    /// until no purge is pending.
    pub async fn run(mut self, mut joined: Result<Seat, LinkError>, stop: CancellationToken) {
        loop {
            let error = match joined {
                Ok(mut seat) => match self.follow(&mut seat, &stop).await {
                    Ok(()) => return,
                    Err(error) => error,
                },
                Err(error) => error,
            };
            self.fleet.unlink();
            if self.backoff.is_news(&error) {
                tracing::warn!(%error, "Redis is out of reach; forwarding to the upstream until it is back");
            }
            if stop.is_cancelled() && self.fleet.queue.lock().purges.len() == 0 {
                return;
            }
            self.backoff.pause().await;
            joined = self.join().await;
        }
    }

    async fn follow(&mut self, seat: &mut Seat, stop: &CancellationToken) -> Result<(), LinkError> {
        while !stop.is_cancelled() {
            let (renewal, acknowledged) =
                (Moment::now() + RENEW_EVERY, self.fleet.mirror.load().position());
            self.sync(seat, false).await?;
            if self.fleet.mirror.load().position() != acknowledged || !seat.outbox.ids.is_empty() {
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
        self.sync(seat, true).await?;
        self.fleet.unlink();
        Ok(())
    }

    /// One exchange with the log.
    async fn sync(&mut self, seat: &mut Seat, leaving: bool) -> Result<(), LinkError> {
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
            outbox: &seat.outbox,
        };
        let replied = match self.log.exchange(&mut seat.link, ask).await {
            // What was recorded may be in a log that nobody reads any more.
            Ok(_) if !seat.tenure.ends.is_ahead_of(sent) => Err(LinkError::NoMajority),
            replied => replied.map_err(LinkError::from),
        };
        let reply = replied.inspect_err(|_| {
            self.fleet.unlink();
            self.fleet.queue.lock().purges.extend(purges);
        })?;

        let mirror = self.apply(&reply, seat).await;
        seat.outbox.turn_to(reply.orders, sent);
        if let Some(drained) = seat.outbox.drained.filter(|_| mirror.position() == reply.head)
            && !leaving
        {
            let ends = (drained + LEASE).min(seat.tenure.ends.get());
            self.fleet.renew_lease(ends - DRIFT_ALLOWANCE);
        }
        self.roster.observe(reply.other_leases, Moment::now());
        self.announce_progress(&mirror);
        if !writers.is_empty() {
            self.appended = reply.head.sequence;
        }
        for writer in writers {
            let _ = writer.send(reply.head);
        }
        Ok(())
    }

    async fn apply(&mut self, reply: &Reply, seat: &Seat) -> Arc<Mirror> {
        let mut mirror = self.fleet.mirror.load_full();
        if mirror.position().epoch != reply.head.epoch {
            if self.birth != 0 {
                self.metrics.epochs.inc();
                tracing::warn!(
                    "Redis lost or rewound the purge log; every entry now reads as a miss"
                );
            }
            mirror = Arc::new(Mirror::new(reply.head.epoch));
            self.fleet.mirror.store(mirror.clone());
            (self.birth, self.appended) = (reply.birth, 0);
        }
        let checkpoint = || Checkpoint {
            topology: self.topology.clone(),
            primary: seat.tenure.primary.clone(),
            key: self.log.checkpoint.clone(),
        };
        if reply.tail.first().is_some_and(|(first, _)| *first > mirror.position().sequence + 1) {
            checkpoint().restore(&mirror).await;
        }
        let (applied, now) = (mirror.position().sequence, Moment::now());
        for (sequence, purges) in reply.tail.iter().filter(|(sequence, _)| *sequence > applied) {
            mirror.apply(Some(*sequence), purges, now);
        }
        if reply.owes_checkpoint {
            checkpoint().save(&mirror);
        }
        mirror
    }

    fn announce_progress(&self, mirror: &Mirror) {
        let applied = mirror.position();
        let progress = Progress {
            epoch: applied.epoch,
            applied_here: applied.sequence,
            applied_everywhere: self.roster.acknowledged_by_all().min(applied.sequence),
        };
        self.fleet
            .progress
            .send_if_modified(|known| std::mem::replace(known, progress) != progress);
    }
}
