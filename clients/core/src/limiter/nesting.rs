//! What a guard asks of a count that an earlier guard of the same request has charged.

use crate::{Algorithm, Charge, Origin, Record, Verdict};

/// What the scope of a bucket that counts apart ends in.
const APART: &str = "inner";

/// A verdict that has yet to be asked for, unless an earlier guard's will do.
pub(super) fn plan(charge: Charge, record: &Record, store: u64) -> Verdict {
    let earlier = (record.decisions.iter()).filter(|it| it.store == store && it.allowed());
    let twins = (earlier.flat_map(|decision| &decision.verdicts))
        .filter(|it| it.charge.shares_count_with(&charge));
    let (mut limit, mut capacity, mut last) = (u64::MAX, u64::MAX, None);
    let mut paid = 0_u64;
    for twin in twins {
        (paid, last) = (paid.saturating_add(twin.paid), Some(twin));
        limit = limit.min(twin.charge.limit());
        capacity = capacity.min(twin.charge.capacity());
    }
    let Some(last) = last else {
        return Verdict::unasked(charge, Origin::Skipped, 0);
    };
    // A bucket refills at the limit that it was charged under, so a lower one needs its own.
    let is_overridden = last.figures.limit != last.charge.limit();
    let is_bucket = charge.rule().get_algorithm() == Some(Algorithm::Bucket);
    if is_bucket && charge.limit() < limit && !is_overridden {
        let scope = (charge.scope()).map_or(APART.into(), |scope| format!("{scope}.{APART}"));
        return plan(charge.with_scope(&scope), record, store);
    }
    let mut verdict = Verdict::unasked(charge, Origin::Skipped, 0);
    verdict.paid = verdict.paid.saturating_sub(paid);
    if verdict.paid == 0 && verdict.charge.limit() >= limit && verdict.charge.capacity() >= capacity
    {
        (verdict.origin, verdict.figures, verdict.is_repeat) = (last.origin, last.figures, true);
    } else if verdict.charge.limit() > limit {
        verdict.charge = verdict.charge.with_limit(limit);
    }
    verdict
}

/// A denial at no cost starts no ban. So where an earlier guard has paid for a rule that bans and
/// that has refused, this readies the verdicts of its command to be asked again, that one at a
/// cost. It gives whether it has.
pub(super) fn ready_for_ban(verdicts: &mut [Verdict], members: &[usize]) -> bool {
    let should_ban = |it: &Verdict| {
        let was_free = it.paid == 0 && it.charge.cost() > 0;
        was_free && it.refuses() && it.rule().bans() && it.has_figures() && it.figures.ban_ms == 0
    };
    if !members.iter().any(|index| should_ban(&verdicts[*index])) {
        return false;
    }
    for index in members {
        let verdict = &mut verdicts[*index];
        *verdict = Verdict {
            paid: verdict.paid + u64::from(should_ban(verdict)),
            ..Verdict::unasked(
                verdict.charge.clone(),
                Origin::Skipped,
                verdict.figures.at_ms,
            )
        };
    }
    true
}
