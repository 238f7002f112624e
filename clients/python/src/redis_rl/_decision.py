"""What a limiter answers."""

from collections.abc import Iterable, Sequence
from math import inf
from time import monotonic, time
from typing import Literal, TypeAlias

from ._check import Check
from ._rule import Rule

Origin: TypeAlias = Literal["redis", "memory", "local", "policy", "missing"]

NEVER = -1


class Verdict:
    """One rule's part in a decision.

    `origin` says what judged it: `redis`, a `memory` storage, the `local` fallback or the outage
    `policy` when Redis failed, or a `missing` identity.
    """

    __slots__ = ("allowed", "check", "origin", "remaining", "reset_after_ms", "retry_after_ms")

    def __init__(self, check: Check, fields: Sequence[int], origin: Origin) -> None:
        self.check = check
        self.origin = origin
        allowed, self.remaining, self.retry_after_ms, self.reset_after_ms = fields
        self.allowed = allowed == 1

    @property
    def rule(self) -> Rule:
        return self.check.rule

    @property
    def degraded(self) -> bool:
        return self.origin in ("local", "policy")

    def __repr__(self) -> str:
        return f"Verdict({self.rule!r}, allowed={self.allowed}, remaining={self.remaining})"


def _tightness(verdict: Verdict) -> tuple[float, ...]:
    wait_ms = inf if verdict.retry_after_ms == NEVER else verdict.retry_after_ms
    return (
        not verdict.rule.shadow,
        not verdict.allowed,
        verdict.origin != "policy",
        wait_ms,
        -verdict.remaining,
        verdict.reset_after_ms,
    )


def tightest(verdicts: Sequence[Verdict]) -> Verdict:
    """The denial with the longest wait, or else the rule with the least room."""
    return verdicts[0] if len(verdicts) == 1 else max(verdicts, key=_tightness)


class Decision:
    """Whether a hit may go ahead; true when it may.

    The figures are those of the tightest rule, and `verdicts` has every rule's own.
    """

    __slots__ = ("_charged_at", "allowed", "decided_at", "tightest", "verdicts")

    def __init__(self, verdicts: Sequence[Verdict]) -> None:
        self.verdicts = verdicts
        self.tightest = tightest(verdicts)
        self.allowed = self.tightest.allowed or self.tightest.check.rule.shadow
        self.decided_at = time()
        self._charged_at: list[float] = []

    @property
    def rule(self) -> Rule:
        return self.tightest.rule

    @property
    def limit(self) -> int:
        return self.tightest.check.limit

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
    def degraded(self) -> bool:
        """Whether the outage policy stood in for Redis on a rule that is enforced."""
        enforced = [verdict for verdict in self.verdicts if not verdict.rule.shadow]
        return any(verdict.degraded for verdict in enforced or self.verdicts)

    def _mark_charged(self) -> None:
        self._charged_at.append(monotonic())

    def _claim_age_ms(self) -> int | None:
        """The hit's age, for the first caller only: `pop` is atomic among threads."""
        try:
            return int((monotonic() - self._charged_at.pop()) * 1000)
        except IndexError:
            return None

    def __bool__(self) -> bool:
        return self.allowed

    def __repr__(self) -> str:
        return (
            f"Decision(allowed={self.allowed}, remaining={self.remaining}, "
            f"retry_after={self.retry_after}, reset_after={self.reset_after}, "
            f"degraded={self.degraded})"
        )


def all_allowed(verdicts: Iterable[Verdict]) -> bool:
    return all(verdict.allowed or verdict.rule.shadow for verdict in verdicts)


def _seconds(milliseconds: int) -> float | None:
    return None if milliseconds == NEVER else milliseconds / 1000
