"""Reads settings as people type them, and names the setting when one is wrong."""

from collections.abc import Iterable, Sequence
from datetime import timedelta
from decimal import Decimal, InvalidOperation
from typing import TypeAlias, TypeVar

MAX_COUNT = 2**53 - 1
DAY_MS = 86_400_000
MAX_WINDOW_MS = 366 * DAY_MS

_T = TypeVar("_T")
Count: TypeAlias = int | float | str
Seconds: TypeAlias = int | float | str | timedelta


def _number(value: object) -> Decimal | None:
    try:
        number = Decimal(str(value))
    except (InvalidOperation, ValueError):
        return None
    return number if number.is_finite() else None


def count(setting: str, value: object, most: int = MAX_COUNT) -> int:
    """A whole number from 0 to `most`."""
    if type(value) is int and 0 <= value <= most:
        return value
    number = _number(value)
    if number is None or not 0 <= number <= most or number != int(number):
        raise ValueError(f"{setting} must be a whole number from 0 to {most}, not {value!r:.40}")
    return int(number)


def milliseconds(setting: str, seconds: object, least: str = "0.001") -> int:
    """A duration given in seconds, rounded to the module's resolution."""
    number = _number(seconds.total_seconds() if isinstance(seconds, timedelta) else seconds)
    if number is None or not Decimal(least) <= number <= MAX_WINDOW_MS // 1000:
        raise ValueError(
            f"{setting} must be seconds, from {least} to 366 days, not {seconds!r:.40}"
        )
    return round(number * 1000)


def seconds_text(time_ms: int) -> str:
    """A time or a duration as the module's commands take it."""
    return f"{time_ms // 1000}.{time_ms % 1000:03}".removesuffix(".000")


def choice(setting: str, value: object, choices: Sequence[str]) -> str:
    word = str(value).strip().lower()
    if word not in choices:
        raise ValueError(f"{setting} must be one of {', '.join(choices)}, not {value!r}")
    return word


def items(value: str | Iterable[object] | None) -> list[str]:
    """The entries of a list, or of text with commas."""
    entries = value.split(",") if isinstance(value, str) else value or ()
    return [text for entry in entries if (text := str(entry).strip())]


def function(setting: str, value: _T) -> _T:
    if value is not None and not callable(value):
        raise TypeError(f"{setting} must be a function, not {value!r:.40}")
    return value


def switch(setting: str, value: object) -> bool:
    on, off = ("true", "1", "yes", "on"), ("false", "0", "no", "off")
    return choice(setting, value, on + off) in on
