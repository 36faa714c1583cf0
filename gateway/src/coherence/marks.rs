//! When each tag was last purged, for each tenant, in bounded memory.

use foldhash::HashMap;
use keygate_rules::tag::{Purge, Tag, TenantId};
use serde::{Deserialize, Serialize};

/// About 10 MiB at most.
const MAX_MARKS: usize = 200_000;
const MAX_AUDIENCES: usize = 20_000;

/// The latest sequence numbers at which a tag may have been purged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub hard: u64,
    pub soft: u64,
}

impl Mark {
    fn hard(sequence: u64) -> Self {
        Self { hard: sequence, soft: 0 }
    }

    fn latest(self) -> u64 {
        self.hard.max(self.soft)
    }

    pub fn merge(self, other: Self) -> Self {
        Self { hard: self.hard.max(other.hard), soft: self.soft.max(other.soft) }
    }
}

/// The entries that a purge reaches.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Reach {
    Everyone,
    Public,
    Tenant(TenantId),
}

/// When full, forgets the oldest marks of the busiest tenants, and reads what it forgot as purged.
/// So one tenant's purges never cost another tenant an entry.
///
/// A change to its fields is a new format of the checkpoint.
#[derive(Default, Serialize, Deserialize)]
pub struct Marks {
    by_reach: HashMap<Reach, Book>,
    count: usize,
    /// The latest mark of any book that was dropped whole.
    forgotten: u64,
}

#[derive(Serialize, Deserialize)]
struct Book {
    marks: HashMap<Tag, Mark>,
    /// The latest mark that was dropped.
    forgotten: u64,
    latest: u64,
}

impl Marks {
    pub fn set(&mut self, purge: Purge, sequence: u64) {
        match purge.tenant {
            None => self.set_for(Reach::Everyone, purge, sequence),
            Some(tenant) => {
                self.set_for(Reach::Tenant(tenant), purge, sequence);
                self.set_for(Reach::Public, purge, sequence);
            }
        }
        if self.by_reach.len() > MAX_AUDIENCES {
            self.forget_quiet_tenants();
        }
        if self.count > MAX_MARKS {
            self.forget_old_marks();
        }
    }

    pub fn get(&self, tenant: Option<TenantId>, tag: Tag) -> Mark {
        let within = |reach| match self.by_reach.get(&reach) {
            Some(book) => book.marks.get(&tag).copied().unwrap_or(Mark::hard(book.forgotten)),
            None if reach == Reach::Everyone => Mark::default(),
            None => Mark::hard(self.forgotten),
        };
        within(Reach::Everyone).merge(within(tenant.map_or(Reach::Public, Reach::Tenant)))
    }

    fn set_for(&mut self, reach: Reach, purge: Purge, sequence: u64) {
        let forgotten = if reach == Reach::Everyone { 0 } else { self.forgotten };
        let book = self.by_reach.entry(reach).or_insert_with(|| Book {
            marks: HashMap::default(),
            forgotten,
            latest: 0,
        });
        let mark = book.marks.entry(purge.tag).or_insert_with(|| {
            self.count += 1;
            Mark::hard(book.forgotten)
        });
        *if purge.soft { &mut mark.soft } else { &mut mark.hard } = sequence;
        book.latest = sequence;
    }

    fn forget_quiet_tenants(&mut self) {
        let cutoff = nth_latest(self.by_reach.values().map(|book| book.latest), MAX_AUDIENCES / 2);
        self.by_reach.retain(|reach, book| *reach == Reach::Everyone || book.latest > cutoff);
        self.forgotten = self.forgotten.max(cutoff);
        self.recount();
    }

    /// Trims every book to one size, the largest that frees a quarter of the whole.
    fn forget_old_marks(&mut self) {
        let kept_at = |size: usize| {
            self.by_reach.values().map(|book| book.marks.len().min(size)).sum::<usize>()
        };
        let mut size = MAX_MARKS;
        while kept_at(size) > MAX_MARKS * 3 / 4 {
            size = size * 7 / 8;
        }
        for book in self.by_reach.values_mut().filter(|book| book.marks.len() > size) {
            let cutoff = nth_latest(book.marks.values().map(|mark| mark.latest()), size);
            book.marks = book.marks.drain().filter(|(_, mark)| mark.latest() > cutoff).collect();
            book.forgotten = book.forgotten.max(cutoff);
        }
        self.recount();
    }

    fn recount(&mut self) {
        self.count = self.by_reach.values().map(|book| book.marks.len()).sum();
    }
}

/// Callers pass more than `n` sequence numbers.
fn nth_latest(sequences: impl Iterator<Item = u64>, n: usize) -> u64 {
    *sequences.collect::<Vec<_>>().select_nth_unstable_by(n, |a, b| b.cmp(a)).1
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUSY: Option<TenantId> = Some(TenantId(1));
    const QUIET: Option<TenantId> = Some(TenantId(2));

    #[test]
    fn a_tenants_purge_reaches_that_tenant_and_public_entries() {
        let mut marks = Marks::default();
        marks.set(Purge::hard(Tag(7), BUSY), 1);
        let reached =
            |marks: &Marks| [BUSY, QUIET, None].map(|tenant| marks.get(tenant, Tag(7)).hard);
        assert_eq!(reached(&marks), [1, 0, 1]);
        marks.set(Purge::hard(Tag(7), None), 2);
        assert_eq!(reached(&marks), [2, 2, 2]);
    }

    #[test]
    fn a_busy_tenant_fills_only_its_own_share() {
        let mut marks = Marks::default();
        marks.set(Purge::hard(Tag(1), QUIET), 1);
        for sequence in 2..400_000 {
            marks.set(Purge::hard(Tag(sequence), BUSY), sequence);
            assert!(marks.count <= MAX_MARKS);
        }
        assert_eq!([Tag(1), Tag(2)].map(|tag| marks.get(QUIET, tag).hard), [1, 0]);
        assert!((2..400_000).all(|sequence| marks.get(BUSY, Tag(sequence)).hard >= sequence));
    }

    #[test]
    fn a_soft_purge_does_not_hide_a_forgotten_hard_one() {
        let mut marks = Marks::default();
        for sequence in 1..250_000 {
            marks.set(Purge::hard(Tag(sequence), None), sequence);
        }
        marks.set(Purge { tag: Tag(5), tenant: None, soft: true }, 250_000);
        assert!(marks.get(None, Tag(5)).hard >= 5);
    }

    #[test]
    fn endless_tenants_are_bounded_and_stay_purged() {
        let mut marks = Marks::default();
        for sequence in 1..100_000 {
            marks.set(Purge::hard(Tag(1), Some(TenantId(sequence))), sequence);
            assert!(marks.by_reach.len() <= MAX_AUDIENCES);
        }
        assert!(
            (1..100_000)
                .all(|sequence| marks.get(Some(TenantId(sequence)), Tag(1)).hard >= sequence)
        );
    }
}
