"""Rules applied to identities, and the commands that carry them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from math import inf
from typing import Any, NamedTuple, TypeAlias

from . import _settings
from ._rules.policy import Terms
from ._rules.rule import UNLIMITED, Rule, unix_ms, varied
from ._stores.store import Command

Mode: TypeAlias = tuple[bytes, ...]

HIT: Mode = ()
PEEK: Mode = (b"PEEK",)
FORCE: Mode = (b"FORCE",)


class Charge(NamedTuple):
    """One rule of a hit, with this call's key, terms and cost."""

    rule: Rule
    key: bytes
    terms: Terms
    cost: int

    @property
    def counter(self) -> tuple[object, ...]:
        """Equal for two charges that draw on the same count."""
        return self.key, self.terms.identity


def charge_of(
    rule: Rule, key: bytes, route: str | None, values: Mapping[str, Any]
) -> Charge | None:
    """`values` may have this call's `cost`, `limit` and `period_end`. `None` if unlimited."""
    limit, cost, end = values.get("limit"), values.get("cost"), values.get("period_end")
    if limit == inf or (isinstance(limit, str) and limit.strip().lower() == UNLIMITED):
        return None
    terms = rule.terms
    if route or limit is not None or end is not None:
        limit = None if limit is None else _settings.count("limit", limit)
        until_ms = None if end is None or terms.algorithm != "quota" else unix_ms(end)
        terms = varied(terms, route, limit, until_ms)
    if cost is None or terms.is_concurrent:
        return Charge(rule, key, terms, terms.cost)
    return Charge(rule, key, terms, _settings.count("cost", cost))


def values_for(rule: Rule, given: Mapping[str, Any]) -> dict[str, Any]:
    """A rule's share of settings that are each one value for all rules, or a mapping by name."""
    values = {}
    for setting, value in given.items():
        if not isinstance(value, Mapping):
            values[setting] = value
        elif rule.name in value:
            values[setting] = value[rule.name]
    return values


def require_known_names(rules: Iterable[Rule], given: Mapping[str, Any]) -> None:
    for setting, value in given.items():
        if isinstance(value, Mapping):
            names = {r.name for r in rules if setting != "cost" or not r.terms.is_concurrent}
            if unknown := value.keys() - names:
                raise ValueError(
                    f"a {setting} is given for {unknown.pop()!r}, but no rule that takes one "
                    "has that name"
                )


def _cost_words(costs: Sequence[tuple[Charge, int | None]]) -> list[bytes] | None:
    """The `COST` options that give these rates their costs, if there are any that do.

    A rate whose cost is `None` must not be touched by them.
    """
    distinct = {cost for _, cost in costs}
    if len(distinct) <= 1:
        return [word for cost in distinct if cost is not None for word in (b"COST", b"%d" % cost)]
    words, by_name = [], {charge.terms.name: cost for charge, cost in costs}
    if by_name.get(None) is not None or any(by_name[c.terms.name] != cost for c, cost in costs):
        return None
    for name, cost in by_name.items():
        if name is not None and cost is not None:
            words += [b"COST", b"%b=%d" % (name.encode(), cost)]
    return words


class Call:
    """The charges that one command judges: `RL.HIT`, or `RL.MHIT` for several keys."""

    def __init__(self, charges: Iterable[Charge]) -> None:
        by_key: dict[bytes, list[Charge]] = {}
        for charge in charges:
            by_key.setdefault(charge.key, []).append(charge)
        self.charges = [charge for group in by_key.values() for charge in group]
        self.rates = [charge for charge in self.charges if not charge.terms.is_concurrent]
        self.has_slots = len(self.rates) < len(self.charges)
        self.has_one_key = len(by_key) == 1
        # Costs go into options where they can, so that the server has few policies to parse.
        costs = _cost_words([(c, None if c.cost == c.terms.cost else c.cost) for c in self.rates])
        self._costs = costs or []
        self._policies: list[bytes] = []
        for key, group in by_key.items():
            terms = [replace(c.terms, cost=c.cost) if costs is None else c.terms for c in group]
            self._policies += (key, ";".join([each.text for each in terms]).encode())
        self._hit: Command | None = None

    def for_key(self, key: bytes) -> "Call":
        """The same call for another identity, much faster than making it anew. It has one key."""
        call = Call.__new__(Call)
        call.charges = [Charge(rule, key, terms, cost) for rule, _, terms, cost in self.charges]
        call.rates, call.has_slots, call.has_one_key = self.rates, self.has_slots, True
        call._costs, call._policies, call._hit = self._costs, [key, self._policies[1]], None
        return call

    def judge(self, mode: Mode) -> Command:
        if mode is not HIT:
            return self.command(b"EACH", *self._costs, *mode)
        if self._hit is None:
            self._hit = self.command(b"EACH", *self._costs)
        return self._hit

    def read(self, reply: Any) -> tuple[Any, Sequence[Sequence[int]]]:
        """The receipt if the hit was charged, and the five fields of each rule."""
        return None if reply[0] == b"-" else reply[0], reply[1:]

    def settle(self, receipt: Any, true_costs: Mapping[str | None, int]) -> Command | None:
        """`true_costs` is by the names of rules. `None` if there is nothing to correct."""
        costs = [(charge, true_costs.get(charge.rule.name)) for charge in self.rates]
        if all(cost in (None, charge.cost) for charge, cost in costs):
            return None
        words = _cost_words(costs)
        assert words is not None, "a settlement has one cost, or costs by name"
        return self.command(*words, b"SETTLE", receipt)

    def command(self, *words: bytes) -> Command:
        if self.has_one_key:
            return Command(b"RL.HIT", *self._policies, *words)
        return Command(b"RL.MHIT", *self._policies, b" ".join(words))


class Hit:
    """All that one decision charges, as one call for each cluster slot. It is reusable."""

    def __init__(
        self, charges: Sequence[Charge], calls: Sequence[Call], rules: Sequence[Rule] = ()
    ) -> None:
        self.rules = rules
        """All the call's rules, also those left out for this caller: `settle` may name them."""
        self.charges = charges
        self.calls = calls
        self.has_one_key = len(calls) == 1 and calls[0].has_one_key
        self.has_slots = calls[0].has_slots if self.has_one_key else any(c.has_slots for c in calls)

    def for_key(self, key: bytes) -> "Hit":
        call = self.calls[0].for_key(key)
        return Hit(call.charges, (call,), self.rules)


def by_slot(charges: Iterable[Charge], slot_of: Callable[[bytes], int]) -> Iterable[list[Charge]]:
    groups: dict[int, list[Charge]] = {}
    for charge in charges:
        groups.setdefault(slot_of(charge.key), []).append(charge)
    return groups.values()
