//! Random rules and costs.

use fastrand::Rng;
use rl_core::policy::Rule;

use super::keys::Costs;
use crate::support::{DAY, seconds};

/// What a history holds beside hits in every mode.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mix {
    pub queues: bool,
    /// Overrides, and limits that change from call to call.
    pub changing_limits: bool,
    pub steps_back: bool,
    /// Windows are days or months, and not parts of a second.
    pub calendars: bool,
}

impl Mix {
    /// About the length of a window.
    pub fn scale(self) -> i64 {
        if self.calendars { 5 * DAY } else { 500 }
    }
}

pub fn pick<T: Clone>(random: &mut Rng, items: &[T]) -> T {
    items[random.usize(..items.len())].clone()
}

fn sometimes(random: &mut Rng, one_in: u8, text: impl FnOnce(&mut Rng) -> String) -> String {
    match random.u8(..one_in) {
        0 => text(random),
        _ => String::new(),
    }
}

/// A rule with only the settings that it is known by.
pub fn rule(random: &mut Rng, mix: Mix) -> String {
    let name = pick(random, &["", "", "a=", "b="]);
    let limit = pick(random, &[1, 2, 3, 5, 8, 20, 300]);
    let window = match mix.calendars {
        true => pick(random, &["day", "3d", "week", "2w", "month", "3mo"]),
        false => pick(random, &["7ms", "100ms", "333ms", "second", "2s"]),
    };
    let zones = [
        "Asia/Tokyo",
        "America/New_York",
        "America/Santiago",
        "-03:30",
    ];
    let rate = match random.u8(..if mix.calendars { 9 } else { 5 }) {
        0 => format!("{limit} concurrent"),
        1 => format!("{limit}/{window}"),
        2 => format!("{limit}/{window} slide"),
        3 => format!("{}/{window} bucket", limit + 4),
        4 | 5 => format!("{limit}/{window} quota"),
        _ => format!("{limit}/{window} quota in {}", pick(random, &zones)),
    };
    let scope = sometimes(random, 6, |_| "on GET/a".into());
    let shadow = sometimes(random, 6, |_| "shadow".into());
    format!("{name}{rate} {scope} {shadow}")
}

/// Adds settings that may differ from call to call.
pub fn with_settings(random: &mut Rng, rule: &str, mix: Mix, now: i64) -> String {
    let (scale, mut text) = (mix.scale(), rule.to_owned());
    if rule.contains("concurrent") {
        text += &format!(" lease {}ms", random.i64(1..4 * scale));
    } else {
        text += &sometimes(random, 6, |it| format!(" cost {}", it.u8(..4)));
    }
    if rule.contains("bucket") {
        text += &sometimes(random, 3, |it| format!(" burst {}", it.u8(1..9)));
    }
    if rule.contains("quota") {
        let until = now + random.i64(-9 * scale..3 * scale);
        text += &sometimes(random, 4, |_| format!(" until {}", seconds(until)));
    }
    if mix.changing_limits {
        let least = if rule.contains("bucket") { 3 } else { 0 };
        text += &sometimes(random, 4, |it| format!(" limit {}", it.u8(least..12)));
    }
    if !rule.contains("shadow") {
        text += &sometimes(random, 12, |it| format!(" ban {}ms", it.i64(1..scale)));
    }
    text
}

/// Costs for these rules, and the words that give them.
pub fn costs<'a>(random: &mut Rng, rules: impl Iterator<Item = &'a Rule>) -> (Costs, String) {
    let (mut costs, mut words) = (Costs::default(), String::new());
    let amounts = [0, 0, 1, 1, 2, 2, 3, 4, 7];
    if random.bool() {
        let cost = pick(random, &amounts);
        costs.all = Some(cost);
        words += &format!(" COST {cost}");
    }
    for name in rules.filter(|it| it.is_rate()).flat_map(|it| &it.name) {
        if random.u8(..4) == 0 && !costs.named.contains_key(name) {
            let cost = pick(random, &amounts);
            costs.named.insert(name.clone(), cost);
            words += &format!(" COST {name}={cost}");
        }
    }
    (costs, words)
}
