//! The other nodes' leases.
//!
//! A lease counts as dead once this node has seen it go unrenewed for its whole term. Only the
//! node's own monotonic clock is read, so a step of Redis's wall clock cannot end a lease early.

use foldhash::HashMap;

use super::LEASE;
use super::log::Lease;
use crate::clock::Moment;

#[derive(Default)]
pub struct Roster {
    expiries: HashMap<Lease, Moment>,
}

impl Roster {
    pub fn observe(&mut self, leases: Vec<Lease>, now: Moment) {
        let with_expiry = |lease| {
            let expiry = self.expiries.get(&lease).copied().unwrap_or(now + LEASE);
            (lease, expiry)
        };
        self.expiries = leases.into_iter().map(with_expiry).collect();
    }

    /// The log removes these only if they are still unrenewed.
    pub fn dead(&self, now: Moment) -> Vec<Lease> {
        self.expiries
            .iter()
            .filter(|(_, expiry)| **expiry <= now)
            .map(|(lease, _)| lease.clone())
            .collect()
    }

    pub fn next_expiry(&self) -> Option<Moment> {
        self.expiries.values().copied().min()
    }

    pub fn acknowledged_by_all(&self) -> u64 {
        self.expiries.keys().map(Lease::acknowledged).min().unwrap_or(u64::MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lease(node: &str, renewal: &str) -> Lease {
        Lease { node: node.into(), renewal: renewal.into() }
    }

    #[test]
    fn a_lease_dies_one_term_after_it_was_last_seen_to_change() {
        let start = Moment::default();
        let mut roster = Roster::default();
        roster.observe(vec![lease("live", "7 1"), lease("frozen", "5 1")], start);
        roster.observe(vec![lease("live", "7 2"), lease("frozen", "5 1")], start + LEASE / 2);
        assert_eq!(roster.acknowledged_by_all(), 5);
        assert_eq!(roster.dead(start + LEASE / 2), []);
        assert_eq!(roster.dead(start + LEASE), [lease("frozen", "5 1")]);
    }
}
