//! Answering a call that is denied again and again, without sending it.

use foldhash::fast::FixedState;
use hashlink::LinkedHashMap;
use rl_core::MAX_REFUSED;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Now;
use super::judge::Mode;
use super::recent::Recent;
use crate::{Charge, Command, Decision, Identity, Verdict};

/// Three denials within this time make a flood, and an answer is remembered for no longer.
const SECOND_MS: u64 = 1000;
/// So long before an answer grows too old, one call goes ahead to renew it. Otherwise every call
/// in flight would be sent when it does.
const RENEWAL_MS: u64 = 100;
/// The latest denials of so many calls are kept at least.
const DENIED_CALLS: usize = 20_000;
/// The most verdicts in all remembered answers, which then take about 6 MiB.
const MOST_VERDICTS: usize = 20_000;
const CHANGE_CELLS: usize = 4096;

pub(super) struct Floods {
    seed: u64,
    /// When each call was denied last, and before that.
    denials: Recent<[Option<u64>; 2]>,
    /// By the hash of the call, in the order in which they came from Redis.
    answers: LinkedHashMap<u64, Answer, FixedState>,
    verdicts: usize,
    /// How often this process has made room for anyone.
    changes: u64,
    /// The value of `changes` at the last change of each identity and count. They share cells,
    /// which can only cost a command.
    changed_at: Vec<u64>,
}

struct Answer {
    verdicts: Vec<Verdict>,
    /// The verdict that refused it.
    denier: usize,
    /// The cells of its identities, and of the counts that refused it.
    cells: Vec<usize>,
    /// The value of `Floods::changes` when the call was sent.
    changes: u64,
    received_ms: u64,
    until_ms: u64,
    is_being_renewed: bool,
    /// How often it has been given since Redis was last told.
    refused: u64,
}

/// A call that has to be sent, and may be denied.
pub(super) struct Watch {
    /// Not worked out until there is a flood or a denial.
    hash: Option<u64>,
    mode: Mode,
    changes: u64,
    sent_ms: u64,
}

impl Answer {
    fn begin_renewal(&mut self, now: Now) -> bool {
        let too_old_ms = self.received_ms + SECOND_MS;
        let is_due = self.until_ms == too_old_ms && now.steady_ms + RENEWAL_MS >= too_old_ms;
        is_due && !std::mem::replace(&mut self.is_being_renewed, true)
    }
}

