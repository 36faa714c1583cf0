//! Lets concurrent misses for one key share one fetch.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use keygate_rules::key::Key;
use keygate_rules::outcome::Tier;
use parking_lot::Mutex;
use tokio::sync::SetOnce;

use super::Entry;
use super::lock::Lock;
use crate::clock::Moment;
use crate::coherence::Provenance;

const MAX_UNCACHEABLE: usize = 20_000;
const UNCACHEABLE_FOR: Duration = Duration::from_secs(120);

pub struct Flights {
    running: Mutex<HashMap<Key, Arc<Flight>>>,
    /// Requests for these keys would only wait for a response that they cannot share.
    uncacheable: quick_cache::sync::Cache<Key, Moment>,
}

pub struct Flight {
    /// The tags known before the response, as of the flight's start.
    pub provenance: Provenance,
    landing: SetOnce<Landing>,
}

/// How a flight ended.
#[derive(Clone)]
pub enum Landing {
    /// The entry was in the cache after all.
    Found(Arc<Entry>, Tier),
    Fetched {
        entry: Arc<Entry>,
        left: Moment,
    },
    /// There is nothing that others may have.
    Unshareable,
    /// The leader's client left before the fetch began.
    Abandoned,
}

pub enum Role {
    Lead(Duty),
    Wait(Arc<Flight>),
}

/// The duty to fetch. However it ends, dropping it wakes the waiters.
pub struct Duty {
    flights: Arc<Flights>,
    key: Key,
    flight: Arc<Flight>,
    landing: Landing,
    /// Makes it the duty to fetch for the other nodes too.
    pub lock: Option<Lock>,
}

impl Flights {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            running: Mutex::default(),
            uncacheable: quick_cache::sync::Cache::new(MAX_UNCACHEABLE),
        })
    }

    /// Joins the running flight if it is `worth_joining`, and otherwise takes its place.
    pub fn board(
        self: &Arc<Self>,
        key: Key,
        provenance: Provenance,
        worth_joining: impl FnOnce(&Flight) -> bool,
    ) -> Role {
        let mut running = self.running.lock();
        if let Some(flight) = running.get(&key).filter(|flight| worth_joining(flight)) {
            return Role::Wait(flight.clone());
        }
        let flight = Arc::new(Flight { provenance, landing: SetOnce::new() });
        running.insert(key, flight.clone());
        Role::Lead(Duty {
            flights: self.clone(),
            key,
            flight,
            landing: Landing::Abandoned,
            lock: None,
        })
    }

    pub fn is_uncacheable(&self, key: &Key, now: Moment) -> bool {
        self.uncacheable.get(key).is_some_and(|until| now < until)
    }

    pub fn note_uncacheable(&self, key: Key, now: Moment) {
        self.uncacheable.insert(key, now + UNCACHEABLE_FOR);
    }

    pub fn note_cacheable(&self, key: &Key) {
        self.uncacheable.remove(key);
    }
}

impl Flight {
    pub async fn landing(&self) -> Landing {
        self.landing.wait().await.clone()
    }
}

impl Duty {
    pub fn provenance(&self) -> &Provenance {
        &self.flight.provenance
    }

    pub fn land(mut self, landing: Landing) {
        if let Some(lock) = self.lock.take_if(|_| matches!(landing, Landing::Unshareable)) {
            lock.pass();
        }
        self.landing = landing;
    }
}

impl Drop for Duty {
    fn drop(&mut self) {
        let mut running = self.flights.running.lock();
        if running.get(&self.key).is_some_and(|flight| Arc::ptr_eq(flight, &self.flight)) {
            running.remove(&self.key);
        }
        drop(running);
        let _ = self.flight.landing.set(std::mem::replace(&mut self.landing, Landing::Abandoned));
    }
}
