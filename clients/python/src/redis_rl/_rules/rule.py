"""A rule as an application writes it: the module's terms, and what only the client knows."""

import re
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import datetime
from functools import lru_cache
from hashlib import sha256
from typing import Any, Final, Literal, TypeAlias, get_args

from .. import _settings
from .._settings import MAX_WINDOW_MS, Count, Seconds
from .identity import encode
from .policy import (
    MAX_NAME,
    MAX_RULES,
    MAX_SCOPE,
    Terms,
    checked,
    distinct,
    is_word,
    parse_rule,
    split,
)
from .sources import Key, as_source

Algorithm: TypeAlias = Literal["log", "slide", "bucket", "quota"]
Missing: TypeAlias = Literal["address", "shared", "skip", "deny"]
OnError: TypeAlias = Literal["local", "allow", "deny"]
Callback: TypeAlias = Callable[[Any], Any]
Moment: TypeAlias = datetime | float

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
        ban: for how many seconds a denial locks the identity out.
        lease: for how many seconds a `concurrent` slot lasts unless it is renewed.
        scope: gives the rule a count of its own, in place of a route's.
        shadow: count and report, but never refuse or ban.
        on_error: replaces the limiter's outage policy for this rule.
    """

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
        self.key = None if key is None else as_source(key)
        self.missing = _settings.choice("missing", missing, get_args(Missing))
        self.on_error = on_error and _settings.choice("on_error", on_error, get_args(OnError))
        self.callbacks: dict[str, Callback] = {
            setting: value
            for setting, value in (("limit", limit), ("cost", cost), ("period_end", period_end))
            if callable(value)
        }

        words = []
        if algorithm is not None:
            words.append(_settings.choice("algorithm", algorithm, get_args(Algorithm)))
        if burst is not None:
            words.append(f"burst {_settings.count('burst', burst)}")
        if cost is not None and not callable(cost):
            words.append(f"cost {_settings.count('cost', cost)}")
        if period_end is not None and not callable(period_end):
            words.append(f"until {_settings.seconds_text(unix_ms(period_end))}")
        if zone is not None:
            if not is_word(zone := str(zone).strip(), MAX_SCOPE):
                raise ValueError(f"zone must be one such as Asia/Tokyo or +09:00, not {zone!r}")
            words.append(f"in {zone}")
        if lease is not None:
            words.append(f"lease {_settings.milliseconds('lease', lease)}ms")
        if scope is not None:
            words.append(f"on {fitted('scope', scope, MAX_SCOPE)}")
        ban_ms = None if ban is None else _settings.milliseconds("ban", ban)
        if _settings.switch("shadow", shadow):
            words.append("shadow")
        elif ban_ms is not None:
            words.append(f"ban {ban_ms}ms")
        head = "" if name is None else fitted("name", name, MAX_NAME) + "="

        parsed = distinct([parse_rule(" ".join([head + text, *words])) for text in split(rate)])
        if "period_end" in self.callbacks and any(each.algorithm != "quota" for each in parsed):
            raise ValueError("period_end needs algorithm='quota'")
        self._take(parsed[0], name)
        self._parts = [self._with(terms, name) for terms in parsed] if len(parsed) > 1 else []

    def _take(self, terms: Terms, name: str | None) -> None:
        self.terms = terms
        self.name = name or terms.name
        self.label = self.name or terms.rate
        self.algorithm = terms.algorithm
        self.limit = terms.limit
        self.shadow = terms.shadow

    def _with(self, terms: Terms, name: str | None) -> "Rule":
        other = object.__new__(Rule)
        other.__dict__.update(self.__dict__, _parts=[])
        other._take(terms, name)
        return other

    def __repr__(self) -> str:
        return f"Rule({'; '.join(rule.terms.text for rule in self._parts or [self])!r})"


Rules: TypeAlias = Iterable[Rule | str] | Rule | str

_rule_from_text = lru_cache(maxsize=1024)(Rule)


def as_rules(given: Rules) -> list[Rule]:
    """One `Rule` for each rule, however they were grouped."""
    rules: list[Rule] = []
    for each in [given] if isinstance(given, str) or not isinstance(given, Iterable) else given:
        if not isinstance(each, Rule):
            each = _rule_from_text(each) if isinstance(each, str) else Rule(each)
        rules += each._parts or [each]
    if not 1 <= len(rules) <= MAX_RULES:
        raise ValueError(f"give from 1 to {MAX_RULES} rules, not {len(rules)}")
    return rules


def fitted(setting: str, text: str, most_bytes: int) -> str:
    """A name or a scope in a form that a policy can hold. Different texts stay different."""
    if not isinstance(text, str) or not text:
        raise ValueError(f"{setting} must be text that is not empty, not {text!r}")
    if is_word(text, most_bytes):
        return text
    raw = encode(text)
    readable = re.sub(rb"[^\x21-\x7e]|[;,=]", b"_", raw)[: most_bytes - 17]
    return f"{readable.decode()}#{sha256(raw).hexdigest()[:16]}"


@lru_cache(maxsize=4096)
def varied(terms: Terms, route: str | None, limit: int | None, until_ms: int | None) -> Terms:
    """The terms of a rule for one call."""
    return checked(
        replace(
            terms,
            scope=terms.scope or (fitted("route", route, MAX_SCOPE) if route else None),
            call_limit=terms.call_limit if limit is None else limit,
            until_ms=terms.until_ms if until_ms is None else until_ms,
        )
    )


def unix_ms(moment: object) -> int:
    if isinstance(moment, datetime):
        if moment.utcoffset() is None:
            raise ValueError(f"period_end needs a time zone: {moment!r}")
        moment = moment.timestamp()
    if not isinstance(moment, int | float) or not 0 <= moment < 1e11:
        raise ValueError(f"period_end must be a datetime or Unix seconds, not {moment!r}")
    if (moment - time.time()) * 1000 > MAX_WINDOW_MS:
        raise ValueError("period_end must be within the next 366 days")
    return int(moment * 1000 + 0.5)


def rate_text(limit: Count, window: Seconds) -> str:
    """The rate of a limit and a window in seconds."""
    window_ms = _settings.milliseconds("window", window)
    length = f"{window_ms}ms" if window_ms % 1000 else f"{window_ms // 1000}s"
    return f"{_settings.count('limit', limit)}/{length}"
