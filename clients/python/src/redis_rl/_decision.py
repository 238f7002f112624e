"""What a limiter answers."""

import time
from collections.abc import Iterable, Sequence
from math import inf
from typing import Any, Literal, NamedTuple, TypeAlias

from ._hit import Call, Charge, Hit
from ._rules.rule import Rule

Origin: TypeAlias = Literal["store", "local", "policy", "missing", "cost", "unlimited"]

NEVER = -1


class Verdict:
    """One rule's part in a decision.

    `origin` says what judged it: the `store`; the `local` fallback or the outage `policy` when
    Redis failed; or the client, for a `missing` identity, a bad `cost` or an `unlimited` rule.
    """

    __slots__ = (
        "allowed",
        "charge",
        "limit",
        "origin",
        "remaining",
        "reset_after_ms",
        "retry_after_ms",
    )

    def __init__(self, charge: Charge, fields: Sequence[int], origin: Origin = "store") -> None:
        self.charge = charge
        self.origin = origin
        allowed, self.remaining, self.retry_after_ms, self.reset_after_ms, self.limit = fields
        self.allowed = allowed == 1

    @property
    def rule(self) -> Rule:
        return self.charge.rule

    @property
    def degraded(self) -> bool:
        return self.origin in ("local", "policy")

    def __repr__(self) -> str:
        return f"Verdict({self.rule!r}, allowed={self.allowed}, remaining={self.remaining})"


def _tightness(verdict: Verdict) -> tuple[float, ...]:
    """Greatest for the denial with the longest wait, or else the rule with the least room."""
    if verdict.charge.rule.shadow:
        return (0,)
    is_known = verdict.origin != "policy"
    reset_ms = inf if verdict.reset_after_ms == NEVER else verdict.reset_after_ms
    if verdict.allowed:
        return 1, is_known, -verdict.remaining, reset_ms
    wait_ms = inf if verdict.retry_after_ms == NEVER else verdict.retry_after_ms
    return 2, is_known, wait_ms, reset_ms


def all_allowed(verdicts: Iterable[Verdict]) -> bool:
    return all(verdict.allowed or verdict.rule.shadow for verdict in verdicts)


Receipt: TypeAlias = tuple[Call, Any, bool]
"""One call of a hit, the store's receipt for it, and whether that store is the local fallback."""


class Decision:
    """Whether a hit may go ahead; true when it may.

    The figures are those of the tightest rule, and `verdicts` has every rule's own.
    """

    __slots__ = ("_held", "_hit", "_unsettled", "allowed", "decided_at", "tightest", "verdicts")

    def __init__(
        self,
        verdicts: Sequence[Verdict],
        receipts: list[Receipt] | None = None,
        hit: Hit | None = None,
    ) -> None:
        self.verdicts = verdicts
        self.tightest = verdict = (
            verdicts[0] if len(verdicts) == 1 else max(verdicts, key=_tightness)
        )
        self.allowed = verdict.allowed or verdict.charge.rule.shadow
        self.decided_at = time.time()
        self._hit = hit
        self._unsettled = receipts or []
        self._held = [r for r in self._unsettled if r[0].has_slots] if hit and hit.has_slots else []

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
        return 0.0 if self.allowed else seconds(self.tightest.retry_after_ms)

    @property
    def reset_after(self) -> float | None:
        """Seconds until nothing is in use, or `None` if that never happens."""
        return seconds(self.tightest.reset_after_ms)

    @property
    def degraded(self) -> bool:
        """Whether the outage policy stood in for Redis on a rule that is enforced."""
        enforced = [verdict for verdict in self.verdicts if not verdict.rule.shadow]
        return any(verdict.degraded for verdict in enforced or self.verdicts)

    def __bool__(self) -> bool:
        return self.allowed

    def __repr__(self) -> str:
        return (
            f"Decision(allowed={self.allowed}, remaining={self.remaining}, "
            f"retry_after={self.retry_after}, reset_after={self.reset_after}, "
            f"degraded={self.degraded})"
        )


def tightest(decisions: Iterable[Decision]) -> Decision | None:
    return max(decisions, key=lambda decision: _tightness(decision.tightest), default=None)


def refused(rule: Rule, origin: Origin) -> Decision:
    """For a request that no store needs to judge."""
    charge = Charge(rule, b"", rule.terms, 0)
    return Decision([Verdict(charge, (0, 0, NEVER, NEVER, rule.limit), origin)])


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


class Usage(NamedTuple):
    ban: float
    """The seconds that are left of a ban on the whole identity, or 0."""
    rules: list[RuleUsage]


def usage_of(reply: Any) -> Usage:
    rules = []
    for text, limit, used, reset_ms, ban_ms, override_ms in reply[1]:
        rule = text.decode()
        name = rule.partition("=")[0] if "=" in rule else None
        times = seconds(reset_ms), ban_ms / 1000, override_ms / 1000
        rules.append(RuleUsage(rule, name, limit, used, *times))
    return Usage(reply[0] / 1000, rules)


def seconds(milliseconds: int) -> float | None:
    return None if milliseconds == NEVER else milliseconds / 1000
