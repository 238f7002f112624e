//! What becomes of a call whose key is full.

use arrayvec::ArrayVec;

use super::Judge;
use crate::Result;
use crate::decision::Wait;
use crate::ledger::Size;
use crate::policy::MAX_RULES;

impl Judge<'_, '_> {
    /// Finds room in the keys for the changes, and returns each rule's wait for room. In a hit, an
    /// enforced rule without room gets such a wait. Any other change without room is undone.
    #[inline(never)]
    pub(super) fn fit(&mut self, is_hit: bool) -> Result<ArrayVec<Wait, MAX_RULES>> {
        let (asked, ledgers) = (&self.request.rules, self.ledgers);
        let mut waits: ArrayVec<_, _> = asked.iter().map(|_| Wait::NONE).collect();
        for (key, ledger) in ledgers.iter().enumerate().filter(|it| it.1.may_be_full()) {
            let mut needed = Size::default();
            let [mut required, mut optional] = [const { ArrayVec::<_, MAX_RULES>::new_const() }; 2];
            for index in (0..asked.len()).filter(|&index| asked[index].key == key) {
                let growth = self.rules[index].record.growth();
                if !is_hit || asked[index].rule.shadow {
                    optional.extend((growth.bytes > 0).then_some(index));
                } else if growth.bytes > 0 || growth.records > 0 && asked[index].charge() > 0 {
                    // A denied hit has changed nothing, but a new rule will need a record when the
                    // hit is retried, so its wait must cover that too.
                    needed = needed + growth;
                    required.push(index);
                }
            }
            if required.is_empty() && optional.is_empty() {
                continue;
            }
            let mut room = ledger.room(self.records(key), self.now)?;
            if let Err(wait) = room.take(needed) {
                required.iter().for_each(|&index| waits[index] = wait);
            }
            for index in optional {
                if !room.take_for(&self.rules[index].record) {
                    self.undo(index)?;
                }
            }
        }
        Ok(waits)
    }
}
