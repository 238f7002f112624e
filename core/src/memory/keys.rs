//! The memory store's keys, and which of them it forgets first.

use hashlink::LinkedHashMap;

/// What a key takes beside its name and its value.
const KEY_OVERHEAD: usize = 128;

pub struct Key {
    pub value: Vec<u8>,
    /// The last millisecond in which the key exists.
    pub expiry: u64,
    /// When the last of its bans and overrides ends.
    pub marks_end: u64,
}

/// How much is lost if a key is forgotten.
#[derive(Clone, Copy, PartialEq)]
pub enum Rank {
    Ordinary,
    Denied,
    /// A ban or an override is in force.
    Marked,
}

pub struct Keys {
    max_bytes: usize,
    by_rank: [Queue; 3],
}

#[derive(Default)]
struct Queue {
    by_last_use: LinkedHashMap<Vec<u8>, Key>,
    bytes: usize,
}

impl Key {
    pub fn new(value: Vec<u8>, expiry: u64) -> Self {
        Self {
            value,
            expiry,
            marks_end: 0,
        }
    }

    fn size(&self, name: &[u8]) -> usize {
        KEY_OVERHEAD + name.len() + self.value.capacity()
    }
}

impl Keys {
    pub fn new(max_bytes: usize) -> Self {
        let by_rank = Default::default();
        Self { max_bytes, by_rank }
    }

    pub fn len(&self) -> usize {
        self.by_rank.iter().map(|it| it.by_last_use.len()).sum()
    }

    pub fn bytes(&self) -> usize {
        self.by_rank.iter().map(|it| it.bytes).sum()
    }

    pub fn get(&self, name: &[u8]) -> Option<&Key> {
        self.by_rank.iter().find_map(|it| it.by_last_use.get(name))
    }

    pub fn take(&mut self, name: &[u8]) -> Option<(Vec<u8>, Key, Rank)> {
        let ranks = [Rank::Ordinary, Rank::Denied, Rank::Marked];
        (self.by_rank.iter_mut().zip(ranks)).find_map(|(queue, rank)| {
            let (name, key) = queue.by_last_use.remove_entry(name)?;
            queue.bytes -= key.size(&name);
            Some((name, key, rank))
        })
    }

    /// For a name that is not among the keys.
    pub fn put(&mut self, name: Vec<u8>, key: Key, rank: Rank) {
        self.by_rank[rank as usize].push(name, key);
    }

    pub fn drop_expired(&mut self, now: u64) {
        for Queue { by_last_use, bytes } in &mut self.by_rank {
            by_last_use.retain(|name, key| {
                *bytes -= if key.expiry < now { key.size(name) } else { 0 };
                key.expiry >= now
            });
        }
    }

    pub fn evict(&mut self, now: u64) {
        let [ordinary, denied, marked] = &mut self.by_rank;
        // A long ban at the front must not hide those behind it that have ended, so they take turns.
        for _ in 0..2 {
            let is_large = marked.bytes > self.max_bytes / 4;
            if let Some((name, key)) = marked.pop_if(|key| is_large && key.marks_end > now) {
                marked.push(name, key);
            }
        }
        // The last quarter is kept for counting, however many callers are banned.
        while let Some((name, key)) = {
            let is_too_large = marked.bytes > self.max_bytes / 4 * 3;
            marked.pop_if(|key| is_too_large || key.marks_end <= now)
        } {
            denied.push(name, key);
        }
        for queue in [&mut *ordinary, &mut *denied] {
            while queue.pop_if(|key| key.expiry < now).is_some() {}
        }
        while ordinary.bytes + denied.bytes + marked.bytes > self.max_bytes {
            match denied.bytes > ordinary.bytes {
                true => denied.pop_if(|_| true),
                false => ordinary.pop_if(|_| true),
            };
        }
    }
}

impl Queue {
    fn push(&mut self, name: Vec<u8>, key: Key) {
        self.bytes += key.size(&name);
        self.by_last_use.insert(name, key);
    }

    /// Takes the key that was used longest ago, if `test` holds of it.
    fn pop_if(&mut self, test: impl Fn(&Key) -> bool) -> Option<(Vec<u8>, Key)> {
        self.by_last_use.front().filter(|(_, key)| test(key))?;
        let (name, key) = self.by_last_use.pop_front()?;
        self.bytes -= key.size(&name);
        Some((name, key))
    }
}
