//! The in-process tier.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use keygate_rules::key::Key;
use moka::Expiry;
use moka::sync::SegmentedCache;

use super::Entry;
use crate::clock::Moment;
use crate::shortcuts::Shortcuts;

/// An entry must fit in one segment.
const SMALLEST_SEGMENT: u64 = 64 << 20;
/// Few enough to stay in the processor's cache, as every hit reads one.
const STRIPES: usize = 1 << 11;

thread_local! {
    /// With the fence, so that an eviction voids them.
    static RECENT: Shortcuts<(Key, Fence), Entry> = const { Shortcuts::new() };
}

pub struct L1 {
    entries: SegmentedCache<Key, Arc<Entry>, foldhash::quality::RandomState>,
    segment_bytes: u64,
    /// Counts Redis's pushes by key, so that one that overtakes an insert is not lost.
    evictions: Box<[AtomicU32]>,
}

/// To be taken before the Redis command whose reply is to be inserted.
#[derive(Clone, Copy, PartialEq)]
pub struct Fence(u32);

impl L1 {
    pub fn new(bytes: u64) -> Self {
        let threads = std::thread::available_parallelism().map_or(1, usize::from) as u64;
        let segments = 1 << (bytes / SMALLEST_SEGMENT).clamp(1, threads).ilog2();
        let entries = SegmentedCache::builder(segments)
            .max_capacity(bytes)
            .weigher(|_, entry: &Arc<Entry>| entry.weight().try_into().unwrap_or(u32::MAX))
            .expire_after(AtOwnDeadline)
            .build_with_hasher(Default::default());
        let evictions = std::iter::repeat_with(AtomicU32::default).take(STRIPES).collect();
        Self { entries, segment_bytes: bytes / segments as u64, evictions }
    }

    pub fn get(&self, key: &Key) -> Option<Arc<Entry>> {
        let fenced = (*key, self.fence(key));
        let entry = self.entries.get(key)?;
        RECENT.with(|recent| recent.note(key.short(), fenced, &entry));
        Some(entry)
    }

    /// Quicker than [`L1::get`], but it may miss, or give an entry that a newer one has replaced.
    pub fn recent(&self, key: &Key) -> Option<Arc<Entry>> {
        let fenced = (*key, self.fence(key));
        RECENT.with(|recent| recent.get(key.short(), &fenced)).inspect(|entry| entry.prefetch())
    }

    pub fn fits(&self, entry: &Entry) -> bool {
        entry.weight() as u64 <= self.segment_bytes
    }

    pub fn fence(&self, key: &Key) -> Fence {
        Fence(self.stripe(key).load(SeqCst))
    }

    /// Keeps `entry` unless its key has been evicted since `fence`.
    pub fn insert(&self, key: &Key, entry: Arc<Entry>, fence: Fence) {
        if self.fits(&entry) && self.fence(key) == fence {
            self.entries.insert(*key, entry);
            if self.fence(key) != fence {
                self.remove(key);
            }
        }
    }

    pub fn remove(&self, key: &Key) {
        self.entries.invalidate(key);
        // Voids any shortcut that a thread made to the entry before it was gone.
        self.stripe(key).fetch_add(1, SeqCst);
    }

    /// Removes the entry, and any that is on its way in.
    pub fn evict(&self, key: &Key) {
        self.stripe(key).fetch_add(1, SeqCst);
        self.remove(key);
    }

    pub fn evict_all(&self) {
        let move_fences =
            || self.evictions.iter().for_each(|stripe| _ = stripe.fetch_add(1, SeqCst));
        move_fences();
        self.entries.invalidate_all();
        move_fences();
    }

    /// The number of entries and their bytes.
    pub fn usage(&self) -> (u64, u64) {
        self.entries.run_pending_tasks();
        (self.entries.entry_count(), self.entries.weighted_size())
    }

    fn stripe(&self, key: &Key) -> &AtomicU32 {
        &self.evictions[key.short() as usize % STRIPES]
    }
}

/// Frees the memory. Lookups check the deadline themselves, as moka's clock stops in a suspend.
struct AtOwnDeadline;

impl Expiry<Key, Arc<Entry>> for AtOwnDeadline {
    fn expire_after_create(&self, _: &Key, entry: &Arc<Entry>, _: Instant) -> Option<Duration> {
        Some(entry.dropped.since(Moment::now()))
    }

    fn expire_after_update(
        &self,
        key: &Key,
        entry: &Arc<Entry>,
        now: Instant,
        _: Option<Duration>,
    ) -> Option<Duration> {
        self.expire_after_create(key, entry, now)
    }
}
