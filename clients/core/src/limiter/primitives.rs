//! Hits that go by `RL.FIXED` and `RL.SLIDE`, for applications that keep the keys they had before
//! they used policies. In memory they are ordinary hits.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::command::key_parts;
use crate::decision::Receipt;
use crate::setting::seconds_text;
use crate::{Algorithm, Command, Decision, Figures, Identity, Origin, Reply, Rule, Verdict};

/// The command that counts a charge in Redis. A hit by the last two can be refunded, but not
/// settled.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Via {
    /// `RL.HIT`, on the identity's key.
    #[default]
    Hit,
    /// `RL.FIXED`, on a key for each window and name. It has one count whatever the limit.
    Log,
    /// `RL.SLIDE`, on the keys `<stem>:<index of the window>`.
    Slide { stem: Arc<str> },
}

impl Via {
    /// [`Via::Log`] if that can do all that the rule asks for.
    pub fn log_if_plain(rule: &Rule) -> Self {
        let is_plain = !rule.bans() && !rule.is_shadow() && rule.get_scope().is_none();
        match rule.get_algorithm() {
            Some(Algorithm::Log) if is_plain => Self::Log,
            _ => Self::Hit,
        }
    }

    /// On a cluster, braces put both of an address's counters in one slot.
    pub fn slide(prefix: &str, address: &Identity, is_cluster: bool) -> Self {
        let stem = match is_cluster {
            true => format!("{prefix}{{{}}}", address.value()),
            false => format!("{prefix}{}", address.value()),
        };
        Self::Slide { stem: stem.into() }
    }
}

/// The members have the same [`Via`]. With `age_ms`, it gives their hit back.
pub(super) fn command(prefix: &str, members: &[&Verdict], age_ms: Option<u64>) -> Command {
    let (mut words, is_alone) = (Vec::<Vec<u8>>::new(), members.len() == 1);
    for verdict in members {
        let (charge, at_ms) = (&verdict.charge, verdict.figures.at_ms);
        let window_ms = charge.rule().window_ms().max(1);
        let window = seconds_text(window_ms);
        let (name, key, mut rest) = if let Via::Slide { stem } = &charge.via {
            let index = at_ms / window_ms;
            let previous = format!("{stem}:{}", index.saturating_sub(1));
            let rest = vec![previous, window, index.to_string(), seconds_text(at_ms)];
            ("SLIDE", format!("{stem}:{index}").into_bytes(), rest)
        } else {
            let escaped = |name: &str| name.replace('%', "%25").replace(':', "%3A");
            let name = charge.rule().written_name();
            let name = name.map_or(String::new(), |name| format!(":name={}", escaped(name)));
            let mut key = key_parts(prefix, charge.identity()).concat();
            key.extend(format!(":log:{window_ms}{name}").bytes());
            ("FIXED", key, vec![window])
        };
        words.extend(match (is_alone, words.is_empty()) {
            (true, _) => vec![format!("RL.{name}").into(), key],
            (false, true) => vec!["RL.ALL".into(), key, name.into()],
            (false, false) => vec!["AND".into(), key, name.into()],
        });
        rest.extend(["LIMIT".into(), charge.limit().to_string()]);
        rest.extend(["COST".into(), charge.cost().to_string()]);
        words.extend(rest.into_iter().map(String::into_bytes));
    }
    if let Some(age_ms) = age_ms {
        let age = seconds_text(age_ms.min(rl_core::MAX_DURATION));
        words.extend(["REFUND".into(), "AGE".into(), age.into()]);
    }
    Command::new(&words.iter().map(Vec::as_slice).collect::<Vec<_>>())
}

/// Puts a reply into the decision. `None` if it is no answer to the command of these members.
pub(super) fn read(
    reply: &Reply,
    members: &[usize],
    decision: &mut Decision,
    unix_ms: u64,
) -> Option<()> {
    use Reply::{Array, Integer};
    let rows = match reply {
        Array(_) if members.len() == 1 => std::slice::from_ref(reply),
        Array(parts) => match &parts[..] {
            [_, _, Array(rows)] if rows.len() == members.len() => rows,
            _ => return None,
        },
        _ => return None,
    };
    let mut is_charged = true;
    for (index, row) in members.iter().zip(rows) {
        let Array(row) = row else { return None };
        let &[
            Integer(allowed),
            Integer(left),
            Integer(retry),
            Integer(reset),
        ] = &row[..]
        else {
            return None;
        };
        let verdict = &mut decision.verdicts[*index];
        is_charged &= allowed == 1;
        verdict.origin = Origin::Store;
        verdict.figures = Figures {
            allowed: allowed == 1,
            remaining: left.try_into().ok()?,
            retry_after_ms: retry.try_into().ok(),
            reset_after_ms: reset.try_into().ok(),
            // A log's refund needs the hit's age since the reply, and a counter's needs its window.
            at_ms: match verdict.charge.via {
                Via::Log => unix_ms,
                _ => verdict.figures.at_ms,
            },
            ..verdict.figures
        };
    }
    if is_charged {
        (members.iter()).for_each(|index| decision.verdicts[*index].is_open = true);
        decision.receipts.push(Receipt {
            text: String::new(),
            members: members.into(),
            is_local: false,
            holds_slots: false,
        });
    }
    Some(())
}
