//! What is owed to Redis: the debts of an outage, and errands that could not be sent.

use foldhash::fast::FixedState;
use hashlink::LinkedHashMap;
use rl_core::MAX_COUNT;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::errands::{Errand, Purpose};
use super::{Limiter, Now};
use crate::command::costs_word;
use crate::{Charge, Command, Notice, Reply};

const MOST_BYTES: usize = 16 << 20;
/// What an item takes beside its command, and what each of its charges does.
const ITEM_BYTES: usize = 160;
const CHARGE_BYTES: usize = 160;
/// How often the debts whose periods have ended are looked for.
const SWEEP_MS: u64 = 1000;

#[derive(Default)]
pub(super) struct Owed {
    seed: u64,
    /// In the order in which they will be tried.
    items: LinkedHashMap<u64, Item, FixedState>,
    bytes: usize,
    errands_kept: u64,
    next_sweep_ms: u64,
    /// How many items have been taken out to be sent, and may yet come back.
    pub under_way: usize,
    /// How many items have been given up since the log last said so.
    pub dropped: u64,
}

pub(super) enum Item {
    /// The sum for one count and period. Below 0, a settlement has lowered what was paid.
    Debt {
        charge: Charge,
        until_ms: Option<u64>,
        amount: i64,
    },
    Errand(Errand),
}

/// An item on its way to Redis.
pub(super) struct Payment {
    item: Item,
    pub command: Command,
}

impl Owed {
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            ..Self::default()
        }
    }

    pub fn len(&self) -> usize {
        self.items.len()
    }

    /// What is owed on a count.
    pub fn debt(&self, charge: &Charge, until_ms: Option<u64>) -> u64 {
        match self.items.get(&self.key(charge, until_ms)) {
            Some(Item::Debt { amount, .. }) => (*amount).try_into().unwrap_or(0),
            _ => 0,
        }
    }

    /// Moves the next item to the back, and gives its key and a harmless command for its server.
    pub fn next_probe(&mut self, prefix: &str) -> Option<(u64, Command)> {
        let key = *self.items.front()?.0;
        let probe = self
            .items
            .to_back(&key)?
            .command(prefix)
            .with_options(&[b"PEEK"]);
        Some((key, probe.in_background()))
    }

    pub fn drop_all(&mut self) {
        self.dropped += self.items.len() as u64;
        (self.items, self.bytes) = (LinkedHashMap::default(), 0);
    }

    /// Gives false if there is no room.
    fn add(&mut self, mut item: Item) -> bool {
        let key = match &mut item {
            Item::Debt {
                charge,
                until_ms,
                amount,
            } => {
                let key = self.key(charge, *until_ms);
                if let Some(Item::Debt { amount: sum, .. }) = self.remove(key) {
                    *amount = amount.saturating_add(sum);
                }
                // Only a quota can be given a cost back without a receipt.
                if *amount == 0 || *amount < 0 && !charge.rule().is_quota() {
                    return true;
                }
                key
            }
            Item::Errand(_) => {
                self.errands_kept += 1;
                self.errands_kept
            }
        };
        if self.bytes + item.bytes() > MOST_BYTES {
            self.dropped += 1;
            return false;
        }
        self.bytes += item.bytes();
        self.items.insert(key, item);
        true
    }

    fn remove(&mut self, key: u64) -> Option<Item> {
        let item = self.items.remove(&key)?;
        self.bytes -= item.bytes();
        Some(item)
    }

    fn key(&self, charge: &Charge, until_ms: Option<u64>) -> u64 {
        let period = [charge.count_hash(), until_ms.unwrap_or(0)].map(u64::to_le_bytes);
        let seed = xxh3_64_with_seed(period.as_flattened(), self.seed);
        xxh3_64_with_seed(charge.identity().as_str().as_bytes(), seed)
    }
}

impl Item {
    fn has_lapsed(&self, unix_ms: u64) -> bool {
        matches!(self, Self::Debt { until_ms: Some(end), .. } if *end <= unix_ms)
    }

