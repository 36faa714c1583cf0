//! Purges that wait to be recorded, in bounded memory.

use foldhash::{HashMap, HashSet};
use keygate_rules::tag::{Purge, Tag, TenantId};

const CAPACITY: usize = 10_000;

/// A set of purges that widens when it overflows, so that none is dropped.
#[derive(Default)]
pub struct Backlog(HashSet<Purge>);

impl Backlog {
    pub fn extend(&mut self, purges: impl IntoIterator<Item = Purge>) {
        for purge in purges {
            let covering = [Purge::EVERYTHING, Purge::hard(Tag::ALL, purge.tenant)];
            if !covering.iter().any(|wider| self.0.contains(wider)) {
                self.0.insert(purge);
            }
            if self.0.len() > CAPACITY {
                self.widen();
            }
        }
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn take(&mut self) -> Vec<Purge> {
        std::mem::take(&mut self.0).into_iter().collect()
    }

    /// Purges the busiest tenants whole, or failing that everything, until half is free.
    fn widen(&mut self) {
        let mut counts = HashMap::<Option<TenantId>, usize>::default();
        self.0.iter().for_each(|purge| *counts.entry(purge.tenant).or_default() += 1);
        let mut busiest: Vec<_> = counts.into_iter().collect();
        busiest.sort_unstable_by_key(|(_, count)| std::cmp::Reverse(*count));

        let mut left = self.0.len();
        let mut whole = HashSet::default();
        for (tenant, count) in busiest {
            if left > CAPACITY / 2 {
                whole.insert(tenant);
                left -= count - 1;
            }
        }
        if left > CAPACITY / 2 || whole.contains(&None) {
            self.0 = HashSet::from_iter([Purge::EVERYTHING]);
        } else {
            self.0.retain(|purge| !whole.contains(&purge.tenant));
            self.0.extend(whole.into_iter().map(|tenant| Purge::hard(Tag::ALL, tenant)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overflow_widens_to_the_busiest_tenant() {
        let (busy, quiet) = (Some(TenantId(1)), Some(TenantId(2)));
        let mut backlog = Backlog::default();
        backlog.extend([Purge::hard(Tag(1), quiet)]);
        backlog.extend((1..50_000).map(|tag| Purge::hard(Tag(tag), busy)));
        assert_eq!(
            backlog.0,
            HashSet::from_iter([Purge::hard(Tag(1), quiet), Purge::hard(Tag::ALL, busy)])
        );
    }

    #[test]
    fn overflow_by_many_tenants_widens_to_everything() {
        let mut backlog = Backlog::default();
        backlog.extend((1..50_000).map(|tenant| Purge::hard(Tag(1), Some(TenantId(tenant)))));
        assert_eq!(backlog.take(), [Purge::EVERYTHING]);
    }
}
