"""The words, numbers and lengths of time in a policy."""

import re
from decimal import Decimal
from fractions import Fraction

from .._settings import DAY_MS, MAX_COUNT, MAX_WINDOW_MS

SPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)
"""Unicode's White_Space. `str.split` takes four more characters for spaces."""

# Each unit's spellings, of which the short and the full one come first, its length and its months.
_UNITS = [
    (spellings.split(), length_ms, months)
    for spellings, length_ms, months in (
        ("ms millisecond milliseconds", 1, 0),
        ("s second seconds sec secs", 1000, 0),
        ("m minute minutes min mins", 60_000, 0),
        ("h hour hours hr hrs", 3_600_000, 0),
        ("d day days", DAY_MS, 0),
        ("w week weeks", 7 * DAY_MS, 0),
        ("mo month months", 30 * DAY_MS, 1),
        ("y year years yr yrs", 365 * DAY_MS, 12),
    )
]
_BY_SPELLING = {word: (length_ms, months) for words, length_ms, months in _UNITS for word in words}

_WORD = re.compile(f"[{SPACE}]*([^{SPACE}]*)")
_DECIMAL = re.compile(f"[{SPACE}]*([0-9.]*)")
_MULTIPLE = re.compile(r"0*([0-9]{1,12})(?:\.([0-9]{1,15}?)0*)?")
_NUMBER = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,6})?")


def lower(word: str) -> str:
    return word.lower() if word.isascii() else word


class Reader:
    """Takes a rule's text apart from the left."""

    def __init__(self, text: str) -> None:
        self._text = text
        self.position = 0

    def _take(self, pattern: re.Pattern[str]) -> str:
        match = pattern.match(self._text, self.position)
        if match is None:
            return ""
        self.position = match.end()
        return match[1]

    def word(self) -> str:
        return self._take(_WORD)

    def decimal(self) -> str:
        return self._take(_DECIMAL)

    def skip(self, prefix: str) -> bool:
        return bool(self._take(re.compile(f"[{SPACE}]*({prefix})", re.IGNORECASE)))

    def window(self) -> tuple[int, int]:
        """In milliseconds, and in calendar months if that is how it is written."""
        return _length(self.decimal() or "1", self.word())

    def duration(self) -> int:
        multiple, unit = self.decimal(), self.word()
        if not multiple or not unit:
            raise ValueError("a duration is a count and a unit, such as 15m or 90s")
        return _length(multiple, unit)[0]


def _length(multiple: str, unit: str) -> tuple[int, int]:
    if lower(unit) not in _BY_SPELLING:
        found = f"unknown unit {unit[:32]!r}" if unit else "the unit is missing"
        raise ValueError(f"{found}; use ms, second, minute, hour, day, week, month or year")
    unit_ms, unit_months = _BY_SPELLING[lower(unit)]
    match = _MULTIPLE.fullmatch(multiple)
    times = Fraction(f"{match[1]}.{match[2] or 0}" if match else 0)
    if unit_months and times.denominator != 1:
        raise ValueError("months and years need a whole count")
    if (times * unit_ms).denominator != 1 or not 1 <= times * unit_ms <= MAX_WINDOW_MS:
        raise ValueError("a time must be whole milliseconds, from 1 ms to 366 days")
    return int(times * unit_ms), int(times * unit_months)


def _in_units(length_ms: int, months: int) -> tuple[int, list[str]]:
    """The count in the largest unit that needs no fraction, and that unit's spellings."""
    for spellings, unit_ms, unit_months in reversed(_UNITS):
        length, size = (
            (months, unit_months) if months else (length_ms, 0 if unit_months else unit_ms)
        )
        if size and length % size == 0:
            return length // size, spellings
    raise AssertionError("every length is whole milliseconds")


def duration_text(length_ms: int) -> str:
    times, spellings = _in_units(length_ms, 0)
    return f"{times}{spellings[0]}"


def window_text(length_ms: int, months: int) -> str:
    times, spellings = _in_units(length_ms, months)
    return spellings[1] if times == 1 else f"{times}{spellings[0]}"


def number(text: str) -> Decimal | None:
    """As programs print it: `60`, `60.0`, `6e1`."""
    return Decimal(text) if len(text) <= 128 and _NUMBER.fullmatch(text) else None


def count(text: str, name: str) -> int:
    value = number(text)
    if value is None or not 0 <= value <= MAX_COUNT or value != int(value):
        raise ValueError(f"{name} must be a whole number from 0 to 2^53 - 1")
    return int(value)


def unix_ms(text: str, name: str) -> int:
    value = number(text)
    if value is None or not 0 <= value < 10**11:
        raise ValueError(f"{name} must be Unix seconds, from 0 to below 1e11, not milliseconds")
    return int(float(value) * 1000 + 0.5)
