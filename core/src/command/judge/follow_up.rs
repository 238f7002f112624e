//! The modes that are never denied: `FORCE`, `REFUND`, `SETTLE`, `RENEW` and `RELEASE`.

use arrayvec::ArrayVec;

use super::{Decisions, Judge};
use crate::Result;
use crate::command::open_rule::OpenRule;
use crate::command::receipt::Parts;
use crate::command::request::Mode;
use crate::decision::Wait;
use crate::policy::MAX_RULES;

impl Judge<'_, '_> {
    #[inline(never)]
    pub fn force(&mut self, decisions: &mut Decisions, nonce: impl Fn() -> u32) -> Result<()> {
        for (index, asked) in self.request.rules.iter().enumerate() {
            if asked.rule.is_rate() {
                let charged = self.rules[index].force(asked.charge(), &nonce);
                self.pass_over_shadow(index, charged)?;
            }
        }
        self.describe(decisions)
    }

    #[inline(never)]
    pub fn refund(&mut self, decisions: &mut Decisions) -> Result<()> {
        for open in &mut self.rules {
            open.refund(open.cost);
        }
        self.describe(decisions)
    }

    /// `SETTLE`, `RENEW` or `RELEASE`.
    #[inline(never)]
    pub fn follow_up(
        &mut self,
        parts: &Parts,
        decisions: &mut Decisions,
        nonce: impl Fn() -> u32,
    ) -> Result<()> {
        let mode = self.request.mode;
        let has_lapsed = |(open, part): (&OpenRule, &Option<_>)| {
            let is_renewal = matches!(mode, Mode::Renew(_)) && !open.rule.is_rate();
            is_renewal && part.is_some_and(|part| !open.holds_slot(part))
        };
        let lapsed: ArrayVec<_, MAX_RULES> = self.rules.iter().zip(parts).map(has_lapsed).collect();
        let may_renew =
            (self.rules.iter().zip(&lapsed)).all(|(open, lapsed)| open.rule.shadow || !lapsed);

        for (index, (asked, part)) in self.request.rules.iter().zip(parts).enumerate() {
            let Some(part) = *part else { continue };
            let open = &mut self.rules[index];
            let old_end = open.record.end();
            match (mode, asked.cost) {
                (Mode::Settle(_), Some(cost)) => {
                    let settled = open.settle(part, cost, &nonce);
                    self.pass_over_shadow(index, settled)?;
                }
                (Mode::Renew(_), _) if may_renew => open.renew(part),
                (Mode::Release(_), _) => open.release(part),
                _ => {}
            }
            let record = &self.rules[index].record;
            if record.end() < old_end && self.ledgers[asked.key].outlasts(record, old_end, self.now)
            {
                self.shortened |= 1 << asked.key;
            }
        }
        self.describe(decisions)?;
        for (decision, lapsed) in decisions.iter_mut().zip(lapsed) {
            decision.allowed = !lapsed;
        }
        Ok(())
    }

    /// A shadow that cannot take its charge must not cost the other rules theirs.
    fn pass_over_shadow(&mut self, index: usize, charged: Result<()>) -> Result<()> {
        match charged {
            Err(_) if self.rules[index].rule.shadow => self.undo(index),
            _ => charged,
        }
    }

    /// Passes over the rules that do not fit their keys, and describes them all.
    fn describe(&mut self, decisions: &mut Decisions) -> Result<()> {
        self.fit(false)?;
        decisions.extend(self.rules.iter().map(|open| open.decision(Wait::NONE)));
        Ok(())
    }
}
