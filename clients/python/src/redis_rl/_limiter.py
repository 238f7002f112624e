"""`Limiter` and `AsyncLimiter`, which both leave the work to an `Engine`."""

from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypedDict

import redis
import redis.asyncio

from . import _core
from ._acquire import Acquisition, AsyncAcquisition
from ._decision import Decision, Usage
from ._engine import Cost, DecisionCallback, Engine, Memory, Who
from ._identity import IdentityValue
from ._network.blocking import run
from ._network.endpoint import Layout, layout_of, layout_of_url
from ._rule import Count, Moment, OnError, Rule, Seconds

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

DEFAULT_DEADLINE = 0.25
DEFAULT_PREFIX = "rl:"


class LimiterOptions(TypedDict, total=False):
    prefix: str
    deadline: Seconds
    on_error: OnError
    on_decision: DecisionCallback | None


class HitOptions(TypedDict, total=False):
    """All but `route` are one value for every rule, or a mapping by rule name."""

    cost: Cost
    limit: Count | Mapping[str, Count | None] | None
    period_end: Moment | Mapping[str, Moment | None] | None
    route: str | None
    """The route or group whose count is meant, such as `POST/login`."""


class _BaseLimiter:
    _api: ModuleType

    def __init__(
        self,
        client: Any,
        *,
        prefix: str = DEFAULT_PREFIX,
        deadline: Seconds = DEFAULT_DEADLINE,
        on_error: OnError = "local",
        on_decision: DecisionCallback | None = None,
    ) -> None:
        """
        Args:
            client: a redis-py `Redis`, `RedisCluster` or `Sentinel.master_for()`. Only its
                settings are used: the limiter opens connections of its own, when it needs them.
            prefix: starts every key.
            deadline: how many seconds a call waits for Redis.
            on_error: when Redis fails, limit the hit in `local` memory, `allow` it or `deny` it.
            on_decision: is called with the decision on every hit.
        """
        store = client if isinstance(client, Memory | Layout) else layout_of(client, self._api)
        is_async = self._api is redis.asyncio
        self._engine = Engine(store, is_async, prefix, deadline, on_error, on_decision)

    @classmethod
    def from_url(cls, url: str, **options: "Unpack[LimiterOptions]") -> "Self":
        """For a `redis://`, `rediss://`, `redis+sentinel://`, `unix://` or `memory://` URL."""
        parts = _core.read_url(url)
        is_memory = "max_keys" in parts
        return cls(Memory(**parts) if is_memory else layout_of_url(parts, cls._api), **options)

    def clear(self) -> None:
        """Forgets all that a `memory://` limiter holds, as between two tests."""
        if self._engine.layout is not None:
            raise TypeError("clear() is for memory://; on Redis, reset one identity at a time")
        self._engine.core.clear_memory()