    fn bytes(&self) -> usize {
        match self {
            Self::Debt { .. } => ITEM_BYTES + CHARGE_BYTES,
            Self::Errand(it) => {
                ITEM_BYTES + it.charges.len() * CHARGE_BYTES + it.command.resp().len()
            }
        }
    }

    fn command(&self, prefix: &str) -> Command {
        match self {
            Self::Errand(errand) => errand.command.clone(),
            Self::Debt { charge, amount, .. } => {
                let costs = costs_word([Some(amount.unsigned_abs().min(MAX_COUNT))].into_iter());
                let mode: &[u8] = if *amount > 0 { b"FORCE" } else { b"REFUND" };
                Command::hit(prefix, &[charge], &[b"PACKED", b"COSTS", &costs, mode])
            }
        }
    }
}

impl Limiter {
    /// How many charges, settlements and releases wait to be sent to Redis.
    pub fn owed(&self) -> usize {
        self.owed.len()
    }

    /// Gives false if there is no room for it.
    pub(super) fn add_debt(&mut self, charge: &Charge, until_ms: Option<u64>, amount: i64) -> bool {
        amount == 0
            || self.add_owed(Item::Debt {
                charge: charge.clone(),
                until_ms,
                amount,
            })
    }

    /// Gives false if there is no room for it.
    pub(super) fn keep(&mut self, errand: Errand) -> bool {
        !self.is_in_memory && self.add_owed(Item::Errand(errand))
    }

    fn add_owed(&mut self, item: Item) -> bool {
        let is_added = self.owed.add(item);
        if !is_added && self.owed.dropped == 1 {
            self.notify(Notice::error(format!(
                "What is owed to Redis has filled its {} MiB. Further charges, settlements and \
                 releases are dropped until Redis is back",
                MOST_BYTES >> 20
            )));
        }
        is_added
    }

    /// Keeps the debts of short periods from taking all the room in a long outage.
    pub(super) fn drop_lapsed_debts(&mut self, now: Now) {
        let owed = &mut self.owed;
        if now.steady_ms >= owed.next_sweep_ms {
            owed.next_sweep_ms = now.steady_ms + SWEEP_MS;
            owed.items.retain(|_, item| {
                let has_lapsed = item.has_lapsed(now.unix_ms);
                owed.bytes -= if has_lapsed { item.bytes() } else { 0 };
                !has_lapsed
            });
        }
    }

    /// Takes an item to be sent. `None` if it has gone, or if its period has ended.
    pub(super) fn begin_payment(&mut self, key: u64, now: Now) -> Option<Payment> {
        let item = self.owed.remove(key)?;
        if item.has_lapsed(self.server_ms(now).max(now.unix_ms)) {
            return None;
        }
        let command = item.command(&self.prefix).in_background();
        self.owed.under_way += 1;
        Some(Payment { item, command })
    }

    /// Gives whether the payment went through. One that may have run is never sent again.
    pub(super) fn end_payment(&mut self, payment: Payment, reply: &Reply, now: Now) -> bool {
        let Payment { item, command } = payment;
        self.owed.under_way = self.owed.under_way.saturating_sub(1);
        if reply.failure().is_some() {
            match &item {
                Item::Errand(errand) if errand.can_be_sent_again(reply) => _ = self.add_owed(item),
                Item::Debt { .. } if reply.can_be_retried() => _ = self.add_owed(item),
                _ => self.owed.dropped += 1,
            }
            return false;
        }
        let errand = match item {
            Item::Errand(errand) => errand,
            Item::Debt { charge, .. } => Errand {
                purpose: Purpose::Settle,
                command,
                charges: vec![charge],
                is_local: false,
                aging: Vec::new(),
            },
        };
        self.note_errand(&errand, reply, now);
        true
    }

    pub(super) fn tell_of_dropped(&mut self) {
        let dropped = std::mem::take(&mut self.owed.dropped);
        if dropped > 0 {
            self.notify(Notice::error(format!(
                "{dropped} of the charges, settlements and releases that were owed to Redis were \
                 dropped, or may not have reached it"
            )));
        }
    }
}
