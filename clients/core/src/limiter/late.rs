//! Hits that a frozen server runs when it thaws, after the outage policy has decided them.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Limiter;
use super::errands::{Errand, Purpose};
use super::recent::Recent;
use crate::{Command, Reply};

/// So many different commands are kept at least.
const CAPACITY: usize = 4096;

/// The hits that may have run, by their commands.
pub(super) struct Lost {
    seed: u64,
    hits: Recent<LostHits>,
}

/// Of the hits that were sent as the same bytes.
#[derive(Clone, Copy, Default)]
struct LostHits {
    take_slots: bool,
    served: u64,
    /// How many did not go ahead: the outage policy refused them, or they were waits, which ask again.
    refused: u64,
}

impl Lost {
    pub fn new(seed: u64) -> Self {
        let hits = Recent::new(CAPACITY);
        Self { seed, hits }
    }

    pub fn note(&mut self, command: &Command, takes_slots: bool, is_refused: bool) {
        if command.wants_late_reply {
            self.change(command, |hits| {
                hits.take_slots = takes_slots;
                hits.served += u64::from(!is_refused);
                hits.refused += u64::from(is_refused);
            });
        }
    }

    /// Gives them as they were before the change.
    fn change(&mut self, command: &Command, change: impl FnOnce(&mut LostHits)) -> LostHits {
        let key = xxh3_64_with_seed(command.resp(), self.seed);
        let before = self.hits.get(key).first().copied().unwrap_or_default();
        let mut after = before;
        change(&mut after);
        match after.served + after.refused > 0 {
            true => self.hits.put(key, after, |_| true),
            false => self.hits.remove(key, |_| true),
        }
        before
    }
}

impl Limiter {
    /// For the reply to a command that [wants it](Command::wants_late_reply), which has come after
    /// its job was told that it is lost. Nobody holds the slots that the hit took, so they are
    /// freed. Its cost is given back too, unless it went ahead.
    pub fn late(&mut self, command: &Command, reply: &Reply) {
        let receipt = reply.packed().and_then(|packed| packed.receipt);
        // Equal hits can't be told apart, so those that Redis charged count as the served ones.
        let hits = self.lost.change(command, |it| {
            match it.served > 0 && (receipt.is_some() || it.refused == 0) {
                true => it.served -= 1,
                false => it.refused = it.refused.saturating_sub(1),
            }
        });
        let Some(receipt) = receipt else { return };
        let mut follow_up = |purpose, mode: &[&[u8]]| {
            self.keep(Errand {
                purpose,
                command: command.with_options(&[mode, &[receipt.as_bytes()]].concat()),
                charges: Vec::new(),
                is_local: false,
                aging: Vec::new(),
            });
        };
        if hits.take_slots {
            follow_up(Purpose::Release, &[b"RELEASE"]);
        }
        if hits.served == 0 && hits.refused > 0 {
            follow_up(Purpose::Undo, &[b"COST", b"0", b"SETTLE"]);
        }
    }
}
