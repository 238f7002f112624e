//! The life of a policy's key: every command with any valid arguments, and damage in between.

use arbitrary::Arbitrary;
use rl_core::memory::Reply;
use rl_core::policy::Rule;
use rl_core::{MAX_COUNT, MAX_DURATION};

use crate::number::{LATEST_TIME, Number, seconds};
use crate::store::{Store, decision};

pub const KEY: &str = "k";

const RATES: [&str; 8] = [
    "1000/second",
    "b=9007199254740991/366d",
    "5/10ms slide",
    "d=7/second bucket",
    "9/month quota in Asia/Tokyo",
    "40 concurrent",
    "3/minute bucket shadow",
    "h=20/7ms quota",
];

#[derive(Arbitrary, Debug)]
pub enum Step {
    Hit,
    /// One a millisecond.
    Hits(u8),
    Peek,
    Force,
    Refund,
    Queue(Number),
    /// These three take the index of an earlier hit.
    Settle(u8),
    Renew(u8),
    Release(u8),
    /// The rules of the following calls, as bits.
    Choose(u8),
    /// These five take the index of a rule.
    Limit(u8, Number),
    Setting(u8, Number),
    Scope(u8, u8),
    Override(u8, Number, Number),
    OverrideForever(u8, Number),
    Cost(Number),
    Ban(Number),
    Reset(bool),
    Time(Number),
    Wait(Number),
    Overwrite(u16, u8),
}

#[derive(Default)]
pub struct Caller {
    pub store: Store,
    /// The rules that calls leave out, as bits.
    left_out: u8,
    /// Each rule's limit, scope and one other setting.
    settings: [[String; 3]; RATES.len()],
    cost: Option<u64>,
    now: u64,
    /// Policies and their receipts.
    pub hits: Vec<(String, String)>,
    is_damaged: bool,
}

impl Caller {
    pub fn take(&mut self, step: &Step) {
        let rule = |index: u8| usize::from(index) % RATES.len();
        let term = |number: Number| seconds(number.up_to(MAX_DURATION));
        let (now, policy) = (seconds(self.now), self.policy());
        match *step {
            Step::Hit => self.hit(&policy, &[]),
            Step::Hits(hits) => {
                let cost = self.cost.unwrap_or(1).to_string();
                for _ in 0..hits {
                    self.now = LATEST_TIME.min(self.now + 1);
                    let now = seconds(self.now);
                    (self.store).unchecked(&["RL.HIT", KEY, &policy, "COST", &cost, "NOW", &now]);
                }
            }
            Step::Peek => self.hit(&policy, &["PEEK"]),
            Step::Force => self.hit(&policy, &["FORCE"]),
            Step::Refund => self.hit(&policy, &["REFUND"]),
            Step::Queue(patience) => self.hit(&policy, &["WAIT", &term(patience)]),
            Step::Settle(hit) => self.follow_up("SETTLE", hit),
            Step::Renew(hit) => self.follow_up("RENEW", hit),
            Step::Release(hit) => self.follow_up("RELEASE", hit),
            Step::Choose(rules) => self.left_out = !rules.max(1),
            Step::Limit(index, limit) => {
                self.settings[rule(index)][0] = format!("limit {}", limit.up_to(MAX_COUNT));
            }
            Step::Scope(index, len) => {
                self.settings[rule(index)][1] = format!("on /{}", "s".repeat(len.into()));
            }
            Step::Setting(index, number) => {
                self.settings[rule(index)][2] = match rule(index) {
                    3 | 6 => format!("burst {}", number.up_to(MAX_COUNT)),
                    4 | 7 => format!("until {}", seconds(number.up_to(LATEST_TIME))),
                    5 => format!("lease {}s", term(number)),
                    2 => format!("ban 1ms to {}s", term(number)),
                    _ => format!("ban {}s", term(number)),
                };
            }
            Step::Override(index, limit, time) => {
                let (rule, limit) = (self.rule(rule(index)), limit.up_to(MAX_COUNT).to_string());
                self.call(&["RL.OVERRIDE", KEY, &rule, &limit, &term(time), "NOW", &now]);
            }
            Step::OverrideForever(index, limit) => {
                let (rule, limit) = (self.rule(rule(index)), limit.up_to(MAX_COUNT).to_string());
                self.call(&["RL.OVERRIDE", KEY, &rule, &limit, "FOREVER", "NOW", &now]);
            }
            Step::Cost(cost) => self.cost = Some(cost.up_to(MAX_COUNT)),
            Step::Ban(time) => drop(self.call(&["RL.BAN", KEY, &term(time), "NOW", &now])),
            Step::Reset(all) => {
                drop(self.call(&["RL.RESET", KEY, &policy][..3 - usize::from(all)]))
            }
            Step::Time(time) => self.now = time.up_to(LATEST_TIME),
            Step::Wait(wait) => self.now = LATEST_TIME.min(self.now + wait.up_to(MAX_DURATION)),
            Step::Overwrite(offset, byte) => {
                self.is_damaged = true;
                self.store.overwrite(KEY, offset, byte);
            }
        }
    }

