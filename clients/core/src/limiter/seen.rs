//! What a process last saw of long windows and of bans, from which it starts in an outage.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::judge::Mode;
use super::recent::Recent;
use crate::{Algorithm, Charge, Figures, Identity, Verdict};

/// So many counts are kept at least, and as many bans. Each table then takes under 9 MiB.
const CAPACITY: usize = 50_000;
/// A shorter window is not worth remembering: it would be over early in most outages.
const SHORTEST_WINDOW_MS: u64 = 3_600_000;
/// Stands for the ban of a whole identity, among those of its rules.
const WHOLE_IDENTITY: u64 = 0;

/// Bans have a table of their own, so that no number of other callers pushes one out.
pub(super) struct Seen {
    seed: u64,
    counts: Recent<SeenCount>,
    bans: Recent<SeenBan>,
}

#[derive(Clone, Copy)]
pub(super) struct SeenCount {
    count: u64,
    pub used: u64,
    pub limit: u64,
    /// Whether `limit` holds whatever a hit asks for.
    pub is_overridden: bool,
    /// When to charge what was in use, so that it lapses when it would have.
    pub since_ms: u64,
    pub until_ms: u64,
}

struct SeenBan {
    count: u64,
    until_ms: u64,
}

impl Seen {
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            counts: Recent::new(CAPACITY),
            bans: Recent::new(CAPACITY),
        }
    }

    /// Takes note of Redis's answer to a call.
    pub fn note(&mut self, verdict: &Verdict, mode: Mode, unix_ms: u64) {
        let (charge, figures) = (&verdict.charge, &verdict.figures);
        self.note_count(charge, figures, unix_ms);
        let tells_of_bans =
            !matches!(mode, Mode::Force | Mode::Refund) && !charge.rule().is_shadow();
        if !tells_of_bans || figures.ban_ms == 0 && self.bans.is_empty() {
            return;
        }
        let (key, own) = (self.key(charge.identity()), charge.count_hash());
        let own_ms = if figures.ban_ms > figures.key_ban_ms {
            figures.ban_ms
        } else {
            0
        };
        self.set_ban(key, own, own_ms, unix_ms);
        self.set_ban(key, WHOLE_IDENTITY, figures.key_ban_ms, unix_ms);
    }

    pub fn note_count(&mut self, charge: &Charge, figures: &Figures, unix_ms: u64) {
        let (rule, window_ms) = (charge.rule(), charge.rule().window_ms());
        // Under a ban or a booking nothing remains, whatever is in use.
        let hides_use = figures.ban_ms > 0 || figures.is_booked;
        if hides_use || !rule.is_quota() && window_ms < SHORTEST_WINDOW_MS {
            return;
        }
        let left_ms = match figures.limit {
            // Nothing may be in use, but the caller is stopped for as long as it must wait.
            0 if !figures.allowed => figures.retry_after_ms,
            _ => figures.reset_after_ms,
        };
        let until_ms = unix_ms.saturating_add(left_ms.unwrap_or(window_ms));
        let (key, count) = (self.key(charge.identity()), charge.count_hash());
        let seen = SeenCount {
            count,
            used: (rule.capacity(figures.limit)).saturating_sub(figures.remaining),
            limit: figures.limit,
            is_overridden: figures.limit != charge.limit(),
            since_ms: match rule.get_algorithm() {
                Some(Algorithm::Log) => until_ms.saturating_sub(window_ms),
                _ => unix_ms,
            },
            until_ms,
        };
        // With nothing left under a lower limit, more may be in use than these figures show.
        let shows_more = |it: &SeenCount| {
            it.count == count && it.used > seen.used && it.until_ms > unix_ms && !it.is_overridden
        };
        let is_full = figures.remaining == 0 && !seen.is_overridden;
        if !(is_full && self.counts.get(key).iter().any(shows_more)) {
            self.counts.put(key, seen, |it| it.count == count);
        }
    }

    /// After this process has banned an identity for so long, or lifted its ban with 0.
    pub fn note_ban(&mut self, identity: &Identity, ms: u64, is_only_longer: bool, unix_ms: u64) {
        let key = self.key(identity);
        let is_replaced = |ban: &SeenBan| !is_only_longer || ban.until_ms < unix_ms + ms;
        let mut bans = self.bans.get(key).iter();
        if bans.all(|ban| ban.count != WHOLE_IDENTITY || is_replaced(ban)) {
            self.set_ban(key, WHOLE_IDENTITY, ms, unix_ms);
        }
    }

    /// After this process has set an override, or removed it.
    pub fn note_override(&mut self, charge: &Charge, limit: Option<u64>, unix_ms: u64) {
        if let Some(mut seen) = self.take_count(charge, unix_ms) {
            (seen.limit, seen.is_overridden) = (limit.unwrap_or(charge.limit()), limit.is_some());
            (self.counts).put(self.key(charge.identity()), seen, |_| false);
        }
    }

    /// Forgets these counts of an identity, or all of it if there is none.
    pub fn forget(&mut self, identity: &Identity, charges: &[Charge]) {
        let key = self.key(identity);
        let is_meant =
            |count| charges.is_empty() || charges.iter().any(|it| it.count_hash() == count);
        self.counts.remove(key, |seen| is_meant(seen.count));
        self.bans.remove(key, |ban| is_meant(ban.count));
    }

    /// What was seen of a count, unless it has lapsed. It is given once.
    pub fn take_count(&mut self, charge: &Charge, unix_ms: u64) -> Option<SeenCount> {
        let (key, count) = (self.key(charge.identity()), charge.count_hash());
        let seen = *self.counts.get(key).iter().find(|it| it.count == count)?;
        self.counts.remove(key, |it| it.count == count);
        (seen.until_ms > unix_ms).then_some(seen)
    }

    /// What is left of a ban that holds an enforced rule.
    pub fn ban_ms(&self, charge: &Charge, unix_ms: u64) -> Option<u64> {
        let counts = [charge.count_hash(), WHOLE_IDENTITY];
        let bans = self.bans.get(self.key(charge.identity())).iter();
        let ends = bans
            .filter(|ban| counts.contains(&ban.count))
            .map(|ban| ban.until_ms);
        (ends.max()?.checked_sub(unix_ms)).filter(|left| *left > 0 && !charge.rule().is_shadow())
    }

    fn set_ban(&mut self, key: u64, count: u64, left_ms: u64, unix_ms: u64) {
        let (until_ms, is_same) = (unix_ms.saturating_add(left_ms), |it: &SeenBan| {
            it.count == count
        });
        match left_ms {
            0 => self.bans.remove(key, is_same),
            _ => self.bans.put(key, SeenBan { count, until_ms }, is_same),
        }
    }

    fn key(&self, identity: &Identity) -> u64 {
        xxh3_64_with_seed(identity.as_str().as_bytes(), self.seed)
    }
}
