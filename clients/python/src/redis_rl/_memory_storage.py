"""The storage of Sanic's limiter list that needs no server."""

import time
from collections.abc import Callable

from ._decision import Decision
from ._hit import FORCE, Call, Charge
from ._limiter import AsyncLimiter
from ._primitives import hit_window
from ._rules.identity import IdentityValue, encode
from ._rules.rule import as_rules, rate_text
from ._settings import MAX_COUNT, Count, Seconds
from ._stores.memory import MAX_KEYS, Memory


class MemoryStorage:
    """Exact sliding windows for one process. Threads may share it.

    Expired keys are dropped as it is used, and it holds at most `max_keys`.
    """

    def __init__(
        self, *, max_keys: int = MAX_KEYS, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._memory = Memory(max_keys, clock)
        self.limiter = AsyncLimiter(self._memory)

    @property
    def key_count(self) -> int:
        return len(self._memory)

    def incr(self, key: str, window: Seconds) -> int:
        """Records a hit and returns how many are less than `window` seconds old."""
        (rule,) = as_rules(rate_text(MAX_COUNT, window))
        call = Call([Charge(rule, encode(str(key)), rule.terms, 1)])
        _, rows = call.read(self._memory.execute(call.judge(FORCE).words))
        return MAX_COUNT - rows[0][1]

    async def hit(self, key: IdentityValue, limit: Count, window: Seconds) -> Decision:
        """Records a hit only if it fits."""
        return await hit_window(self.limiter._engine, key, limit, window)

    def cleanup_expired(self, window: Seconds | None = None) -> None:
        """Drops expired keys now. Each key knows its own window, so `window` is not needed."""
        self._memory.drop_expired()
