"""What a limiter answers."""

from collections.abc import Sequence
from math import inf
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from ._core import Record
from ._rule import Rule, rule_of

if TYPE_CHECKING:
    from ._engine import Engine

Origin: TypeAlias = Literal[
    "store", "local", "policy", "missing", "cost", "unlimited", "listed", "skipped"
]


class Verdict(NamedTuple):
    """One rule's part in a decision. A wait that never ends is -1.

    `origin` says what judged it: the `store`; the `local` fallback or the outage `policy` when
    Redis failed; or the client, for a `missing` identity, a bad `cost`, an `unlimited` rule or an
    address that is `listed` as banned. A rule is `skipped` after a denial on another node.
    """

    rule: Rule
    allowed: bool
    limit: int
    remaining: int
    retry_after_ms: int
    reset_after_ms: int
    origin: Origin
    decided_at_ms: int

    @property
    def degraded(self) -> bool:
        return self.origin in ("local", "policy")


class Decision:
    """Whether a hit may go ahead; true when it may.

    The figures are those of the tightest rule, and `verdicts` has every rule's own.
    """

    __slots__ = ("_engines", "_index", "_read", "_record", "_rules", "allowed")

    def __init__(
        self,
        allowed: bool,
        record: Record,
        index: int,
        rules: Sequence[Rule] = (),
        engines: Sequence["Engine"] = (),
    ) -> None:
        self.allowed = allowed
        self._record, self._index, self._rules = record, index, rules
        self._engines = engines
        """Those of all the guards that its request has passed."""
        self._read: tuple[list[Verdict], int, bool] | None = None

    def _details(self) -> tuple[list[Verdict], int, bool]:
        """Most decisions are never looked into, so these are fetched when they are first needed."""
        if self._read is None:
            rows, tightest, degraded = self._record.verdicts(self._index)
            own = self._rules if rows[0][-2] != "listed" else ()
            verdicts = [
                Verdict(own[at] if own else rule_of(terms), *row) for terms, at, *row in rows
            ]
            self._read = verdicts, tightest, degraded
        return self._read

    @property
    def verdicts(self) -> Sequence[Verdict]:
        return self._details()[0]

    @property
    def tightest(self) -> Verdict:
        verdicts, index, _ = self._details()
        return verdicts[index]

    @property
    def degraded(self) -> bool:
        """Whether the outage policy stood in for Redis on a rule that is enforced."""
        return self._details()[2]

    @property
    def rule(self) -> Rule:
        return self.tightest.rule

    @property
    def limit(self) -> int:
        return self.tightest.limit

    @property
    def remaining(self) -> int:
        return self.tightest.remaining

    @property
    def retry_after(self) -> float | None:
        """Seconds until the same hit is allowed: 0 if it was, `None` if it can never fit."""
        return 0.0 if self.allowed else _seconds(self.tightest.retry_after_ms)

    @property
    def reset_after(self) -> float | None:
        """Seconds until nothing is in use, or `None` if that never happens."""
        return _seconds(self.tightest.reset_after_ms)

    @property
    def decided_at(self) -> float:
        """The Unix time from which the waits count, by the store's clock."""
        return self.tightest.decided_at_ms / 1000

    def __bool__(self) -> bool:
        return self.allowed

    def __reduce__(self) -> tuple[object, ...]:
        return Decision, (self.allowed, self._record, self._index)

    def __repr__(self) -> str:
        return (
            f"Decision(allowed={self.allowed}, remaining={self.remaining}, "
            f"retry_after={self.retry_after}, reset_after={self.reset_after}, "
            f"degraded={self.degraded})"
        )


class RuleUsage(NamedTuple):
    """One rule that an identity has used. Times are the seconds that are left."""

    rule: str
    """Text that `override` and `reset` accept."""
    name: str | None
    limit: int
    used: int
    reset_after: float | None
    ban: float
    override: float
    """Infinite for one that lasts until it is removed."""


class Usage(NamedTuple):
    ban: float
    """The seconds that are left of a ban on the whole identity, or 0."""
    rules: list[RuleUsage]


def usage_of(key_ban_ms: int, rows: list[Any]) -> Usage:
    rules = []
    for rule, name, limit, used, (reset_ms, ban_ms, override_ms) in rows:
        override = inf if override_ms is None else override_ms / 1000
        rules.append(
            RuleUsage(rule, name, limit, used, _seconds(reset_ms), ban_ms / 1000, override)
        )
    return Usage(key_ban_ms / 1000, rules)


def _seconds(milliseconds: int | None) -> float | None:
    return None if milliseconds is None or milliseconds < 0 else milliseconds / 1000
