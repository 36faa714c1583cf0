//! Each thread's shortcuts to the entries that it has just served, past moka's shared bookkeeping.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use keygate_rules::key::Key;

use super::Entry;
use super::l1::Fence;

const SHORTCUTS: usize = 1 << 14;

/// After so many uses moka is asked again, so that it knows the entry to be in demand.
const USES: u8 = 64;

struct Shortcut {
    key: Key,
    fence: Fence,
    uses_left: u8,
    /// Weak, so that L1's size still bounds memory.
    entry: Weak<Entry>,
}

thread_local! {
    static RECENT: RefCell<Box<[Option<Shortcut>]>> =
        RefCell::new(std::iter::repeat_with(|| None).take(SHORTCUTS).collect());
}

/// `fence` is the key's present one. Any eviction since the shortcut was made voids it.
pub fn get(key: &Key, fence: Fence) -> Option<Arc<Entry>> {
    RECENT.with_borrow_mut(|recent| {
        let shortcut = recent[place(key)].as_mut()?;
        if shortcut.key != *key || shortcut.fence != fence {
            return None;
        }
        shortcut.uses_left = shortcut.uses_left.checked_sub(1)?;
        shortcut.entry.upgrade().inspect(|entry| entry.prefetch())
    })
}

/// `fence` is from before the entry was looked up.
pub fn note(key: &Key, fence: Fence, entry: &Arc<Entry>) {
    let shortcut = Shortcut { key: *key, fence, uses_left: USES, entry: Arc::downgrade(entry) };
    RECENT.with_borrow_mut(|recent| recent[place(key)] = Some(shortcut));
}

fn place(key: &Key) -> usize {
    key.short() as usize % SHORTCUTS
}
