//! A node's copy of one epoch of the purge log.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use keygate_rules::tag::{Purge, Tag, TenantId};
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

use super::marks::{Mark, Marks};
use crate::clock::{Deadline, Moment};

const SLOTS: usize = 1 << 18;
pub const MAX_SETTLE: Duration = Duration::from_secs(60);
const TIMELINE_STEP: Duration = Duration::from_millis(10);

/// A place in the purge log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub epoch: u64,
    pub sequence: u64,
}

/// What decides which purges touch an entry.
#[derive(Serialize, Deserialize)]
pub struct Provenance {
    epoch: u64,
    /// No purge up to here touches the entry. It starts at what the node had applied before the
    /// upstream request left, and each check moves it on.
    clear_through: AtomicU64,
    tenant: Option<TenantId>,
    tags: Box<[Tag]>,
}

impl Provenance {
    pub fn new(stamp: Stamp, tenant: Option<TenantId>, mut tags: Vec<Tag>) -> Self {
        tags.push(Tag::ALL);
        tags.sort_unstable();
        tags.dedup();
        Self { epoch: stamp.epoch, clear_through: stamp.sequence.into(), tenant, tags: tags.into() }
    }

    /// For the same request, had it been stamped otherwise.
    pub fn with_stamp(&self, stamp: Stamp) -> Self {
        Self::new(stamp, self.tenant, self.tags.to_vec())
    }

    pub fn tags(&self) -> &[Tag] {
        &self.tags
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Valid,
    SoftPurged,
    Purged,
    /// The node holds no lease, so it may have missed a purge.
    Unknown,
}

pub struct Mirror {
    epoch: u64,
    /// In a fleet, the mirror holds every purge that has returned only until then.
    pub lease: Deadline,
    applied: AtomicU64,
    /// The latest purge of any tag that hashes to a slot. Most checks end here, without a lock.
    slots: Box<[AtomicU64]>,
    marks: RwLock<Marks>,
    /// By each moment, the sequence number beside it had been applied.
    timeline: Mutex<VecDeque<(Moment, u64)>>,
}

impl Mirror {
    pub fn new(epoch: u64) -> Self {
        Self {
            epoch,
            lease: Deadline::default(),
            applied: AtomicU64::new(0),
            slots: std::iter::repeat_with(AtomicU64::default).take(SLOTS).collect(),
            marks: RwLock::default(),
            timeline: Mutex::default(),
        }
    }

    pub fn position(&self) -> Stamp {
        Stamp { epoch: self.epoch, sequence: self.applied.load(SeqCst) }
    }

    /// The position as it was `settle` ago, so that later purges count against a fill.
    pub fn settled_position(&self, settle: Duration, now: Moment) -> Stamp {
        if settle.is_zero() {
            return self.position();
        }
        let timeline = self.timeline.lock();
        let settled = timeline.partition_point(|(moment, _)| *moment + settle <= now);
        Stamp {
            epoch: self.epoch,
            sequence: settled.checked_sub(1).map_or(0, |index| timeline[index].1),
        }
    }

    /// Applies the record numbered `sequence`, or with `None` the next.
    pub fn apply(&self, sequence: Option<u64>, purges: &[Purge], now: Moment) {
        let mut marks = self.marks.write();
        let next = self.applied.load(SeqCst) + 1;
        let sequence = sequence.unwrap_or(next);
        let mut set = |purge: Purge, sequence| {
            marks.set(purge, sequence);
            self.slot(purge.tag).store(sequence, SeqCst);
        };
        if sequence > next {
            // The records between were trimmed, and could have purged anything.
            set(Purge::EVERYTHING, sequence - 1);
        }
        purges.iter().for_each(|purge| set(*purge, sequence));
        self.applied.store(sequence, SeqCst);
        self.extend_timeline(sequence, now);
    }

    pub fn export(&self) -> postcard::Result<Vec<u8>> {
        let marks = self.marks.read();
        postcard::to_stdvec(&(self.applied.load(SeqCst), &*marks))
    }

    /// Jumps to where another mirror of this epoch was, if that is further on.
    pub fn import(&self, exported: &[u8], now: Moment) -> postcard::Result<()> {
        let (sequence, imported): (u64, Marks) = postcard::from_bytes(exported)?;
        let mut marks = self.marks.write();
        if sequence > self.applied.load(SeqCst) {
            *marks = imported;
            self.slots.iter().for_each(|slot| slot.store(sequence, SeqCst));
            self.applied.store(sequence, SeqCst);
            self.extend_timeline(sequence, now);
        }
        Ok(())
    }

