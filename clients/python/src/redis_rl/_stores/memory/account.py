"""One rule in one key during a command: its clock, override, booking and ban."""

from collections.abc import Callable

from ..._rules.policy import Terms
from ..._settings import DAY_MS, MAX_COUNT
from .gauges import GAUGES, NEVER, Bucket, Gauge, Part, Slots, serial_numbers
from .keys import Key
from .record import Record

# A rule whose last write is further ahead of the clock than this and its window starts afresh.
_CLOCK_TOLERANCE = 60_000


def _later(wait: int, behind: int) -> int:
    return wait if wait in (0, NEVER) else wait + behind


class Row:
    """One rule's answer."""

    def __init__(self, remaining: int, retry_after: int, reset_after: int, limit: int) -> None:
        self.allowed = not retry_after
        self.remaining, self.limit = remaining, limit
        self.retry_after, self.reset_after = retry_after, reset_after

    def lock(self, wait: int) -> None:
        self.allowed, self.remaining = False, 0
        self.retry_after, self.reset_after = (
            max(self.retry_after, wait),
            max(self.reset_after, wait),
        )

    def reply(self) -> list[int]:
        waits = [
            -1 if w == NEVER else min(w, MAX_COUNT) for w in (self.retry_after, self.reset_after)
        ]
        return [int(self.allowed), self.remaining, *waits, self.limit]


class Account:
    def __init__(self, key: Key, terms: Terms, now: int) -> None:
        self.key, self.terms, self.now = key, terms, now
        self.part: Part | None = None
        self.is_new = terms.identity not in key.records
        record = key.records.get(terms.identity) or Record(terms)
        is_in_months = terms.months and terms.algorithm == "quota"
        self._window = terms.months * 31 * DAY_MS if is_in_months else terms.window_ms
        if record.last_write > now + _CLOCK_TOLERANCE + self._window:
            record = record.afresh()
        self.record = record
        self._present = max(now, record.last_write)
        """The caller's time, unless the clock has stepped back."""
        self._time = max(self._present, record.booked)
        self.is_overridden = record.override_end > self._present
        self.limit = record.override_limit if self.is_overridden else terms.limit
        self.gauge = self._read(self.limit, self._time)

    def _read(self, limit: int, time: int) -> Gauge:
        return GAUGES[self.terms.algorithm](self.record, self.terms, limit, time)

    @property
    def is_booked(self) -> bool:
        return self._time > self._present

    def left_until(self, end: int) -> int:
        return end - self.now if end > self._present else 0

    @property
    def ban_left(self) -> int:
        """The time left of the rule's ban or of its key's. A shadow rule has neither."""
        left = max(self.left_until(self.record.ban_end), self.key.ban_end - self.now)
        return 0 if self.terms.shadow else left

    def wait_for(self, cost: int) -> int:
        """The shortest wait after which a hit of `cost` passes, bans aside."""
        for_turn = self._time - self.now if cost and self.is_booked else 0
        if cost <= self.gauge.room:
            return for_turn
        if self.limit or not self.is_overridden:
            return max(for_turn, _later(self.gauge.wait_for(cost), self._time - self.now))
        return self._after_override(lambda gauge: 0 if cost <= gauge.room else gauge.wait_for(cost))

    def _after_override(self, wait: Callable[[Gauge], int]) -> int:
        time = max(self._time, self.record.override_end)
        return max(
            _later(wait(self._read(self.terms.limit, time)), time - self.now), time - self.now
        )

    def row(self, retry_after: int = 0) -> Row:
        behind = self._time - self.now
        reset_after = _later(self.gauge.wait_until_idle(), behind)
        if reset_after == NEVER and self.is_overridden:
            reset_after = self._after_override(lambda gauge: gauge.wait_until_idle())
        if self.is_booked:
            return Row(0, retry_after, max(reset_after, behind), self.limit)
        return Row(max(0, self.gauge.room), retry_after, reset_after, self.limit)

    def book(self, moment: int) -> None:
        """Makes the next charge one for `moment`, and holds later hits back until then."""
        if moment > self._time:
            self._time = self.record.booked = moment
            self.gauge = self._read(self.limit, moment)

    def charge(self, cost: int, moment: int) -> None:
        self.part = Part()
        if cost:
            if self.gauge.is_idle:
                self.record.generation, self.record.use = next(serial_numbers), None
            self.part = Part(cost, self.record.generation, *self.gauge.charge(cost, moment))
            self.record.limit = self.terms.limit
            self._write()

    def settle(self, part: Part, cost: int) -> None:
        if cost >= part.cost:
            self.charge(cost - part.cost, self.now)
        elif (
            part.generation == self.record.generation
            and not self.gauge.is_idle
            and self.gauge.give_back(part, part.cost - cost)
        ):
            self._write()

    def lease_end(self, part: Part) -> int:
        """0 if the hit holds no slot."""
        return self.gauge.leases.get(part.mark, 0) if isinstance(self.gauge, Slots) else 0

    def renew(self, part: Part) -> None:
        if 0 < self.lease_end(part) < self._present + self.terms.lease_ms:
            self._set_lease(part, self._present + self.terms.lease_ms)

    def release(self, part: Part) -> None:
        if self.lease_end(part):
            self._set_lease(part, 0)

    def _set_lease(self, part: Part, end: int) -> None:
        assert isinstance(self.gauge, Slots)
        self.gauge.set_lease(part.mark, end)
        self._write()

    def wait_of_ban(self) -> int:
        """Until the end of a ban that starts now."""
        return self._present + (self.terms.ban_ms or 0) - self.now

    def ban(self) -> None:
        self.record.ban_end = self.now + self.wait_of_ban()
        self._write_mark()

    def override(self, limit: int, duration: int) -> None:
        if duration or self.is_overridden:
            if isinstance(self.gauge, Bucket):
                self.gauge.bring_up_to_date()
            self.record.override_limit = limit
            self.record.override_end = duration and self._present + duration
            self._write_mark()

    def _write_mark(self) -> None:
        """Records that a ban or an override was set. A rule may have either without any use."""
        if self.gauge.is_idle:
            self.record.limit, self.record.use = self.terms.rate_limit, None
        self._write()

    def _write(self) -> None:
        record = self.record
        if record.last_write < self._present:
            record.written = self._present
        use_end = 0 if record.use is None else self.gauge.end()
        record.end = record.kept_until = max(
            use_end, record.booked, record.ban_end, record.override_end
        )
        if isinstance(self.gauge, Bucket) and record.end > self.now:
            # Keep the record a little past its end, as Redis does. A later call with a lower limit
            # drains the bucket more slowly, and so may still find use in it.
            record.kept_until += min(self._window, max(record.end - self.now, _CLOCK_TOLERANCE))
        self.key.records[self.terms.identity] = record
