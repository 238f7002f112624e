"""A rule applied to one identity at one moment."""

from time import time_ns

from ._rule import Rule


class Check:
    """What a command needs to know about one rule. A refund finds the hit's keys in it."""

    __slots__ = (
        "base",
        "cost",
        "end_ms",
        "key",
        "limit",
        "lone_hit",
        "now_ms",
        "previous_key",
        "rule",
    )

    def __init__(
        self,
        rule: Rule,
        base: bytes,
        limit: int,
        cost: int,
        end_ms: int | None = None,
        now_ms: int | None = None,
    ) -> None:
        self.rule = rule
        self.base = self.key = base
        self.limit = limit
        self.cost = cost
        self.previous_key = b""
        self.lone_hit: tuple[bytes, ...] = ()
        """The command of a hit on this rule alone, once it has been packed."""
        self.now_ms = self.end_ms = 0
        if rule.has_periods:
            self._place_in_period(time_ns() // 1_000_000 if now_ms is None else now_ms, end_ms)

    def _place_in_period(self, now_ms: int, end_ms: int | None) -> None:
        self.now_ms = now_ms
        rate = self.rule.rate
        if self.rule.algorithm == "slide":
            self.key = b"%b:%d" % (self.base, self.index)
            self.previous_key = b"%b:%d" % (self.base, self.index - 1)
            return
        self.end_ms = rate.period_end_ms(now_ms, end_ms)
        self.key = b"%b:%d" % (self.base, self.end_ms)

    @property
    def index(self) -> int:
        return self.now_ms // self.rule.rate.window_ms

    @property
    def time_left_ms(self) -> int:
        return self.end_ms - self.now_ms

    @property
    def ban_key(self) -> bytes:
        return self.base + b":ban"

    @property
    def keys(self) -> list[bytes]:
        return [key for key in (self.key, self.previous_key, self.ban_key) if key]

    def refund_of(self, cost: int) -> "Check":
        return Check(self.rule, self.base, self.limit, cost, self.end_ms, self.now_ms)

    def surcharge_of(self, cost: int) -> "Check | None":
        """More cost for the same hit, as of now; `None` if the quota that it used has ended."""
        now_ms = time_ns() // 1_000_000
        if self.rule.algorithm == "quota" and now_ms >= self.end_ms:
            return None
        return Check(self.rule, self.base, self.limit, cost, self.end_ms, now_ms)
