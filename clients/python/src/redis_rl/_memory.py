"""Limits kept in this process: for one worker, for tests, and for `on_error="local"`."""

import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Sequence

from . import _settings
from ._check import Check
from ._decision import NEVER, Decision, Origin, Verdict
from ._keys import IdentityValue, as_identity, encode
from ._rate import rate_text
from ._rule import as_rules
from ._settings import Count, Seconds

# Hits closer than this share of the window become one entry, which bounds a log's size.
_MAX_ENTRIES = 65_536


class _Log:
    """The hits of one key, oldest first, as `[time_ms, cost]`."""

    __slots__ = ("entries", "opened_ms", "used")

    def __init__(self) -> None:
        self.entries: deque[list[int]] = deque()
        self.opened_ms = self.used = 0

    def forget_until(self, time_ms: int) -> None:
        while self.entries and self.entries[0][0] <= time_ms:
            self.used -= self.entries.popleft()[1]

    def add(self, now_ms: int, cost: int, window_ms: int) -> None:
        if self.entries and now_ms - self.opened_ms <= window_ms // _MAX_ENTRIES:
            self.entries[-1] = [now_ms, self.entries[-1][1] + cost]
        else:
            self.entries.append([now_ms, cost])
            self.opened_ms = now_ms
        self.used += cost

    def give_back(self, cost: int, until_ms: int) -> None:
        for entry in reversed(self.entries):
            if not cost:
                return
            if entry[0] <= until_ms:
                units = min(cost, entry[1])
                entry[1] -= units
                self.used -= units
                cost -= units

    def time_of_unit(self, units: int) -> int:
        """When the hit was made that, once forgotten, has freed `units`."""
        for time_ms, cost in self.entries:
            units -= cost
            if units <= 0:
                return time_ms
        raise AssertionError("more units than are in use")


