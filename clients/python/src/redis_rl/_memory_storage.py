"""The storage of Sanic's limiter list that needs no server."""

import time
from collections.abc import Callable

from . import _core
from ._decision import Decision
from ._engine import Engine, Memory
from ._identity import IdentityValue, as_identity, encode
from ._limiter import AsyncLimiter
from ._rule import Count, Seconds, as_rules, plain, rate_text


class MemoryStorage:
    """Exact sliding windows for one process. Threads may share it.

    Expired keys are dropped as it is used, and it has room for about `max_keys`.
    """

    def __init__(
        self, *, max_keys: int = 100_000, clock: Callable[[], float] = time.monotonic
    ) -> None:
        if not (max_keys := _core.count("max_keys", max_keys)):
            raise ValueError("max_keys must be at least 1")
        self.limiter = AsyncLimiter(Memory(max_keys, clock))

    @property
    def key_count(self) -> int:
        return self.limiter._engine.core.key_count

    def incr(self, key: str, window: Seconds) -> int:
        """Records a hit and returns how many are less than `window` seconds old."""
        return self.limiter._engine.core.count_in_memory(_core.Command(*bare_count(key, window)))

    async def hit(self, key: IdentityValue, limit: Count, window: Seconds) -> Decision:
        """Records a hit only if it fits."""
        return await hit_window(self.limiter._engine, key, limit, window)

    def cleanup_expired(self, window: Seconds | None = None) -> None:
        """Drops expired keys now. Each key knows its own window, so `window` is not needed."""
        self.limiter._engine.core.drop_expired()


def bare_count(key: str, window: Seconds) -> tuple[bytes, ...]:
    seconds = _core.milliseconds("window", plain(window)) / 1000
    return b"RL.FIXED", encode(str(key)), str(seconds).encode()


async def hit_window(
    engine: Engine, key: IdentityValue, limit: Count, window: Seconds, failure: object = None
) -> Decision:
    """With a `failure`, Redis is not asked, and the outage policy decides."""
    record, (rule,) = _core.Record(), as_rules(rate_text(limit, window))
    job = engine.core.admit_to_logs(record, [(as_identity(key), rule._terms, rule.limit)])
    if failure is None:
        return await engine.decide(job, record, [rule])
    step = job.step()
    engine.report(
        decision := Decision(step if type(step) is bool else job.step(failure), record, 0)
    )
    return decision