    pub fn has_stamped(&self, entry: &Provenance) -> bool {
        entry.epoch == self.epoch
    }

    pub fn judge(&self, entry: &Provenance) -> Verdict {
        if !self.has_stamped(entry) {
            return Verdict::Purged;
        }
        let applied = self.applied.load(SeqCst);
        let clear = entry.clear_through.load(SeqCst);
        if clear >= applied {
            return Verdict::Valid;
        }
        let suspects = entry.tags.iter().filter(|tag| self.slot(**tag).load(SeqCst) > clear);
        let mark = suspects
            .map(|tag| self.marks.read().get(entry.tenant, *tag))
            .fold(Mark::default(), Mark::merge);
        if mark.hard > clear {
            return Verdict::Purged;
        }
        if mark.soft > clear {
            return Verdict::SoftPurged;
        }
        entry.clear_through.fetch_max(applied, SeqCst);
        Verdict::Valid
    }

    fn slot(&self, tag: Tag) -> &AtomicU64 {
        &self.slots[tag.0 as usize % SLOTS]
    }

    fn extend_timeline(&self, sequence: u64, now: Moment) {
        let mut timeline = self.timeline.lock();
        match timeline.back_mut() {
            Some((moment, latest)) if *moment >= now => *latest = sequence,
            _ => timeline.push_back((now + TIMELINE_STEP, sequence)),
        }
        while timeline.get(1).is_some_and(|(moment, _)| *moment + MAX_SETTLE <= now) {
            timeline.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn entry(mirror: &Mirror, tag: u64) -> Provenance {
        Provenance::new(mirror.position(), None, vec![Tag(tag)])
    }

    fn purge(mirror: &Mirror, tag: u64) {
        mirror.apply(None, &[Purge::hard(Tag(tag), None)], Moment::default());
    }

    #[test]
    fn only_a_later_purge_of_its_tag_touches_an_entry() {
        let mirror = Mirror::new(1);
        let (before, neighbour) = (entry(&mirror, 7), entry(&mirror, 7 + SLOTS as u64));
        purge(&mirror, 7);
        assert_eq!(mirror.judge(&before), Verdict::Purged);
        assert_eq!(mirror.judge(&neighbour), Verdict::Valid);
        assert_eq!(mirror.judge(&entry(&mirror, 7)), Verdict::Valid);
    }

    #[test]
    fn a_hard_purge_outranks_a_soft_one() {
        let mirror = Mirror::new(1);
        let entry = entry(&mirror, 7);
        let soft = [Purge { tag: Tag(7), tenant: None, soft: true }];
        mirror.apply(None, &soft, Moment::default());
        assert_eq!(mirror.judge(&entry), Verdict::SoftPurged);
        purge(&mirror, 7);
        mirror.apply(None, &soft, Moment::default());
        assert_eq!(mirror.judge(&entry), Verdict::Purged);
    }

    #[test]
    fn another_epoch_or_a_gap_in_the_log_reads_as_purged() {
        let mirror = Mirror::new(1);
        let entry = entry(&mirror, 7);
        assert_eq!(Mirror::new(2).judge(&entry), Verdict::Purged);
        mirror.apply(Some(5), &[], Moment::default());
        assert_eq!(mirror.judge(&entry), Verdict::Purged);
        let seen_since = Provenance::new(Stamp { epoch: 1, sequence: 4 }, None, vec![Tag(7)]);
        assert_eq!(mirror.judge(&seen_since), Verdict::Valid);
    }

    #[test]
    fn a_fill_soon_after_a_purge_counts_as_before_it() {
        let mirror = Mirror::new(1);
        purge(&mirror, 7);
        let filled_after = |pause, tag| {
            let stamp = mirror.settled_position(SECOND * 2, Moment::default() + pause);
            mirror.judge(&Provenance::new(stamp, None, vec![Tag(tag)]))
        };
        assert_eq!(filled_after(SECOND, 7), Verdict::Purged);
        assert_eq!(filled_after(SECOND, 8), Verdict::Valid);
        assert_eq!(filled_after(SECOND * 3, 7), Verdict::Valid);
    }
}
