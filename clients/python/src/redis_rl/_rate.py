"""Rates as people write them, and the calendar periods of quotas."""

import re
from datetime import datetime, timezone
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from . import _settings
from ._settings import DAY_MS, MAX_COUNT, MAX_WINDOW_MS, Count, Seconds

_WEEK_MS = 7 * DAY_MS
_FIRST_MONDAY_MS = 4 * DAY_MS

# The length in milliseconds and in calendar months, by spelling.
_UNITS = {
    spelling: (length_ms, months)
    for spellings, length_ms, months in (
        ("ms millisecond milliseconds", 1, 0),
        ("s sec secs second seconds", 1000, 0),
        ("m min mins minute minutes", 60_000, 0),
        ("h hr hrs hour hours", 3_600_000, 0),
        ("d day days", DAY_MS, 0),
        ("w week weeks", _WEEK_MS, 0),
        ("mo month months", 30 * DAY_MS, 1),
        ("y yr yrs year years", 365 * DAY_MS, 12),
    )
    for spelling in spellings.split()
}

# Only ".0" may follow the limit: "1.000" is a thousand in much of the world.
_RATE = re.compile(
    r"([0-9]{1,30})(?:\.0)?\s*(?:/|per)\s*(?:([0-9]{1,30}(?:\.[0-9]{1,30})?)\s*)?([a-z]+)"
)


class Rate(NamedTuple):
    limit: int
    window_ms: int
    months: int

    def period_end_ms(self, now_ms: int, given_ms: int | None = None) -> int:
        """When the period that holds `now_ms` ends: at `given_ms`, or else by the calendar in UTC.

        An end that has passed, such as a billing date not yet renewed, is followed by windows.
        """
        if given_ms is not None:
            return given_ms if given_ms > now_ms else self._next_boundary_ms(now_ms, given_ms)
        if self.months:
            today = datetime.fromtimestamp(now_ms // 1000, timezone.utc)
            period = (today.year * 12 + today.month - 1) // self.months
            year, month = divmod((period + 1) * self.months, 12)
            return int(datetime(year, month + 1, 1, tzinfo=timezone.utc).timestamp()) * 1000
        return self._next_boundary_ms(now_ms, 0 if self.window_ms % _WEEK_MS else _FIRST_MONDAY_MS)

    def _next_boundary_ms(self, now_ms: int, origin_ms: int) -> int:
        return now_ms + self.window_ms - (now_ms - origin_ms) % self.window_ms


@lru_cache(maxsize=1024)
def parse_rate(text: str) -> Rate:
    def bad(cause: str) -> ValueError:
        return ValueError(f"bad rate {text!r:.80}: {cause}")

    match = _RATE.fullmatch(text.strip().lower())
    if match is None:
        raise bad("write a whole limit without separators and a window: '1000/minute', '5/10s'")
    limit, multiple, unit = int(match[1]), Fraction(match[2] or 1), match[3]
    if unit not in _UNITS:
        raise bad(f"unknown unit {unit!r}; use ms, second, minute, hour, day, week, month or year")
    unit_ms, unit_months = _UNITS[unit]
    window_ms = multiple * unit_ms
    if limit > MAX_COUNT:
        raise bad(f"the limit must be at most {MAX_COUNT}")
    if unit_months and multiple.denominator != 1:
        raise bad("months and years need a whole count")
    if window_ms.denominator != 1 or not 1 <= window_ms <= MAX_WINDOW_MS:
        raise bad("the window must be whole milliseconds, from 1 ms to 366 days")
    return Rate(limit, int(window_ms), int(multiple * unit_months))


def rate_text(limit: Count, window: Seconds) -> str:
    """The rate of a limit and a window in seconds."""
    window_ms = _settings.milliseconds("window", window)
    length = f"{window_ms}ms" if window_ms % 1000 else f"{window_ms // 1000}s"
    return f"{_settings.count('limit', limit)}/{length}"
