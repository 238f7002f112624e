"""Calls on `RL.FIXED` and `RL.SLIDE`, for applications that keep the keys they had before."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from ._decision import Decision
from ._engine import Engine
from ._hit import Call, Charge, Hit, Mode, by_slot
from ._rules.identity import IdentityValue, encode
from ._rules.policy import Terms
from ._rules.rule import Rule, as_rules, rate_text, varied
from ._settings import MAX_WINDOW_MS, Count, Seconds, seconds_text
from ._stores.memory import Memory
from ._stores.store import Command


class _PrimitiveCall(Call):
    """A call on the primitives, which can be refunded but not settled.

    Its receipt is the time of the reply, from which a refund works out the hit's age.
    """

    def __init__(self, charges: Iterable[Charge]) -> None:
        self.charges = self.rates = list(charges)
        self.has_slots = False
        self.has_one_key = len(self.charges) == 1

    def read(self, reply: Any) -> tuple[Any, Sequence[Sequence[int]]]:
        rows = [reply] if self.has_one_key else reply[2]
        limits = [charge.terms.limit for charge in self.charges]
        fields = [[*row, limit] for row, limit in zip(rows, limits, strict=True)]
        return time.monotonic() if reply[0] else None, fields

    def settle(self, receipt: Any, true_costs: Mapping[str | None, int]) -> Command:
        if any(true_costs.values()):
            raise ValueError("this hit can be refunded, but not settled")
        age_ms = min(int((time.monotonic() - receipt) * 1000), MAX_WINDOW_MS)
        return self.judge((b"REFUND", b"AGE", _seconds(age_ms)))


class FixedCall(_PrimitiveCall):
    def judge(self, mode: Mode) -> Command:
        if self.has_one_key:
            return Command(b"RL.FIXED", self.charges[0].key, *_fixed(self.charges[0]), *mode)
        words = [word for c in self.charges for word in (b"AND", c.key, b"FIXED", *_fixed(c))]
        return Command(b"RL.ALL", *words[1:], *mode)


class SlideCall(_PrimitiveCall):
    def __init__(self, charge: Charge) -> None:
        super().__init__([charge])
        self._now_ms = int(time.time() * 1000)

    def judge(self, mode: Mode) -> Command:
        _, key, terms, _ = self.charges[0]
        index = self._now_ms // terms.window_ms
        keys = b"%b:%d" % (key, index), b"%b:%d" % (key, index - 1)
        timing = _seconds(terms.window_ms), b"%d" % index, _seconds(self._now_ms)
        return Command(b"RL.SLIDE", *keys, *timing, b"LIMIT", b"%d" % terms.limit, *mode)


def _fixed(charge: Charge) -> tuple[bytes, ...]:
    terms = charge.terms
    return _seconds(terms.window_ms), b"LIMIT", b"%d" % terms.limit, b"COST", b"%d" % charge.cost


def _seconds(time_ms: int) -> bytes:
    return seconds_text(time_ms).encode()


def window_charge(engine: Engine, rule: Rule, identity: IdentityValue, limit: int) -> Charge:
    """The charge of a limiter in Sanic's list. A plain log has a key of its own."""
    key, terms = engine.key(identity), rule.terms
    if _is_plain_log(terms):
        key += b":log:%d" % terms.window_ms
        if rule.name:
            key += encode(f":name={rule.name.replace('%', '%25').replace(':', '%3A')}")
        # In memory too, that key has one count whatever the limit.
        terms = _named(terms)
    return Charge(rule, key, varied(terms, None, limit, None), terms.cost)


def window_hit(engine: Engine, charges: Sequence[Charge]) -> Hit:
    """Only what `RL.FIXED` cannot do goes to `RL.HIT`."""
    if isinstance(engine.stores.target, Memory):
        return engine.hit_of(charges)
    logs = [charge for charge in charges if _is_plain_log(charge.terms)]
    others = [charge for charge in charges if not _is_plain_log(charge.terms)]
    calls = [FixedCall(group) for group in by_slot(logs, engine.stores.slot_of)]
    return Hit(charges, [*engine.hit_of(others).calls, *calls])


async def hit_window(engine: Engine, key: IdentityValue, limit: Count, window: Seconds) -> Decision:
    (rule,) = as_rules(rate_text(limit, window))
    return await engine.hit(window_hit(engine, [window_charge(engine, rule, key, rule.limit)]))


def _is_plain_log(terms: Terms) -> bool:
    return terms.algorithm == "log" and not (terms.ban_ms or terms.shadow or terms.scope)


@lru_cache(maxsize=1024)
def _named(terms: Terms) -> Terms:
    return replace(terms, name="log")
