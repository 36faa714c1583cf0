//! One thread's way to the values that it has just used, past a shared cache's locks and pointers.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

const SHORTCUTS: usize = 1 << 14;

/// After so many uses the cache is asked again, so that it knows the value to be in demand.
const USES: u8 = 64;

pub struct Shortcuts<K, V>(RefCell<Vec<Option<Shortcut<K, V>>>>);

struct Shortcut<K, V> {
    key: K,
    uses_left: u8,
    /// Weak, so that the cache's size still bounds memory.
    value: Weak<V>,
}

impl<K: PartialEq, V> Shortcuts<K, V> {
    pub const fn new() -> Self {
        Self(RefCell::new(Vec::new()))
    }

    /// `hash` is any evenly spread part of the key.
    pub fn get(&self, hash: u64, key: &K) -> Option<Arc<V>> {
        let mut all = self.0.borrow_mut();
        let shortcut = all.get_mut(hash as usize % SHORTCUTS)?.as_mut()?;
        if shortcut.key != *key {
            return None;
        }
        shortcut.uses_left = shortcut.uses_left.checked_sub(1)?;
        shortcut.value.upgrade()
    }

    pub fn note(&self, hash: u64, key: K, value: &Arc<V>) {
        let mut all = self.0.borrow_mut();
        all.resize_with(SHORTCUTS, || None);
        all[hash as usize % SHORTCUTS] =
            Some(Shortcut { key, uses_left: USES, value: Arc::downgrade(value) });
    }
}
