"""A limit and its policies."""

from collections.abc import Callable, Iterable
from datetime import datetime
from functools import lru_cache
from time import time
from typing import Any, TypeAlias

from . import _keys, _settings
from ._rate import parse_rate
from ._settings import MAX_WINDOW_MS, Count, Seconds
from ._sources import KeySource, as_source, by_ip

MAX_RULES = 32
OUTAGE_POLICIES = ("allow", "deny", "local")

Callback: TypeAlias = Callable[[Any], Any]
Moment: TypeAlias = datetime | float


class Rule:
    """A rate, such as `"100/minute"`, and how to apply it.

    Callbacks take the request and may be async.

    Args:
        algorithm: `log` (an exact sliding window), `slide`, `bucket` or `quota`.
        name: tells apart rules with one algorithm and window; used in keys, costs and metrics.
        key: whose quota a request uses: `by_ip`, `by_user`, `by_path`, `by_header(name)` or a
            callback. A limiter's own methods are given the identity instead.
        missing: for a request without that identity: limit it by `address`, use one `shared`
            quota, `skip` the rule or `deny` the request.
        limit: a callback that replaces the rate's limit, or returns `None` to keep it.
        cost: what a hit uses up, or a callback.
        burst: how much a `bucket` holds; by default, the limit.
        period_end: when a `quota` starts afresh (an aware datetime or Unix seconds), or a callback.
        ban: for how many seconds a denial locks the identity out.
        shadow: count and report, but never refuse or ban.
        on_error: replaces the limiter's outage policy for this rule.
    """

    def __init__(
        self,
        rate: str,
        *,
        algorithm: str = "log",
        name: str | None = None,
        key: KeySource | Callable[..., Any] = by_ip,
        missing: str = "address",
        limit: Callback | None = None,
        cost: Count | Callback = 1,
        burst: Count | None = None,
        period_end: Moment | Callback | None = None,
        ban: Seconds | None = None,
        shadow: bool = False,
        on_error: str | None = None,
    ) -> None:
        if not isinstance(rate, str):
            raise TypeError(f"a rate is text such as '100/minute', not {rate!r}")
        if name is not None and not (isinstance(name, str) and name):
            raise ValueError(f"name must be text that is not empty, not {name!r}")
        if limit is not None and not callable(limit):
            raise ValueError("limit must be a callback; a fixed limit goes in the rate")
        self.rate = parse_rate(rate)
        self.algorithm = _settings.choice(
            "algorithm", algorithm, ("log", "slide", "bucket", "quota")
        )
        if burst is not None and self.algorithm != "bucket":
            raise ValueError("burst needs algorithm='bucket'")
        if period_end is not None and self.algorithm != "quota":
            raise ValueError("period_end needs algorithm='quota'")

        self.name = name
        self.label = name or " ".join(rate.split())
        self.key = as_source(key)
        self.missing = _settings.choice("missing", missing, ("address", "shared", "skip", "deny"))
        self.shadow = _settings.switch("shadow", shadow)
        self.burst = None if burst is None else _settings.count("burst", burst)
        ban_ms = None if ban is None else _settings.milliseconds("ban", ban)
        self.ban_ms = None if self.shadow else ban_ms
        self.on_error = (
            None if on_error is None else _settings.choice("on_error", on_error, OUTAGE_POLICIES)
        )
        self.limit = self.checked_limit(self.rate.limit)
        self.cost = 1 if callable(cost) else _settings.count("cost", cost)
        self.period_end_ms = (
            None if period_end is None or callable(period_end) else unix_ms(period_end)
        )
        self.callbacks: dict[str, Callback] = {
            setting: value
            for setting, value in (("limit", limit), ("cost", cost), ("period_end", period_end))
            if callable(value)
        }

        self.has_periods = self.algorithm in ("slide", "quota")
        """Whether its key depends on the time."""
        months = self.rate.months if self.algorithm == "quota" else 0
        window = f"{months}mo" if months else self.rate.window_ms
        self._key_head = f":{self.algorithm}:{window}".encode() + _keys.field("name", name)
        self._key_tail = b":shadow" if self.shadow else b""

    def checked_limit(self, value: object) -> int:
        limit = _settings.count("limit", value)
        if limit and self.burst and self.burst * self.rate.window_ms > limit * MAX_WINDOW_MS:
            raise ValueError(f"a burst of {self.burst} would take more than 366 days to refill")
        return limit

    def key_for(self, prefix: bytes, identity: _keys.Identity, route: str | None = None) -> bytes:
        """The key of this rule, without the suffix of a period or a ban."""
        head = self._key_head + _keys.field("route", route) if route else self._key_head
        return b"%b{%b}%b%b" % (prefix, identity.encode(), head, self._key_tail)

    def __repr__(self) -> str:
        return f"Rule({self.label!r}, algorithm={self.algorithm!r})"


def unix_ms(moment: object) -> int:
    if isinstance(moment, datetime):
        if moment.utcoffset() is None:
            raise ValueError(f"period_end needs a time zone: {moment!r}")
        moment = moment.timestamp()
    if not isinstance(moment, int | float) or not 0 <= moment < 1e11:
        raise ValueError(f"period_end must be a datetime or Unix seconds, not {moment!r}")
    if (moment - time()) * 1000 > MAX_WINDOW_MS:
        raise ValueError("period_end must be within the next 366 days")
    return int(moment * 1000 + 0.5)


_rule_from_text = lru_cache(maxsize=1024)(Rule)


def as_rules(rules: Iterable[Rule | str] | Rule | str) -> list[Rule]:
    parsed = []
    for rule in [rules] if isinstance(rules, Rule | str) else rules:
        if not isinstance(rule, Rule | str):
            raise TypeError(f"a rule is a Rule or text such as '100/minute', not {rule!r}")
        parsed.append(rule if isinstance(rule, Rule) else _rule_from_text(rule))
    if not 1 <= len(parsed) <= MAX_RULES:
        raise ValueError(f"give from 1 to {MAX_RULES} rules, not {len(parsed)}")
    return parsed


def require_distinct(keyed_rules: Iterable[tuple[bytes, Rule]]) -> None:
    seen: dict[bytes, Rule] = {}
    for key, rule in keyed_rules:
        if key in seen:
            raise ValueError(
                f"{seen[key]!r} and {rule!r} would share a key: give one of them another name"
            )
        seen[key] = rule


def require_distinct_sources(rules: Iterable[Rule]) -> None:
    require_distinct((rule.key_for(b"", _keys.Identity(rule.key.kind, "")), rule) for rule in rules)
