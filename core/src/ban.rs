//! `BAN`: a denial that turns into a penalty.

use super::meter::Action;
use super::storage::Bytes;
use super::{Ban, Decision, Outcome, Stored, Value, Wait, Write};

impl Ban {
    /// Only the key's presence matters, not its value.
    pub fn write(self) -> Write {
        Write::Replace {
            bytes: Bytes::from_slice(b"1"),
            ttl: self.duration,
        }
    }
}

/// Amends a rule's outcome for the ban that stands, or that its denial starts.
pub fn enforce(ban: Ban, key: &Stored, cost: u64, action: Action, outcome: &mut Outcome) {
    if !matches!(action, Action::Peek | Action::Check) {
        return;
    }
    let decision = &mut outcome.decision;
    let duration = Wait::of(ban.duration);
    if let Some(left) = time_left(key) {
        deny(decision, left);
    } else if !decision.allowed && cost > 0 {
        if action == Action::Peek {
            decision.retry_after = decision.retry_after.max(duration);
        } else {
            deny(decision, duration);
            outcome.starts_ban = true;
        }
    }
}

fn time_left(key: &Stored) -> Option<Wait> {
    match (key.value, key.ttl) {
        // The server keeps a key through the millisecond of its expiry.
        (Value::Absent, _) | (_, Some(0)) => None,
        (_, Some(ttl)) => Some(Wait::of(ttl)),
        (_, None) => Some(Wait::NEVER),
    }
}

fn deny(decision: &mut Decision, at_least: Wait) {
    *decision = Decision {
        allowed: false,
        remaining: 0,
        retry_after: decision.retry_after.max(at_least),
        reset_after: decision.reset_after.max(at_least),
    };
}
