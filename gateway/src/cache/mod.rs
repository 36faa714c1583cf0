//! The two tiers. Nothing is served from them that has expired or that a purge may have touched.

mod claim;
mod entry;
mod flight;
mod l1;
mod l2;
mod lock;
mod name;
mod tracker;

use std::sync::Arc;
use std::time::Duration;

use keygate_rules::key::Key;
use keygate_rules::outcome::{Miss, Refusal};
use keygate_rules::vary::Asker;

use crate::clock::Moment;
use crate::coherence::{Coherence, Verdict};
use crate::link::Topology;
use crate::telemetry::Metrics;
pub use claim::Claim;
pub use entry::{Draft, Entry};
pub use flight::{Duty, Flight, Flights, Landing, Role};
use l1::{Fence, L1};
use l2::{L2, Unavailable};
use lock::Bells;
pub use name::Name;
use tracker::{Tracker, Wiring};

/// A variant has variants of its own only if the upstream changes its `Vary`.
const MAX_VARIANT_DEPTH: usize = 4;

pub struct Cache {
    l1: Arc<L1>,
    l2: Option<L2>,
    coherence: Arc<Coherence>,
    pub flights: Arc<Flights>,
}

pub enum Lookup {
    Fresh(Arc<Entry>),
    /// Fresh as far as the purge log goes, but Redis may have deleted it unheard.
    Untracked(Arc<Entry>),
    Stale(Arc<Entry>),
    Absent,
}

impl Cache {
    /// `redis` comes with the time that a request waits for it.
    pub async fn start(
        l1_bytes: u64,
        redis: Option<(Arc<Topology>, Duration)>,
        coherence: Arc<Coherence>,
        metrics: Arc<Metrics>,
    ) -> Self {
        let l1 = Arc::new(L1::new(l1_bytes));
        let l2 = match redis {
            Some((topology, timeout)) => {
                let bells = Bells::new();
                let wiring = Wiring { topology, l1: l1.clone(), bells: bells.clone() };
                Some(L2 { tracker: Tracker::start(wiring).await, bells, timeout, metrics })
            }
            None => None,
        };
        Self { l1, l2, coherence, flights: Flights::new() }
    }

    /// Leaves `key` at the place of the asker's variant, as far as L1 can tell.
    pub fn variant_in_l1(
        &self,
        key: &mut Key,
        asker: Asker<'_>,
        now: Moment,
    ) -> Result<Arc<Entry>, Miss> {
        let mut miss = Miss::UriMiss;
        for _ in 0..MAX_VARIANT_DEPTH {
            match self.in_l1(key, now) {
                Lookup::Fresh(entry) if entry.audience.includes(asker) => return Ok(entry),
                Lookup::Stale(entry) if entry.audience.includes(asker) => return Err(Miss::Stale),
                Lookup::Fresh(entry) | Lookup::Stale(entry) => {
                    *key = entry.audience.variant_key(key, asker)
                }
                Lookup::Untracked(_) | Lookup::Absent => break,
            }
            miss = Miss::VaryMiss;
        }
        Err(miss)
    }

    pub fn in_l1(&self, key: &Key, now: Moment) -> Lookup {
        let is_fresh =
            |entry: &Arc<Entry>| self.is_servable(entry, now) && self.is_tracked(entry, now);
        if let Some(entry) = self.l1.recent(key).filter(is_fresh) {
            return Lookup::Fresh(entry);
        }
        let Some(entry) = self.l1.get(key) else { return Lookup::Absent };
        match self.coherence.judge(&entry.provenance, now) {
            Verdict::Unknown => Lookup::Absent,
            Verdict::Purged => {
                self.l1.remove(key);
                Lookup::Absent
            }
            Verdict::Valid if now < entry.expires && self.is_tracked(&entry, now) => {
                Lookup::Fresh(entry)
            }
            Verdict::Valid if now < entry.expires => Lookup::Untracked(entry),
            Verdict::Valid | Verdict::SoftPurged => Lookup::Stale(entry),
        }
    }

    /// An entry that has only expired. A purged one, even softly, may differ from the upstream's
    /// in ways that its validators do not show.
    pub fn renewable(&self, key: &Key, now: Moment) -> Option<Arc<Entry>> {
        self.l1.get(key).filter(|entry| self.is_unpurged(entry, now) && self.is_tracked(entry, now))
    }

    /// Promotes the entry to L1, even a stale one.
    pub async fn in_l2(&self, name: &Name) -> Result<Option<Arc<Entry>>, Unavailable> {
        let fence = self.l1.fence(&name.key);
        let loaded = self.leased_l2().ok_or(Unavailable)?.load(name).await?;
        Ok(self.promote(name, loaded, fence))
    }

    fn leased_l2(&self) -> Option<&L2> {
        self.l2.as_ref().filter(|_| self.coherence.holds_lease(Moment::now()))
    }

    fn promote(&self, name: &Name, loaded: Option<Entry>, fence: Fence) -> Option<Arc<Entry>> {
        let now = Moment::now();
        let entry = Arc::new(loaded.filter(|entry| self.is_unpurged(entry, now))?);
        self.l1.insert(&name.key, entry.clone(), fence);
        (now < entry.expires).then_some(entry)
    }

    /// Has Redis track an L1 entry again, on a new link. Returns whether both still hold it.
    pub async fn retrack(&self, name: &Name, entry: &Entry) -> bool {
        let Some(l2) = self.l2_of(entry) else { return true };
        let confirmed = l2.confirm(name, entry).await;
        if matches!(confirmed, Ok(false)) {
            self.l1.remove(&name.key);
        }
        confirmed.unwrap_or(false)
    }

    pub async fn store(&self, name: &Name, entry: &Arc<Entry>) -> Result<(), Refusal> {
        match self.coherence.judge(&entry.provenance, Moment::now()) {
            Verdict::Valid => {}
            Verdict::Unknown => return Err(Refusal::NoLease),
            Verdict::Purged | Verdict::SoftPurged => return Err(Refusal::Purged),
        }
        match self.l2_of(entry) {
            Some(l2) => l2.store(name, entry).await.map_err(|Unavailable| Refusal::StoreFailed)?,
            None if !self.l1.fits(entry) => return Err(Refusal::TooLarge),
            None => {}
        }
        let fence = self.l1.fence(&name.key);
        // Redis tracks only keys that were read.
        if self.l1.fits(entry) && self.retrack(name, entry).await {
            self.l1.insert(&name.key, entry.clone(), fence);
        }
        Ok(())
    }

    pub fn is_servable(&self, entry: &Entry, now: Moment) -> bool {
        now < entry.expires && self.is_unpurged(entry, now)
    }

    fn is_unpurged(&self, entry: &Entry, now: Moment) -> bool {
        self.coherence.judge(&entry.provenance, now) == Verdict::Valid
    }

    /// The number of entries in L1 and their bytes.
    pub fn l1_usage(&self) -> (u64, u64) {
        self.l1.usage()
    }

    fn is_tracked(&self, entry: &Entry, now: Moment) -> bool {
        entry.tracking.load().as_ref().is_some_and(|link| link.is_ahead_of(now))
            || self.l2_of(entry).is_none()
    }

    /// What is filled during an outage stays in L1.
    fn l2_of(&self, entry: &Entry) -> Option<&L2> {
        self.l2.as_ref().filter(|_| self.coherence.outage_ttl(&entry.provenance).is_none())
    }
}
