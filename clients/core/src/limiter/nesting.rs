//! What a guard asks of a count that an earlier guard of the same request has charged.

use super::judge::{Call, Members, Mode};
use crate::{Charge, Origin, Record, Verdict};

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
    let mut verdict = Verdict::unasked(charge, Origin::Skipped, 0);
    let Some(last) = last else { return verdict };
    verdict.paid = verdict.paid.saturating_sub(paid);
    if verdict.paid == 0 && verdict.charge.limit() >= limit && verdict.charge.capacity() >= capacity
    {
        (verdict.origin, verdict.figures, verdict.is_repeat) = (last.origin, last.figures, true);
    } else if verdict.charge.limit() > limit {
        verdict.charge = verdict.charge.with_limit(limit);
    }
    verdict
}

/// A denial at no cost starts no ban. So where an earlier guard has paid for a rule that bans, and
/// that has refused this call, the rule is asked again at a cost.
pub(super) fn call_for_bans(verdicts: &mut [Verdict], call: &Call) -> Option<Call> {
    let should_ban = |index: &usize| {
        let it = &verdicts[*index];
        let was_free = it.paid == 0 && it.charge.cost() > 0;
        was_free && it.refuses() && it.rule().bans() && it.has_figures() && it.figures.ban_ms == 0
    };
    let members: Members = call.members.iter().copied().filter(should_ban).collect();
    members.iter().for_each(|index| verdicts[*index].paid = 1);
    (!members.is_empty()).then(|| Call::new(members, Mode::StartBan))
}
