//! The most denied keys of this minute and the last, in fixed memory.
//!
//! Each minute has a Misra-Gries summary: when all its places are taken, every listed key loses the
//! median count, which frees at least half of them. A count is therefore never too high, and too
//! low by at most two in `PLACES` of all denials. A denial takes constant time, amortised.

use std::cmp::Reverse;
use std::hash::BuildHasher;

use arrayvec::ArrayVec;
use foldhash::fast::RandomState;
use foldhash::{HashMap, HashMapExt};

const PLACES: usize = 1024;
const NAME_BYTES: usize = 256;
const MINUTE: u64 = 60_000;

struct Place {
    /// Of the whole key, so that long keys with the same start stay apart.
    hash: u64,
    denials: u64,
    name: ArrayVec<u8, NAME_BYTES>,
}

struct Summary {
    places: Vec<Place>,
    by_hash: HashMap<u64, usize>,
}

impl Summary {
    fn new() -> Self {
        Self {
            places: Vec::with_capacity(PLACES),
            by_hash: HashMap::with_capacity(PLACES),
        }
    }

    fn clear(&mut self) {
        self.places.clear();
        self.by_hash.clear();
    }

    fn denials(&self, hash: u64) -> Option<u64> {
        Some(self.places[*self.by_hash.get(&hash)?].denials)
    }

    fn record(&mut self, hash: u64, key: &[u8], denials: u64) {
        if let Some(&index) = self.by_hash.get(&hash) {
            self.places[index].denials += denials;
            return;
        }
        if self.places.len() == PLACES {
            self.make_room();
        }
        self.by_hash.insert(hash, self.places.len());
        let name = ArrayVec::try_from(&key[..key.len().min(NAME_BYTES)]).unwrap_or_default();
        self.places.push(Place {
            hash,
            denials,
            name,
        });
    }

    #[cold]
    fn make_room(&mut self) {
        let mut counts: [u64; PLACES] = std::array::from_fn(|index| self.places[index].denials);
        let median = *counts.select_nth_unstable(PLACES / 2).1;
        self.places.retain_mut(|place| {
            place.denials = place.denials.saturating_sub(median);
            place.denials > 0
        });
        self.by_hash.clear();
        for (index, place) in self.places.iter().enumerate() {
            self.by_hash.insert(place.hash, index);
        }
    }
}

pub struct TopKeys {
    hasher: RandomState,
    minute: u64,
    current: Summary,
    previous: Summary,
}

impl TopKeys {
    pub fn new() -> Self {
        Self {
            hasher: RandomState::default(),
            minute: 0,
            current: Summary::new(),
            previous: Summary::new(),
        }
    }

    pub fn record(&mut self, key: &[u8], denials: u64, now: u64) {
        self.advance(now);
        self.current.record(self.hasher.hash_one(key), key, denials);
    }

    /// Keys and their denials, highest first.
    pub fn ranking(&mut self, now: u64) -> Vec<(&[u8], u64)> {
        self.advance(now);
        let (current, previous) = (&self.current, &self.previous);
        let recent = current.places.iter().map(|place| {
            let earlier = previous.denials(place.hash).unwrap_or(0);
            (&place.name[..], place.denials + earlier)
        });
        let earlier_only = (previous.places.iter())
            .filter(|place| current.denials(place.hash).is_none())
            .map(|place| (&place.name[..], place.denials));
        let mut ranking: Vec<_> = recent.chain(earlier_only).collect();
        ranking.sort_by_key(|&(_, denials)| Reverse(denials));
        ranking
    }

    fn advance(&mut self, now: u64) {
        let minute = now / MINUTE;
        // A clock that steps back a little loses nothing.
        if minute == self.minute || minute + 1 == self.minute {
            return;
        }
        std::mem::swap(&mut self.current, &mut self.previous);
        self.current.clear();
        if minute != self.minute + 1 {
            self.previous.clear();
        }
        self.minute = minute;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_denial_is_listed_for_one_to_two_minutes() {
        let mut top = TopKeys::new();
        top.record(b"old", 1, 10 * MINUTE);
        top.record(b"both", 1, 11 * MINUTE - 1);
        top.record(b"both", 1, 11 * MINUTE);
        let (both, old) = (&b"both"[..], &b"old"[..]);
        assert_eq!(top.ranking(12 * MINUTE - 1), [(both, 2), (old, 1)]);
        assert_eq!(top.ranking(12 * MINUTE), [(both, 1)]);
        assert_eq!(top.ranking(12 * MINUTE - 1), [(both, 1)]);
        assert_eq!(top.ranking(14 * MINUTE), []);
    }

    #[test]
    fn keys_with_one_percent_lead_after_a_flood_and_memory_is_fixed() {
        let mut top = TopKeys::new();
        let footprint = |summary: &Summary| {
            summary.places.capacity() * size_of::<Place>() + summary.by_hash.capacity() * 24
        };
        let at_start = footprint(&top.current);
        let heavy = (0..5_000).map(|n| format!("heavy{}", n % 5));
        for key in heavy.chain((0..95_000).map(|n| format!("light{n}"))) {
            top.record(key.as_bytes(), 1, MINUTE);
        }
        for (key, denials) in &top.ranking(MINUTE)[..5] {
            assert!(key.starts_with(b"heavy"));
            assert!((900..=1000).contains(denials));
        }
        assert_eq!(footprint(&top.current), at_start);
        assert!(2 * at_start < 1 << 20);
    }
}
