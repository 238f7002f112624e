"""What the modes mean for the rules of a call, all or nothing."""

from collections.abc import Sequence

from .account import Account, Row
from .gauges import NEVER, Part
from .keys import MAX_RECORDS


class Judge:
    def __init__(self, accounts: Sequence[Account], costs: Sequence[int | None]) -> None:
        """`costs` has what the call's `COST` options say of each rule."""
        self._accounts, self._costs = accounts, costs
        self._charges = [
            (account, account.terms.cost if cost is None else cost)
            for account, cost in zip(accounts, costs, strict=True)
        ]

    def hit(self, patience: int | None, is_peek: bool) -> list[Row]:
        """A hit, or the `PEEK` of one. `patience` is how long `WAIT` allows it to queue."""
        waits = {account: account.wait_for(cost) for account, cost in self._charges}
        shut_out = _without_room([a for a, cost in self._charges if cost], is_hit=True)
        sleep = 0
        for account, wait in waits.items():
            if not account.terms.shadow:
                cannot_queue = (
                    account.ban_left
                    or account in shut_out
                    or (wait and account.terms.is_concurrent)
                )
                sleep = NEVER if cannot_queue else max(sleep, wait)
        if sleep > (patience or 0) or is_peek:
            return self._uncharged(waits, shut_out, is_peek)

        rows = []
        for account, cost in self._charges:
            terms, moment = account.terms, account.now + sleep
            if sleep and cost and not terms.is_concurrent and not terms.shadow:
                account.book(moment)
            has_room = not (terms.shadow and waits[account])
            if has_room and account not in shut_out:
                account.charge(cost, moment)
            rows.append(account.row(0 if has_room else waits[account]))
            if patience is not None:
                rows[-1].retry_after = sleep
        return rows

    def _uncharged(
        self, waits: dict[Account, int], shut_out: dict[Account, int], is_peek: bool
    ) -> list[Row]:
        """The rows of a denial or a `PEEK`. A real denial starts its bans."""
        rows, key_is_full = [], any(shut_out.values())
        for account, cost in self._charges:
            rows.append(row := account.row(waits[account]))
            if wait := max(shut_out.get(account, 0), account.ban_left):
                row.lock(wait)
            elif (
                not row.allowed
                and cost
                and account.terms.ban_ms
                and not (account.is_booked or key_is_full)
            ):
                if is_peek:
                    row.retry_after = max(row.retry_after, account.wait_of_ban())
                else:
                    account.ban()
                    row.lock(account.wait_of_ban())
        return rows

    def force(self) -> list[Row]:
        rates = {
            account: cost for account, cost in self._charges if not account.terms.is_concurrent
        }
        passed_over = _checked(rates)
        for account, cost in rates.items():
            if account not in passed_over:
                account.charge(cost, account.now)
        return [account.row() for account in self._accounts]

    def settle(self, parts: Sequence[Part | None]) -> list[Row]:
        settled = {
            account: (part, cost)
            for account, part, cost in zip(self._accounts, parts, self._costs, strict=True)
            if part is not None and cost is not None
        }
        passed_over = _checked(
            {account: cost - part.cost for account, (part, cost) in settled.items()}
        )
        for account, (part, cost) in settled.items():
            if account not in passed_over:
                account.settle(part, cost)
        return [account.row() for account in self._accounts]

    def renew(self, parts: Sequence[Part | None]) -> list[Row]:
        held = self._slots(parts)
        lapsed = [account for account, part in held.items() if not account.lease_end(part)]
        if all(account.terms.shadow for account in lapsed):
            for account, part in held.items():
                account.renew(part)
        rows = [account.row() for account in self._accounts]
        for account, row in zip(self._accounts, rows, strict=True):
            row.allowed = account not in lapsed
        return rows

    def release(self, parts: Sequence[Part | None]) -> list[Row]:
        for account, part in self._slots(parts).items():
            account.release(part)
        return [account.row() for account in self._accounts]

    def _slots(self, parts: Sequence[Part | None]) -> dict[Account, Part]:
        pairs = zip(self._accounts, parts, strict=True)
        return {a: part for a, part in pairs if part is not None and a.terms.is_concurrent}


def _checked(forced: dict[Account, int]) -> dict[Account, int]:
    """Raises before anything is changed. Returns the rules for which their key has no room."""
    growing = [account for account, cost in forced.items() if cost > 0]
    for account in growing:
        account.gauge.check_force(forced[account], account.is_overridden)
    return _without_room(growing, is_hit=False)


def _without_room(growing: Sequence[Account], is_hit: bool) -> dict[Account, int]:
    """The new rules that do not fit in their keys. A hit's enforced ones get the wait for room."""
    found: dict[Account, int] = {}
    for key in {account.key for account in growing if account.is_new}:
        new = [account for account in growing if account.is_new and account.key is key]
        key.drop_ended(new[0].now)
        spare = MAX_RECORDS - len(key.records)
        required = [account for account in new if is_hit and not account.terms.shadow]
        if len(required) > spare:
            named = {account.record for account in growing}
            ends = sorted(record.end for record in key.records.values() if record not in named)
            found |= dict.fromkeys(required, ends[len(required) - spare - 1] - new[0].now)
        else:
            spare -= len(required)
        found |= dict.fromkeys([account for account in new if account not in required][spare:], 0)
    return found
