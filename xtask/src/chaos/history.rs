//! What has been written, what has returned, and what each read was given.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use anyhow::{Result, ensure};
use keygate_harness::Reply;
use parking_lot::Mutex;

use super::backend::Item;

const VIOLATIONS_SHOWN: usize = 10;

#[derive(Default)]
pub struct History {
    items: Mutex<HashMap<Item, Versions>>,
    tally: Mutex<Tally>,
}

#[derive(Clone, Copy, Default)]
struct Versions {
    latest: u64,
    /// No read that starts now may get an older one.
    promised: u64,
}

#[derive(Clone, Default)]
pub struct Tally {
    pub reads: u64,
    hits: u64,
    writes: u64,
    pending: u64,
    pub stale: u64,
    foreign: u64,
    failed: u64,
    injected: BTreeMap<String, usize>,
    latest_fault: String,
    violations: Vec<String>,
}

impl History {
    pub fn new() -> Arc<Self> {
        Arc::default()
    }

    pub fn version(&self, item: Item) -> u64 {
        self.items.lock().entry(item).or_default().latest
    }

    pub fn change(&self, item: Item) -> u64 {
        let mut items = self.items.lock();
        let versions = items.entry(item).or_default();
        versions.latest += 1;
        versions.latest
    }

    pub fn promised(&self, item: Item) -> u64 {
        self.items.lock().entry(item).or_default().promised
    }

    pub fn promise(&self, item: Item, version: u64) {
        self.items
            .lock()
            .entry(item)
            .and_modify(|known| known.promised = known.promised.max(version));
    }

    pub fn count_write(&self) {
        self.tally.lock().writes += 1;
    }

    pub fn count_pending(&self) {
        self.tally.lock().pending += 1;
    }

    /// `promised` is from before the request left.
    pub fn check(&self, reply: &Reply, label: &str, promised: u64) {
        let (mut tally, text) = (self.tally.lock(), reply.text());
        tally.reads += 1;
        tally.hits += u64::from(reply.is_hit());
        let count = match version_in(reply, label) {
            Some(version) if version >= promised => return,
            Some(_) => &mut tally.stale,
            None if reply.status == 200 => &mut tally.foreign,
            None => &mut tally.failed,
        };
        *count += 1;
        let (status, served) = (reply.status, reply.cache_status());
        tally.note(format!(
            "wanted `{label} {promised}` or later, got {status} `{text}` ({served})"
        ));
    }

    pub fn failed(&self, what: impl fmt::Display) {
        let mut tally = self.tally.lock();
        tally.failed += 1;
        tally.note(what.to_string());
    }

    pub fn begin(&self, fault: String) {
        let mut tally = self.tally.lock();
        *tally.injected.entry(fault.clone()).or_default() += 1;
        tally.latest_fault = fault;
    }

    pub fn tally(&self) -> Tally {
        self.tally.lock().clone()
    }
}

pub fn version_in(reply: &Reply, label: &str) -> Option<u64> {
    reply.text().strip_prefix(label)?.strip_prefix(' ')?.parse().ok()
}

impl Tally {
    pub fn faults(&self) -> usize {
        self.injected.values().sum()
    }

    pub fn verdict(&self) -> Result<()> {
        ensure!(self.violations.is_empty(), "a promise was broken");
        // A cache that never hits would pass too.
        ensure!(self.hits * 5 > self.reads, "too few hits to prove anything");
        Ok(())
    }

    fn note(&mut self, violation: String) {
        if self.violations.len() < VIOLATIONS_SHOWN {
            self.violations.push(format!("After {}: {violation}", self.latest_fault));
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { reads, hits, writes, pending, stale, foreign, failed, .. } = self;
        self.injected.iter().try_for_each(|(fault, count)| writeln!(f, "{count:4} × {fault}"))?;
        self.violations.iter().try_for_each(|violation| writeln!(f, "{violation}"))?;
        writeln!(f, "{} faults. {reads} reads, {hits} of them hits.", self.faults())?;
        writeln!(f, "{writes} writes returned, and {pending} more as pending.")?;
        writeln!(f, "Stale: {stale}. From another scope: {foreign}. Failed: {failed}.")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_wrong_response_is_counted_as_such() {
        let history = History::default();
        for (status, body) in
            [(200, "/a 1 5"), (200, "/a 1 4"), (200, "/a 2 5"), (200, "/a 1/x 5"), (502, "")]
        {
            let mut reply = Reply { status, body: body.into(), ..Reply::default() };
            reply.headers.insert("cache-status", "keygate; hit".parse().unwrap());
            history.check(&reply, "/a 1", 5);
        }
        let tally = history.tally();
        assert_eq!((tally.reads, tally.stale, tally.foreign, tally.failed), (5, 1, 2, 1));
        assert!(tally.verdict().is_err());
    }
}