class Limiter(_BaseLimiter):
    """Rate limits for blocking code. Threads and forked workers may share one.

    A call takes an identity and its rules, or a mapping from several identities to their rules.
    """

    _api = redis

    def hit(self, identity: Who, *rules: Rule | str, **options: "Unpack[HitOptions]") -> Decision:
        """Charges every rule, or none."""
        return run(self._engine.judge("hit", identity, rules, options))

    def peek(self, identity: Who, *rules: Rule | str, **options: "Unpack[HitOptions]") -> Decision:
        """What `hit` would decide, without charging."""
        return run(self._engine.judge("peek", identity, rules, options))

    def charge(
        self, identity: Who, *rules: Rule | str, **options: "Unpack[HitOptions]"
    ) -> Decision:
        """Records a cost that has been incurred, even past the limit."""
        return run(self._engine.judge("charge", identity, rules, options))

    def wait(
        self,
        identity: Who,
        *rules: Rule | str,
        timeout: float | None = None,
        **options: "Unpack[HitOptions]",
    ) -> Decision:
        """Blocks until it is this hit's turn, also through an outage.

        Raises `NeverFitsError`, or `WaitTimeoutError` as soon as `timeout` seconds cannot do.
        """
        return run(self._engine.judge("wait", identity, rules, options, timeout))

    def acquire(
        self,
        identity: Who,
        *rules: Rule | str,
        timeout: float | None = None,
        **options: "Unpack[HitOptions]",
    ) -> Acquisition:
        """`wait` as a `with` block or a decorator, which holds the hit's slots until it ends."""
        return Acquisition(self._engine, identity, rules, options, timeout)

    def settle(self, decision: Decision | None, cost: Cost = None, **costs: Count) -> bool:
        """Corrects an allowed hit to its true cost, even past the limit.

        False if that was done before, or may not have reached Redis. One that certainly did not
        is kept until Redis is back.
        """
        return run(self._engine.settle(decision, cost, costs))

    def refund(self, decision: Decision | None) -> bool:
        """Gives an allowed hit back, with its slots. Answers like `settle`."""
        return run(self._engine.follow_up("refund", decision))

    def renew(self, decision: Decision | None) -> bool:
        """Starts the leases of a hit's slots again. False if one has lapsed, or Redis failed."""
        return run(self._engine.follow_up("renew", decision))

    def release(self, decision: Decision | None) -> bool:
        """Frees a hit's slots. False if it holds none."""
        return run(self._engine.follow_up("release", decision))

    def usage(self, identity: IdentityValue) -> Usage:
        """Every rule that the identity has used. Raises `LimiterError` in an outage."""
        return run(self._engine.usage(identity))

    def override(
        self,
        identity: IdentityValue,
        rule: Rule | str,
        limit: Count,
        seconds: Seconds,
        *,
        route: str | None = None,
    ) -> None:
        """Gives the identity another limit for a while, or with `math.inf` until 0 ends that."""
        run(self._engine.override(identity, rule, limit, seconds, route))

    def ban(self, identity: IdentityValue, seconds: Seconds, *, only_longer: bool = False) -> None:
        """Has every rule deny the identity for a while; 0 ends that. Raises like `usage`.

        With `only_longer`, a ban that would end later stays as it is.
        """
        run(self._engine.ban(identity, seconds, only_longer))

    def reset(self, identity: IdentityValue, *rules: Rule | str, route: str | None = None) -> None:
        """Forgets the use and the bans of these rules, or of all. Raises like `usage`."""
        run(self._engine.reset(identity, rules, route))

    def close(self) -> None:
        """Sends what is owed to Redis, and closes the connections. A later call opens new ones."""
        run(self._engine.close())

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class AsyncLimiter(_BaseLimiter):
    """`Limiter` for asyncio, on a `redis.asyncio` client. It may be made before any loop runs.

    A charge, settlement, refund or release that has begun completes even if its task is cancelled.
    """

    _api = redis.asyncio

    async def hit(
        self, identity: Who, *rules: Rule | str, **options: "Unpack[HitOptions]"
    ) -> Decision:
        """See `Limiter.hit`."""
        return await self._engine.judge("hit", identity, rules, options)

    async def peek(
        self, identity: Who, *rules: Rule | str, **options: "Unpack[HitOptions]"
    ) -> Decision:
        """See `Limiter.peek`."""
        return await self._engine.judge("peek", identity, rules, options)

    async def charge(
        self, identity: Who, *rules: Rule | str, **options: "Unpack[HitOptions]"
    ) -> Decision:
        """See `Limiter.charge`."""
        return await self._engine.judge("charge", identity, rules, options)

    async def wait(
        self,
        identity: Who,
        *rules: Rule | str,
        timeout: float | None = None,
        **options: "Unpack[HitOptions]",
    ) -> Decision:
        """See `Limiter.wait`. A wait that is cancelled is refunded."""
        return await self._engine.judge("wait", identity, rules, options, timeout)

    def acquire(
        self,
        identity: Who,
        *rules: Rule | str,
        timeout: float | None = None,
        **options: "Unpack[HitOptions]",
    ) -> AsyncAcquisition:
        """`wait` as an `async with` block or a decorator, which holds the slots until it ends."""
        return AsyncAcquisition(self._engine, identity, rules, options, timeout)

    async def settle(self, decision: Decision | None, cost: Cost = None, **costs: Count) -> bool:
        """See `Limiter.settle`."""
        return await self._engine.settle(decision, cost, costs)

    async def refund(self, decision: Decision | None) -> bool:
        """See `Limiter.refund`."""
        return await self._engine.follow_up("refund", decision)

    async def renew(self, decision: Decision | None) -> bool:
        """See `Limiter.renew`."""
        return await self._engine.follow_up("renew", decision)

    async def release(self, decision: Decision | None) -> bool:
        """See `Limiter.release`."""
        return await self._engine.follow_up("release", decision)

    async def usage(self, identity: IdentityValue) -> Usage:
        """See `Limiter.usage`."""
        return await self._engine.usage(identity)

    async def override(
        self,
        identity: IdentityValue,
        rule: Rule | str,
        limit: Count,
        seconds: Seconds,
        *,
        route: str | None = None,
    ) -> None:
        """See `Limiter.override`."""
        await self._engine.override(identity, rule, limit, seconds, route)

    async def ban(
        self, identity: IdentityValue, seconds: Seconds, *, only_longer: bool = False
    ) -> None:
        """See `Limiter.ban`."""
        await self._engine.ban(identity, seconds, only_longer)

    async def reset(
        self, identity: IdentityValue, *rules: Rule | str, route: str | None = None
    ) -> None:
        """See `Limiter.reset`."""
        await self._engine.reset(identity, rules, route)

    async def aclose(self) -> None:
        """See `Limiter.close`. It closes the connections of the running loop."""
        await self._engine.close()

    async def __aenter__(self) -> "Self":
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()