def _shape(check: Check) -> tuple[int, int]:
    """The limit and the window of the sliding log that stands in for any algorithm."""
    burst, window_ms = check.rule.burst, check.rule.rate.window_ms
    if burst is None or not check.limit:
        return check.limit, window_ms
    return burst, max(1, -(-window_ms * burst // check.limit))


class MemoryStorage:
    """Exact sliding windows for one process. Threads may share it.

    Expired keys are dropped as it is used. Beyond `max_keys` live keys, the one that would
    expire first is forgotten.
    """

    def __init__(
        self, *, max_keys: int = 100_000, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._max_keys = _settings.count("max_keys", max_keys)
        if not self._max_keys:
            raise ValueError("max_keys must be at least 1")
        self._clock = clock
        self._lock = threading.Lock()
        # One table for each window, in order of last hit, so that keys expire from the front.
        self._tables: dict[int, OrderedDict[bytes, _Log]] = {}

    @property
    def key_count(self) -> int:
        return sum(map(len, self._tables.values()))

    def incr(self, key: str, window: Seconds) -> int:
        """Records a hit and returns how many are less than `window` seconds old."""
        window_ms = _settings.milliseconds("window", window)
        with self._lock:
            return self._add(encode(str(key)), window_ms, 1, self._advance()).used

    async def hit(self, key: IdentityValue, limit: Count, window: Seconds) -> Decision:
        """Records a hit only if it fits."""
        (rule,) = as_rules(rate_text(limit, window))
        check = Check(rule, rule.key_for(b"", as_identity(key)), rule.limit, 1)
        return self._decide([check])

    def cleanup_expired(self, window: Seconds | None = None) -> None:
        """Drops expired keys now. Each key knows its own window, so `window` is not needed."""
        with self._lock:
            self._advance()

    def _decide(self, checks: Sequence[Check]) -> Decision:
        verdicts = self._hit([check for check in checks if not check.rule.shadow], "memory")
        for check in checks:
            if check.rule.shadow:
                verdicts += self._hit([check], "memory")
        return Decision(verdicts)

    def _hit(self, checks: Sequence[Check], origin: Origin) -> list[Verdict]:
        """Charges every check, or none."""
        with self._lock:
            now_ms = self._advance()
            verdicts = [Verdict(check, self._judge(check, now_ms), origin) for check in checks]
            fits = all(verdict.allowed for verdict in verdicts)
            for verdict in verdicts:
                check, ban_ms = verdict.check, verdict.rule.ban_ms
                if fits and check.cost:
                    window_ms = _shape(check)[1]
                    self._add(check.key, window_ms, check.cost, now_ms)
                    verdict.remaining -= check.cost
                    verdict.reset_after_ms = window_ms
                elif ban_ms and not verdict.allowed and not self._ban_left_ms(check, now_ms):
                    self._add(check.ban_key, ban_ms, 1, now_ms)
                    verdict.remaining = 0
            return verdicts

    def _peek(self, checks: Sequence[Check], origin: Origin) -> list[Verdict]:
        with self._lock:
            now_ms = self._advance()
            return [Verdict(check, self._judge(check, now_ms), origin) for check in checks]

    def _force(self, check: Check) -> None:
        with self._lock:
            self._add(check.key, _shape(check)[1], check.cost, self._advance())

    def _refund(self, check: Check, age_ms: int) -> None:
        with self._lock:
            now_ms = self._advance()
            window_ms = _shape(check)[1]
            # The hit may have been merged into a slightly later entry.
            until_ms = now_ms - age_ms + window_ms // _MAX_ENTRIES
            self._log(check.key, window_ms, now_ms).give_back(check.cost, until_ms)

    def _forget(self, keys: Sequence[bytes]) -> None:
        with self._lock:
            for table in self._tables.values():
                for key in keys:
                    table.pop(key, None)

    def _judge(self, check: Check, now_ms: int) -> tuple[int, int, int, int]:
        limit, window_ms = _shape(check)
        log = self._log(check.key, window_ms, now_ms)
        remaining = max(0, limit - log.used)
        reset_ms = log.entries[-1][0] + window_ms - now_ms if log.used else 0
        excess = log.used + check.cost - limit
        ban_ms = self._ban_left_ms(check, now_ms)
        if excess <= 0 and not ban_ms:
            return 1, remaining, 0, reset_ms
        if ban_ms:
            remaining = 0
        ban_ms = ban_ms or check.rule.ban_ms or 0
        if check.cost > limit:
            return 0, remaining, NEVER, max(reset_ms, ban_ms)
        wait_ms = log.time_of_unit(excess) + window_ms - now_ms if excess > 0 else 0
        if check.rule.algorithm == "quota":
            wait_ms = min(wait_ms, check.time_left_ms)
        return 0, remaining, max(wait_ms, ban_ms), max(reset_ms, ban_ms)

    def _ban_left_ms(self, check: Check, now_ms: int) -> int:
        ban_ms = check.rule.ban_ms
        if ban_ms is None:
            return 0
        log = self._log(check.ban_key, ban_ms, now_ms)
        return log.entries[-1][0] + ban_ms - now_ms if log.used else 0

    def _log(self, key: bytes, window_ms: int, now_ms: int) -> _Log:
        table = self._tables.get(window_ms)
        log = table[key] if table and key in table else _Log()
        log.forget_until(now_ms - window_ms)
        return log

    def _add(self, key: bytes, window_ms: int, cost: int, now_ms: int) -> _Log:
        log = self._log(key, window_ms, now_ms)
        if not log.entries and self.key_count >= self._max_keys:
            soonest = min(filter(self._tables.get, self._tables), key=self._first_expiry_ms)
            self._tables[soonest].popitem(last=False)
        log.add(now_ms, cost, window_ms)
        table = self._tables.setdefault(window_ms, OrderedDict())
        table[key] = log
        table.move_to_end(key)
        return log

    def _first_expiry_ms(self, window_ms: int) -> int:
        return next(iter(self._tables[window_ms].values())).entries[-1][0] + window_ms

    def _advance(self) -> int:
        """Reads the clock and drops the keys that have expired."""
        now_ms = int(self._clock() * 1000)
        for window_ms, table in list(self._tables.items()):
            while table and self._first_expiry_ms(window_ms) <= now_ms:
                table.popitem(last=False)
            if not table:
                del self._tables[window_ms]
        return now_ms
