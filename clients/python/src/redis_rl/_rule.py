"""A rule as an application writes it: the core's terms, and the callbacks."""

import time
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any, Final, Literal, TypeAlias

from . import _core
from ._sources import Key, as_source

Count: TypeAlias = int | float | str
Seconds: TypeAlias = int | float | str | timedelta
Algorithm: TypeAlias = Literal["log", "slide", "bucket", "quota"]
Missing: TypeAlias = Literal["address", "shared", "skip", "deny"]
OnError: TypeAlias = Literal["local", "allow", "deny"]
Callback: TypeAlias = Callable[[Any], Any]
Moment: TypeAlias = datetime | float
Value: TypeAlias = tuple[str, str | int | None, object]
"""A setting; its rule's name or position, or `None` for all rules; and its value."""

VALUES = ("cost", "limit", "period_end")

UNLIMITED: Final = "unlimited"
"""As a limit, it leaves the rule out of the hit."""


class Rule:
    """A policy's text, such as `"100/minute"`, and how to apply each rule in it.

    Callbacks take the request. With an `AsyncLimiter` they may be async.

    Args:
        algorithm: `log` (an exact sliding window), `slide`, `bucket` or `quota`.
        name: keeps the count when the limit is edited; used in costs, refusals and metrics.
        key: whose quota a request uses: `by_ip`, `by_user`, `by_path`, `by_header(name)` or a
            callback. A limiter's own methods are given the identity instead.
        missing: for a request without that identity: limit it by `address`, use one `shared`
            quota, `skip` the rule or `deny` the request.
        limit: a callback that gives this request's limit, `UNLIMITED`, or `None` for the rate's.
        cost: what a hit uses up, or a callback.
        burst: how much a `bucket` holds; by default, the limit.
        period_end: when a `quota` starts afresh (an aware datetime or Unix seconds), or a callback.
        zone: the time zone whose calendar a `quota` follows.
        ban: for how many seconds a denial locks the identity out, or text such as `1m to 1d`.
        lease: for how many seconds a `concurrent` slot lasts unless it is renewed.
        scope: gives the rule a count of its own, in place of a route's.
        shadow: count and report, but never refuse or ban.
        on_error: replaces the limiter's outage policy for this rule.
    """

    _number: int | None = None
    """Which rule of a longer policy it is."""

    def __init__(
        self,
        rate: str,
        *,
        algorithm: Algorithm | None = None,
        name: str | None = None,
        key: Key | None = None,
        missing: Missing = "address",
        limit: Callback | None = None,
        cost: Count | Callback | None = None,
        burst: Count | None = None,
        period_end: Moment | Callback | None = None,
        zone: str | None = None,
        ban: Seconds | None = None,
        lease: Seconds | None = None,
        scope: str | None = None,
        shadow: bool = False,
        on_error: OnError | None = None,
    ) -> None:
        if not isinstance(rate, str):
            raise TypeError(f"a rule is a Rule or text such as '100/minute', not {rate!r:.40}")
        if limit is not None and not callable(limit):
            raise ValueError("limit must be a callback; a fixed limit goes in the rate")
        varying = {"limit": limit, "cost": cost, "period_end": period_end}
        given = {
            **{setting: value for setting, value in varying.items() if not callable(value)},
            "algorithm": algorithm,
            "name": name,
            "missing": missing,
            "burst": burst,
            "zone": zone,
            "ban": ban,
            "lease": lease,
            "scope": scope,
            "shadow": shadow,
            "on_error": on_error,
        }
        options = [(setting, plain(value)) for setting, value in given.items() if value is not None]
        callbacks = {setting: value for setting, value in varying.items() if callable(value)}
        self._build(rate, options, None if key is None else as_source(key), callbacks)

    def _build(
        self, rate: str, options: list[Any], key: Any, callbacks: dict[str, Callback]
    ) -> None:
        self.key, self.callbacks, self._written = key, callbacks, (rate, options)
        first, *others = _core.rules(rate, options, time.time())
        self._take(first)
        self._parts = [self._part(n, it) for n, it in enumerate([first, *others]) if others]
        if "period_end" in callbacks and any(it.algorithm != "quota" for it in as_rules(self)):
            raise ValueError("period_end needs algorithm='quota'")

    def _take(self, terms: _core.Rule) -> None:
        self._terms = terms
        self._text, self.name, self.label, self.algorithm, *rest = terms.describe()
        self.limit: int
        self.shadow: bool
        self._window_ms: int
        self.limit, self._window_ms, self.shadow, self.missing = rest  # type: ignore[assignment]
        self._takes_slots = self.algorithm == "concurrent"

    def _part(self, number: int, terms: _core.Rule) -> "Rule":
        part = rule_of(terms)
        part.key, part.callbacks = self.key, self.callbacks
        part._written, part._number = self._written, number
        return part

    def __reduce__(self) -> tuple[object, ...]:
        return _restored, (self._number, *self._written, self.key, self.callbacks)

    def __repr__(self) -> str:
        return f"Rule({'; '.join(rule._text for rule in self._parts or [self])!r})"


def rule_of(terms: _core.Rule) -> Rule:
    rule = object.__new__(Rule)
    rule._take(terms)
    rule.key, rule.callbacks, rule._parts, rule._written = None, {}, [], (rule._text, [])
    return rule


def _restored(number: int | None, *written: Any) -> Rule:
    rule = object.__new__(Rule)
    rule._build(*written)
    return rule if number is None else rule._parts[number]


Rules: TypeAlias = Iterable[Rule | str] | Rule | str

_rule_from_text = lru_cache(maxsize=1024)(Rule)


def as_rules(given: Rules) -> list[Rule]:
    """One `Rule` for each rule, however they were grouped."""
    rules: list[Rule] = []
    for each in [given] if isinstance(given, str) or not isinstance(given, Iterable) else given:
        if not isinstance(each, Rule):
            each = _rule_from_text(each) if isinstance(each, str) else Rule(each)
        rules += each._parts or [each]
    if not 1 <= len(rules) <= _core.MAX_RULES:
        raise ValueError(f"give from 1 to {_core.MAX_RULES} rules, not {len(rules)}")
    return rules


def plain(value: object) -> object:
    """A date or a length of time in seconds. The core reads any other value from its `str`."""
    if isinstance(value, datetime):
        if value.utcoffset() is None:
            raise ValueError(f"period_end needs a time zone: {value!r}")
        return value.timestamp()
    return value.total_seconds() if isinstance(value, timedelta) else value


def values_of(given: Mapping[str, Any], position: int | None = None) -> list[Value]:
    """Each setting is one value or, unless it is for one rule, a mapping by the names of rules."""
    values: list[Value] = []
    for setting in VALUES:
        if (value := given.get(setting)) is None:
            continue
        if position is None and isinstance(value, Mapping):
            values += [(setting, str(n), plain(it)) for n, it in value.items() if it is not None]
        else:
            values.append((setting, position, plain(value)))
    return values


def rate_text(limit: Count, window: Seconds) -> str:
    """The rate of a limit and a window in seconds."""
    window_ms = _core.milliseconds("window", plain(window))
    length = f"{window_ms}ms" if window_ms % 1000 else f"{window_ms // 1000}s"
    return f"{_core.count('limit', limit)}/{length}"
