//! A map that forgets what was written longest ago, and so stays within a size.

use std::collections::HashMap;
use std::mem;

use foldhash::fast::FixedState;
use smallvec::SmallVec;

/// The most items of one key.
const LONGEST_LIST: usize = 64;

type List<T> = SmallVec<[T; 1]>;

/// Holds a short list for each key, which is a seeded hash. It keeps at least the last `capacity`
/// items that were written, and at most twice as many.
pub(super) struct Recent<T> {
    young: HashMap<u64, List<T>, FixedState>,
    old: HashMap<u64, List<T>, FixedState>,
    /// How many items `young` has been given.
    given: usize,
    capacity: usize,
}

impl<T> Recent<T> {
    pub fn new(capacity: usize) -> Self {
        Self {
            young: HashMap::default(),
            old: HashMap::default(),
            given: 0,
            capacity,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.young.is_empty() && self.old.is_empty()
    }

    pub fn get(&self, key: u64) -> &[T] {
        let list = self.young.get(&key).or_else(|| self.old.get(&key));
        list.map_or(&[], |list| list)
    }

    /// Writes an item in place of the one that `is_same` finds.
    pub fn put(&mut self, key: u64, item: T, is_same: impl Fn(&T) -> bool) {
        if self.given >= self.capacity {
            mem::swap(&mut self.young, &mut self.old);
            self.young.clear();
            self.given = 0;
        }
        // All at once, since a table that grows holds up every caller while it is copied.
        if self.young.capacity() == 0 {
            self.young.reserve(self.capacity);
        }
        let list = self.young.entry(key).or_insert_with(|| {
            let list = self.old.remove(&key).unwrap_or_default();
            self.given += list.len();
            list
        });
        match list.iter_mut().find(|it| is_same(it)) {
            Some(same) => *same = item,
            None => {
                if list.len() == LONGEST_LIST {
                    list.remove(0);
                }
                list.push(item);
                self.given += 1;
            }
        }
    }

    /// Removes the items that `is_meant` finds.
    pub fn remove(&mut self, key: u64, is_meant: impl Fn(&T) -> bool) {
        for map in [&mut self.young, &mut self.old] {
            if let Some(list) = map.get_mut(&key) {
                list.retain(|item| !is_meant(item));
                if list.is_empty() {
                    map.remove(&key);
                }
            }
        }
    }
}
