"""The algorithms. A gauge is one rule's use at one time, and counts its waits from that time."""

from abc import ABC, abstractmethod
from array import array
from bisect import bisect_left, bisect_right
from itertools import count
from typing import NamedTuple

from ..._rules.calendar import period_end
from ..._rules.policy import MAX_SLOTS, Terms
from ..._settings import MAX_COUNT, MAX_WINDOW_MS
from .record import Record

NEVER = 2**200
"""A wait that is longer than any other."""

_EXACT_ENTRIES = 65_536
_SLOT_HINT = 1000

serial_numbers = count(1)


class Part(NamedTuple):
    """What a receipt says of one rule. Each algorithm has its own use for the last two."""

    cost: int = 0
    generation: int = 0
    place: int = 0
    mark: int = 0


def _ceil(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


class Gauge(ABC):
    used: int
    """The units in use, rounded up."""

    def __init__(self, record: Record, terms: Terms, limit: int, time: int) -> None:
        self.record, self.terms, self.limit, self.time = record, terms, limit, time
        self.window = terms.window_ms
        self.read()

    @abstractmethod
    def read(self) -> None: ...

    @property
    def room(self) -> int:
        """The whole units that still fit; negative when use exceeds the limit."""
        return self.limit - self.used

    @property
    def is_idle(self) -> bool:
        return not self.used

    @abstractmethod
    def wait_for(self, cost: int) -> int:
        """The shortest wait after which a cost fits that does not fit now."""

    @abstractmethod
    def wait_until_idle(self) -> int: ...

    @abstractmethod
    def end(self) -> int:
        """When the stored use ends."""

    def check_force(self, cost: int, is_overridden: bool) -> None:
        if self.used + cost > MAX_COUNT:
            raise ValueError("COST would take the key's use past 2^53 - 1")

    @abstractmethod
    def charge(self, cost: int, moment: int) -> tuple[int, int]:
        """Returns the `place` and the `mark` of the receipt."""

    @abstractmethod
    def give_back(self, part: Part, amount: int) -> bool:
        """Takes up to `amount` from the hit of `part`. Returns whether anything was written."""

    def store(self, use: object) -> None:
        self.record.use, self.record.use_time = use, self.time
        self.read()


class Log(Gauge):
    """Its state is the time of each entry, and the running total before each and after the last."""

    times: "array[int]"
    totals: list[int]

    def read(self) -> None:
        self.times, self.totals = self.record.use or (array("q"), [0])
        self.first = bisect_right(self.times, self.time - self.window)
        self.used = self.totals[-1] - self.totals[self.first]

    def _wait_until_forgotten(self, index: int) -> int:
        return self.times[index] + self.window - self.time

    def wait_for(self, cost: int) -> int:
        if cost > self.limit:
            return NEVER
        must_go = self.totals[-1] - (self.limit - cost)
        return self._wait_until_forgotten(bisect_left(self.totals, must_go, self.first + 1) - 1)

    def wait_until_idle(self) -> int:
        return self._wait_until_forgotten(-1) if self.used else 0

    def end(self) -> int:
        return self.times[-1] + self.window

    def _are_close(self, first: int, second: int) -> bool:
        step = self.window // _EXACT_ENTRIES + 1
        return first // step == second // step

    def charge(self, cost: int, moment: int) -> tuple[int, int]:
        self.read()
        times, totals = self.times, self.totals
        live = len(times) - self.first
        # In a long list, hits that are close in time share an entry.
        if live and (
            times[-1] == self.time
            or (live >= _EXACT_ENTRIES and self._are_close(times[-1], self.time))
        ):
            times[-1] = self.time
            totals[-1] += cost
        else:
            times.append(self.time)
            totals.append(totals[-1] + cost)
        if self.first > live:
            del times[: self.first], totals[: self.first]
        self.record.size = 1 + len(times) // 8
        self.store((times, totals))
        return self.time, 0

    def give_back(self, part: Part, amount: int) -> bool:
        times, totals = self.times, self.totals
        index = bisect_left(times, part.place)
        is_live = 0 <= self.time - part.place < self.window and index < len(times)
        if not is_live or not self._are_close(times[index], part.place):
            return False
        taken = min(amount, totals[index + 1] - totals[index])
        totals[index + 1 :] = [total - taken for total in totals[index + 1 :]]
        while times and totals[-1] == totals[-2]:
            del times[-1], totals[-1]
        if taken == self.used:
            self.record.use = None
        else:
            self.record.use_time = times[-1]
        self.read()
        return bool(taken)


class Slide(Gauge):
    """Its state is the counts of the window before and of this one."""

    def read(self) -> None:
        previous, current = self.record.use or (0, 0)
        passed = max(0, self.time // self.window - self.record.use_time // self.window)
        self.previous, self.current = (previous, current, 0, 0)[min(passed, 2) :][:2]
        self.elapsed = self.time % self.window
        self.used = self.current + _ceil(self.previous * (self.window - self.elapsed), self.window)

    def _wait_until(self, target: int) -> int:
        # The previous count fades during this window, and the current one during the next.
        if target >= self.current:
            fading, may_stay, gone_at = self.previous, target - self.current, self.window
        else:
            fading, may_stay, gone_at = self.current, target, 2 * self.window
        early: int = may_stay and may_stay * self.window // fading
        return max(1, gone_at - early - self.elapsed)

    def wait_for(self, cost: int) -> int:
        return NEVER if cost > self.limit else self._wait_until(self.limit - cost)

    def wait_until_idle(self) -> int:
        return self._wait_until(0) if self.used else 0

    def end(self) -> int:
        (previous, current), time = self.record.use, self.record.use_time
        return (
            time - time % self.window + (2 if current else 1) * self.window
            if previous or current
            else 0
        )

    def charge(self, cost: int, moment: int) -> tuple[int, int]:
        self.store((self.previous, self.current + cost))
        return self.time, 0

    def give_back(self, part: Part, amount: int) -> bool:
        passed = self.time // self.window - part.place // self.window
        if passed == 0:
            self.store((self.previous, max(0, self.current - amount)))
        elif passed == 1:
            self.store((max(0, self.previous - amount), self.current))
        return passed in (0, 1)


class Bucket(Gauge):
    """It counts in drops, `window` to a token, so that it regains `limit` drops a millisecond.

    Its state is the drops in use, all tokens that it has charged and all drops that it gave back.
    """

    def read(self) -> None:
        self.drops = self._drops_at(self.time, self.terms.limit)
        self.capacity = (self.terms.burst or self.limit) * self.window if self.limit else 0
        self.used = _ceil(self.drops, self.window)

    def _drops_at(self, time: int, limit: int) -> int:
        """It drains at an override's rate while that stands, and at `limit` after it."""
        record = self.record
        if record.use is None:
            return 0
        change = max(min(record.override_end, time), record.use_time)
        regained = (change - record.use_time) * record.override_limit + max(
            0, time - change
        ) * limit
        return max(0, int(record.use[0]) - regained)

    @property
    def room(self) -> int:
        return (self.capacity - self.drops) // self.window

    def _wait_to_regain(self, drops: int) -> int:
        return drops and (_ceil(drops, self.limit) if self.limit else NEVER)

    def wait_for(self, cost: int) -> int:
        may_stay = self.capacity - cost * self.window
        return NEVER if may_stay < 0 else self._wait_to_regain(self.drops - may_stay)

    def wait_until_idle(self) -> int:
        return self._wait_to_regain(self.drops)

    def end(self) -> int:
        record = self.record
        start = max(record.use_time, record.override_end)
        drops = record.limit and self._drops_at(start, record.limit)
        return drops and start + min(_ceil(drops, record.limit), 2 * MAX_WINDOW_MS)

    def check_force(self, cost: int, is_overridden: bool) -> None:
        super().check_force(cost, is_overridden)
        if is_overridden:
            return
        if not self.limit:
            raise ValueError("FORCE needs a LIMIT above 0: this bucket would never refill")
        if self.drops + cost * self.window > self.capacity + self.limit * MAX_WINDOW_MS:
            raise ValueError("COST would put the bucket more than 366 days in debt")

    def charge(self, cost: int, moment: int) -> tuple[int, int]:
        before, (_, charged, given) = self.drops, self.record.use or (0, 0, 0)
        self.store((before + cost * self.window, charged + cost, given))
        return charged + cost, given + before

    def give_back(self, part: Part, amount: int) -> bool:
        # Use drains oldest first, so what is left of this hit is the present use less all that
        # later hits charged. Refunds since this hit may have come out of those later charges, so
        # they are added back, except for as much as the older use could account for.
        _, charged, given = self.record.use
        own = self.drops + max(0, given - part.mark) - (charged - part.place) * self.window
        back = min(amount * self.window, own, self.drops)
        if back > 0:
            self.store((self.drops - back, charged, given + back))
        return bool(back > 0)

    def bring_up_to_date(self) -> None:
        """Stores the use as it is now, so that another rate can apply from here on."""
        if self.record.use is not None:
            self.store((self.drops, *self.record.use[1:]))


class Quota(Gauge):
    """Its state is the end of the period and the count."""

    period_end: int

    def read(self) -> None:
        self.period_end, count = self.record.use or (0, 0)
        if (until := self.terms.until_ms) is not None and until > self.record.use_time:
            self.period_end = min(self.period_end, until)
        self.used = count if self.period_end > self.time else 0

    def wait_for(self, cost: int) -> int:
        return NEVER if cost > self.limit else self.wait_until_idle()

    def wait_until_idle(self) -> int:
        return self.period_end - self.time if self.used else 0

    def end(self) -> int:
        end, count = self.record.use
        return int(count and end)

    def charge(self, cost: int, moment: int) -> tuple[int, int]:
        terms, end = self.terms, self.period_end
        if self.is_idle:
            end = period_end(self.window, terms.months, terms.zone, terms.until_ms, self.time)
        self.store((end, self.used + cost))
        return 0, 0

    def give_back(self, part: Part, amount: int) -> bool:
        self.record.use = self.record.use[0], max(0, self.used - amount)
        self.read()
        return True


class Slots(Gauge):
    """Its state is the end of each lease, by the serial number of its holder."""

    def read(self) -> None:
        stored: dict[int, int] = self.record.use or {}
        self.leases = {serial: end for serial, end in stored.items() if end > self.time}
        self.used = len(self.leases)

    @property
    def room(self) -> int:
        return min(self.limit, MAX_SLOTS) - self.used

    def wait_for(self, cost: int) -> int:
        # Nobody knows when a holder will release, so this is a hint.
        return min(_SLOT_HINT, min(self.leases.values()) - self.time) if self.limit else NEVER

    def wait_until_idle(self) -> int:
        return max(self.leases.values(), default=self.time) - self.time

    def end(self) -> int:
        return max(self.leases.values(), default=0)

    def charge(self, cost: int, moment: int) -> tuple[int, int]:
        serial = next(serial_numbers)
        self.set_lease(serial, max(self.time, moment) + self.terms.lease_ms)
        return 0, serial

    def give_back(self, part: Part, amount: int) -> bool:
        return False

    def set_lease(self, serial: int, end: int) -> None:
        self.record.use = {**self.leases, serial: end}
        self.record.size = 1 + self.used // 4
        self.read()


GAUGES: dict[str, type[Gauge]] = {
    "log": Log,
    "slide": Slide,
    "bucket": Bucket,
    "quota": Quota,
    "concurrent": Slots,
}