    fn rule(&self, index: usize) -> String {
        format!("{} {}", RATES[index], self.settings[index].join(" "))
    }

    fn policy(&self) -> String {
        let chosen = (0..RATES.len()).filter(|index| self.left_out >> index & 1 == 0);
        chosen.map(|it| self.rule(it)).collect::<Vec<_>>().join(";")
    }

    fn follow_up(&mut self, mode: &str, hit: u8) {
        if let Some(index) = usize::from(hit).checked_rem(self.hits.len()) {
            let (policy, receipt) = self.hits[index].clone();
            self.hit(&policy, &[mode, &receipt]);
        }
    }

    pub fn hit(&mut self, policy: &str, mode: &[&str]) {
        let (cost, now) = (self.cost.unwrap_or(1).to_string(), seconds(self.now));
        let start = ["RL.HIT", KEY, policy, "EACH", "COST", &cost, "NOW", &now];
        let Some((Reply::Array(items), has_changed)) = self.call(&[&start, mode].concat()) else {
            return;
        };
        let [Reply::Bytes(receipt), rows @ ..] = &items[..] else {
            panic!("no receipt: {items:?}");
        };
        let rows: Vec<_> = rows.iter().map(decision).collect();
        let is_allowed = (policy.split(';').zip(&rows))
            .all(|(rule, row)| row[0] == 1 || rule.contains("shadow"));
        match mode {
            ["PEEK"] => assert!(!has_changed),
            [] | ["WAIT", _] => {
                assert_eq!(is_allowed, receipt != b"-");
                assert!(is_allowed || !has_changed || policy.contains("ban"));
            }
            _ => {}
        }
        if mode.is_empty() {
            assert!(rows.iter().all(|row| (row[0] == 1) == (row[2] == 0)));
        }
        if receipt != b"-" {
            let receipt = String::from_utf8(receipt.clone()).unwrap();
            self.hits.push((policy.into(), receipt));
        }
    }

    /// Returns the reply, and whether the value has changed.
    fn call(&mut self, words: &[&str]) -> Option<(Reply, bool)> {
        let (result, has_changed) = self.store.call_and_compare(words);
        let usage = (self.store).call(&["RL.USAGE", KEY, "NOW", &seconds(self.now)]);
        if !self.is_damaged {
            assert!(!result.as_ref().is_err_and(|it| it.code() == "WRONGTYPE"));
            check_rules(&usage.expect("what a command wrote must be readable"));
        }
        Some((result.ok()?, has_changed))
    }
}

/// The other commands must accept each rule that `RL.USAGE` lists.
fn check_rules(usage: &Reply) {
    match usage {
        Reply::Array(items) => items.iter().for_each(check_rules),
        Reply::Bytes(text) => drop(str::from_utf8(text).unwrap().parse::<Rule>().unwrap()),
        Reply::Ok | Reply::Integer(_) => {}
    }
}