impl Floods {
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            denials: Recent::new(DENIED_CALLS),
            answers: LinkedHashMap::default(),
            verdicts: 0,
            changes: 0,
            changed_at: vec![0; CHANGE_CELLS],
        }
    }

    /// Either fills in the decision from memory, or gives what [`Self::note`] needs.
    pub fn ask(&mut self, decision: &mut Decision, mode: Mode, now: Now) -> Option<Watch> {
        let hash = (!self.answers.is_empty()).then(|| self.hash(decision, mode));
        if let Some(answer) = hash.and_then(|hash| self.answers.get_mut(&hash))
            && (answer.received_ms..answer.until_ms).contains(&now.steady_ms)
            && (answer.cells.iter()).all(|cell| self.changed_at[*cell] <= answer.changes)
            && !answer.begin_renewal(now)
        {
            let elapsed_ms = now.steady_ms - answer.received_ms;
            let pairs = decision.verdicts.iter_mut().zip(&answer.verdicts);
            for (verdict, remembered) in pairs.filter(|(it, _)| !it.is_repeat) {
                verdict.origin = remembered.origin;
                verdict.figures = remembered.figures.after(elapsed_ms);
            }
            answer.refused = MAX_REFUSED.min(answer.refused + 1);
            decision.is_remembered = true;
            return None;
        }
        Some(Watch {
            hash,
            mode,
            changes: self.changes,
            sent_ms: now.steady_ms,
        })
    }

    /// Takes note of a call that was sent and denied.
    pub fn note(&mut self, watch: Watch, decision: &Decision, now: Now) {
        let refusing = || decision.verdicts.iter().filter(|it| it.refuses());
        // A slot may be freed at any moment, so that a denial for want of one tells nothing.
        let is_lasting = |it: &Verdict| !it.rule().is_concurrent() || it.figures.ban_ms > 0;
        let waits = refusing().map(|it| it.figures.retry_after_ms.unwrap_or(u64::MAX));
        let (Some(wait_ms), Some(denier)) = (waits.min(), decision.tightest_index()) else {
            return;
        };
        if decision.verdicts.iter().any(Verdict::degraded) || !refusing().all(is_lasting) {
            return;
        }
        let hash = watch
            .hash
            .unwrap_or_else(|| self.hash(decision, watch.mode));
        let is_recent = |ms: u64| now.steady_ms <= ms + SECOND_MS;
        let [last, before] = self.denials.get(hash).first().copied().unwrap_or_default();
        self.denials
            .put(hash, [Some(now.steady_ms), last], |_| true);
        let earlier = self.answers.get(&hash);
        if !before.is_some_and(is_recent) && !earlier.is_some_and(|it| is_recent(it.until_ms)) {
            return;
        }
        // The wait began after the call was sent, by a clock whose milliseconds are not ours.
        let wait_end_ms = watch.sent_ms.saturating_add(wait_ms).saturating_sub(1);
        let identities = (decision.verdicts.iter()).map(|it| self.cell(it.charge.identity(), 0));
        let counts = refusing().map(|it| self.cell(it.charge.identity(), it.charge.count_hash()));
        let answer = Answer {
            cells: identities.chain(counts).collect(),
            verdicts: decision.verdicts.clone(),
            denier,
            changes: watch.changes,
            received_ms: now.steady_ms,
            until_ms: wait_end_ms.min(now.steady_ms + SECOND_MS),
            is_being_renewed: false,
            refused: earlier.map_or(0, |it| it.refused),
        };
        self.verdicts += answer.verdicts.len();
        self.verdicts -= self
            .answers
            .insert(hash, answer)
            .map_or(0, |it| it.verdicts.len());
        while self.verdicts > MOST_VERDICTS {
            self.remove_oldest();
        }
    }

    /// Takes note of a call that was sent and allowed.
    pub fn note_room(&mut self, watch: &Watch, now: Now) {
        if let Some(answer) = watch.hash.and_then(|hash| self.answers.get_mut(&hash)) {
            answer.until_ms = answer.until_ms.min(now.steady_ms);
        }
    }

    /// The denials to report with the command for these verdicts.
    pub fn take_refused(&mut self, watch: &Watch, members: &[usize]) -> u64 {
        let answer = watch.hash.and_then(|hash| self.answers.get_mut(&hash));
        let answer = answer.filter(|answer| members.contains(&answer.denier));
        answer.map_or(0, |answer| std::mem::take(&mut answer.refused))
    }

    pub fn put_back_refused(&mut self, watch: &Watch, refused: u64) {
        if let Some(answer) = watch.hash.and_then(|hash| self.answers.get_mut(&hash)) {
            answer.refused = MAX_REFUSED.min(answer.refused + refused);
        }
    }

    /// Stops using the answers that concern an identity, those on their way included.
    pub fn forget(&mut self, identity: &Identity) {
        self.change(self.cell(identity, 0));
    }

    /// The same for only the answers in which this count refused.
    pub fn forget_count(&mut self, charge: &Charge) {
        self.change(self.cell(charge.identity(), charge.count_hash()));
    }

    /// When the oldest flood will count as over, if there is any.
    pub fn next_end_ms(&self) -> Option<u64> {
        Some(self.answers.front()?.1.received_ms + 2 * SECOND_MS)
    }

    /// Forgets the oldest flood, and gives the command that reports its last denials.
    pub fn end_oldest(&mut self, prefix: &str) -> Option<Command> {
        let answer = self.remove_oldest().filter(|answer| answer.refused > 0)?;
        let charge = &answer.verdicts[answer.denier].charge;
        let refused = answer.refused.to_string();
        let options = [b"PEEK", &b"REFUSED"[..], refused.as_bytes()];
        Some(Command::hit(prefix, &[charge], &options).in_background())
    }

    fn change(&mut self, cell: usize) {
        self.changes += 1;
        self.changed_at[cell] = self.changes;
    }

    /// `count` is 0 for the whole identity.
    fn cell(&self, identity: &Identity, count: u64) -> usize {
        xxh3_64_with_seed(identity.as_str().as_bytes(), self.seed ^ count) as usize % CHANGE_CELLS
    }

    fn remove_oldest(&mut self) -> Option<Answer> {
        let (_, answer) = self.answers.pop_front()?;
        self.verdicts -= answer.verdicts.len();
        Some(answer)
    }

    /// Equal for calls with the same keys, rules and costs.
    fn hash(&self, decision: &Decision, mode: Mode) -> u64 {
        let fold = |hash: u64, verdict: &Verdict| {
            let asked = verdict.paid << 1 | u64::from(verdict.is_repeat);
            Charge::fold(
                &verdict.charge,
                xxh3_64_with_seed(&asked.to_le_bytes(), hash),
            )
        };
        let seed = self.seed ^ u64::from(mode == Mode::Bans);
        decision.verdicts.iter().fold(seed, fold)
    }
}
