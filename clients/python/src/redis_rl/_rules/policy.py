"""The text of policies, as docs/policies.md describes it and the module reads it."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from .._settings import DAY_MS, MAX_COUNT, MAX_WINDOW_MS, seconds_text
from . import units
from .calendar import zone_name

MAX_RULES = 32
MAX_NAME = 64
MAX_SCOPE = 256
MAX_SLOTS = 65_536
DEFAULT_LEASE_MS = 60_000

_MAX_POLICY = 16 * 1024
_ALGORITHMS = ("log", "slide", "bucket", "quota")
_SHAPE = "write a whole limit and a window, as in 100/minute or 5/10s, or 5 concurrent"


@dataclass(frozen=True, eq=False)
class Terms:
    """One rule, as the module knows it."""

    rate: str
    """As it was written, such as `100 per minute` or `5 concurrent`."""
    rate_limit: int
    window_ms: int
    months: int
    algorithm: str
    name: str | None = None
    burst: int | None = None
    cost: int = 1
    call_limit: int | None = None
    ban_ms: int | None = None
    lease_ms: int = DEFAULT_LEASE_MS
    zone: str | None = None
    until_ms: int | None = None
    scope: str | None = None
    shadow: bool = False

    @cached_property
    def limit(self) -> int:
        return self.rate_limit if self.call_limit is None else self.call_limit

    @cached_property
    def is_concurrent(self) -> bool:
        return self.algorithm == "concurrent"

    @cached_property
    def identity(self) -> tuple[object, ...]:
        """Equal for rules that share a count."""
        length = f"{self.months}mo" if self.months and self.algorithm == "quota" else self.window_ms
        return (
            self.algorithm,
            length,
            self.zone,
            self.scope,
            self.shadow,
            self.name or self.rate_limit,
        )

    @cached_property
    def text(self) -> str:
        words = [f"{self.name}={self.rate}" if self.name else self.rate]
        if self.algorithm not in ("log", "concurrent"):
            words.append(self.algorithm)
        settings = {
            "burst": self.burst,
            "in": self.zone,
            "until": None if self.until_ms is None else seconds_text(self.until_ms),
            "lease": None
            if self.lease_ms == DEFAULT_LEASE_MS
            else units.duration_text(self.lease_ms),
            "limit": self.call_limit,
            "cost": None if self.cost == 1 else self.cost,
            "ban": self.ban_ms and units.duration_text(self.ban_ms),
            "on": self.scope,
        }
        words += [f"{word} {value}" for word, value in settings.items() if value is not None]
        return " ".join([*words, "shadow"] if self.shadow else words)


def is_word(text: str, most_bytes: int) -> bool:
    """Whether a policy can hold `text` as a name or a scope."""
    return (
        bool(re.fullmatch(f"[^{units.SPACE};,=\ud800-\udfff]+", text))
        and len(text.encode()) <= most_bytes
    )


def _bad(text: str, cause: object) -> ValueError:
    return ValueError(f"bad rule {text[:120]!r}: {cause}")


def split(policy: str) -> list[str]:
    """The text of each rule."""
    if len(policy) > _MAX_POLICY or len(policy.encode()) > _MAX_POLICY:
        raise ValueError("a policy may have at most 16 KiB")
    if re.search("[0-9],[0-9]", policy):
        raise _bad(
            policy, "a comma between digits is ambiguous: write 1000 or 0.5, and ';' between rules"
        )
    texts = [text for part in re.split("[;,]", policy) if (text := part.strip(units.SPACE))]
    if not texts:
        raise ValueError("the policy is empty: write a rule such as 100/minute")
    if len(texts) > MAX_RULES:
        raise ValueError(f"a call may have at most {MAX_RULES} rules")
    return texts


def distinct(rules: list[Terms]) -> list[Terms]:
    seen = set()
    for terms in rules:
        if terms.identity in seen:
            raise _bad(
                terms.text, "this rule is given twice; drop one, or give them different names"
            )
        seen.add(terms.identity)
    return rules


@lru_cache(maxsize=1024)
def parse_policy(policy: str) -> list[Terms]:
    return distinct([parse_rule(text) for text in split(policy)])


def parse_rule(text: str) -> Terms:
    try:
        return _checked(_read(text))
    except ValueError as cause:
        raise _bad(text, cause) from None


def checked(terms: Terms) -> Terms:
    """For terms whose limit a call has changed."""
    try:
        return _checked(terms)
    except ValueError as cause:
        raise _bad(terms.text, cause) from None


def _checked(terms: Terms) -> Terms:
    if terms.is_concurrent and max(terms.rate_limit, terms.limit) > MAX_SLOTS:
        raise ValueError(f"a concurrent rule has at most {MAX_SLOTS} slots")
    if terms.burst == 0:
        raise ValueError("burst must be at least 1")
    if terms.burst and terms.limit and terms.burst * terms.window_ms > terms.limit * MAX_WINDOW_MS:
        raise ValueError("burst is too large: the bucket must fill within 366 days")
    return terms


def _scope(rest: units.Reader) -> str:
    if not is_word(scope := rest.word(), MAX_SCOPE):
        raise ValueError("on takes a scope of 1 to 256 bytes, as in: on POST/login")
    return scope


# For each setting: its field, how its value is read, and the algorithms that take it.
_SETTINGS: dict[str, tuple[str, Callable[[units.Reader], object], tuple[str, ...] | None]] = {
    "burst": ("burst", lambda rest: units.count(rest.word(), "burst"), ("bucket",)),
    "cost": ("cost", lambda rest: units.count(rest.word(), "cost"), _ALGORITHMS),
    "limit": ("call_limit", lambda rest: units.count(rest.word(), "limit"), None),
    "ban": ("ban_ms", units.Reader.duration, None),
    "lease": ("lease_ms", units.Reader.duration, ("concurrent",)),
    "in": ("zone", lambda rest: zone_name(rest.word()), ("quota",)),
    "until": ("until_ms", lambda rest: units.unix_ms(rest.word(), "until"), ("quota",)),
    "on": ("scope", _scope, None),
    "shadow": ("shadow", lambda rest: True, None),
}


def _read(text: str) -> Terms:
    head, has_name, body = text.rpartition("=")
    name = head.rstrip(units.SPACE) if has_name else None
    if name is not None and not is_word(name, MAX_NAME):
        raise ValueError(
            "'=' may only follow a name of 1 to 64 bytes without spaces, as in api=100/minute"
        )
    rest = units.Reader(body)
    limit, window_ms, months = _rate(rest)
    rate = re.sub(f"[{units.SPACE}]+", " ", body[: rest.position]).strip()

    algorithm = None if window_ms else "concurrent"
    given: dict[str, Any] = {}
    while typed := rest.word():
        word = units.lower(typed)
        if word in _ALGORITHMS:
            if algorithm is not None:
                raise ValueError(
                    "the algorithm is given twice"
                    if window_ms
                    else "a concurrent rule takes no algorithm"
                )
            algorithm = word
        elif word not in _SETTINGS:
            known = ", ".join([*_ALGORITHMS, *_SETTINGS])
            raise ValueError(f"unknown setting {typed[:32]!r}; use {known}, and ';' between rules")
        elif word in given:
            raise ValueError(f"{word} is given twice")
        else:
            given[word] = _SETTINGS[word][1](rest)
    algorithm = algorithm or ("bucket" if "burst" in given else "log")
    for word in given:
        if (takers := _SETTINGS[word][2]) and algorithm not in takers:
            only = f"{word} applies only to a {' or '.join(takers)} rule"
            raise ValueError(only if word != "cost" else "a concurrent rule takes no cost")
    if "shadow" in given and "ban" in given:
        raise ValueError("a shadow never denies, so it takes no ban")
    if "in" in given and window_ms % DAY_MS:
        raise ValueError("in needs a window of whole days, weeks or months")
    fields = {_SETTINGS[word][0]: value for word, value in given.items()}
    return Terms(rate, limit, window_ms, months, algorithm, name, **fields)


def _rate(rest: units.Reader) -> tuple[int, int, int]:
    """The limit, and the window in milliseconds and in months. A `concurrent` rule has none."""
    # Only ".0" may follow the limit: "1.000" is a thousand in much of the world.
    digits = rest.decimal().removesuffix(".0")
    if "." in digits:
        raise ValueError("the limit must be a whole number without separators: write 0.5/s as 1/2s")
    if not digits:
        raise ValueError(_SHAPE)
    if len(digits := digits.lstrip("0") or "0") > 16 or int(digits) > MAX_COUNT:
        raise ValueError("the limit must be at most 2^53 - 1")
    if rest.skip("/") or rest.skip("per"):
        return int(digits), *rest.window()
    if rest.skip("r/"):
        raise ValueError("leave out the r: write 5r/s as 5/s")
    if units.lower(rest.word()) != "concurrent":
        raise ValueError(_SHAPE)
    return int(digits), 0, 0
