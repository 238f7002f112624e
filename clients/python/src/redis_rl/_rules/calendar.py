"""Time zones, and when a quota's period ends."""

import re
from calendar import monthrange
from datetime import datetime, timedelta, timezone, tzinfo
from functools import cache
from itertools import count
from zoneinfo import ZoneInfo, available_timezones

from .._settings import DAY_MS
from .units import lower

_OFFSET = re.compile(r"([+-])([01][0-9]|2[0-3]):([0-5][0-9])")
_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_MILLISECOND = timedelta(milliseconds=1)


@cache
def _names() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones() - {"localtime"}}


def zone_name(text: str) -> str | None:
    """As the time zone database spells it, or an offset. `None` for UTC."""
    name = text if _OFFSET.fullmatch(text) else _names().get(lower(text))
    if name is None:
        raise ValueError(
            f"unknown time zone {text[:64]!r}; use a name such as Asia/Tokyo, "
            "or an offset such as +09:00"
        )
    return None if name in ("UTC", "Etc/UTC", "+00:00", "-00:00") else name


@cache
def _zone(name: str | None) -> tzinfo:
    if name is None:
        return timezone.utc
    if match := _OFFSET.fullmatch(name):
        offset = timedelta(hours=int(match[2]), minutes=int(match[3]))
        return timezone(-offset if match[1] == "-" else offset)
    return ZoneInfo(name)


def period_end(
    window_ms: int, months: int, zone: str | None, until_ms: int | None, now_ms: int
) -> int:
    """The end of the period that holds `now_ms`.

    Periods count from `until_ms` if it is given. Otherwise months count from January of year 0,
    weeks from Monday, 5 January 1970, and all else from 1970.
    """
    if until_ms is not None and until_ms > now_ms:
        return until_ms
    first_day = 0 if window_ms % (7 * DAY_MS) else 4
    if not months and zone is None:
        origin_ms = first_day * DAY_MS if until_ms is None else until_ms
        return now_ms + window_ms - (now_ms - origin_ms) % window_ms

    def local(time_ms: int) -> datetime:
        return (
            (_EPOCH + time_ms * _MILLISECOND).astimezone(_zone(zone)).replace(tzinfo=None, fold=0)
        )

    today = local(now_ms)
    origin = (
        datetime(1970, 1, 1 if months else 1 + first_day) if until_ms is None else local(until_ms)
    )
    first_month = 0 if until_ms is None else _month(origin)
    step = months or window_ms // DAY_MS
    elapsed = _month(today) - first_month if months else (today.date() - origin.date()).days
    # Each end is counted from the origin, so a short month does not shorten the later ones.
    for steps in count(elapsed // step * step, step):
        end = _in_month(origin, first_month + steps) if months else origin + timedelta(days=steps)
        if (end_ms := (end.replace(tzinfo=_zone(zone)) - _EPOCH) // _MILLISECOND) > now_ms:
            break
    return end_ms


def _month(moment: datetime) -> int:
    return moment.year * 12 + moment.month - 1


def _in_month(origin: datetime, months: int) -> datetime:
    year, month = months // 12, months % 12 + 1
    return origin.replace(year, month, min(origin.day, monthrange(year, month)[1]))
