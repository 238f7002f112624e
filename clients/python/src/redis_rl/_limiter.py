"""`Limiter` and `AsyncLimiter`, which both leave the work to an `Engine`."""

import weakref
from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypedDict, cast
from urllib.parse import parse_qsl, urlsplit

import redis
import redis.asyncio

from . import _settings, _waiting
from ._acquire import Acquisition, AsyncAcquisition
from ._decision import Decision, Usage
from ._engine import Cost, DecisionCallback, Engine, Who
from ._hit import PEEK
from ._rules.identity import IdentityValue
from ._rules.rule import Moment, OnError, Rule
from ._settings import Count, Seconds
from ._stores.memory import Memory
from ._stores.network.blocking import run
from ._stores.network.endpoint import layout_of
from ._stores.opened import Opened, PerLoop, PerProcess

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
    _stores_class: type[Opened]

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
        target = client if isinstance(client, Memory) else layout_of(client, self._api)
        seconds = _settings.milliseconds("deadline", deadline) / 1000
        stores = self._stores_class(target, seconds)
        self._engine = Engine(stores, prefix, on_error, on_decision)
        weakref.finalize(self._engine, stores.close).atexit = False

    @classmethod
    def from_url(cls, url: str, **options: "Unpack[LimiterOptions]") -> "Self":
        """For one server at a `redis://`, `rediss://` or `unix://` URL, or for `memory://`."""
        parts = urlsplit(url := url.strip())
        if parts.scheme != "memory":
            return cls(cls._api.Redis.from_url(url), **options)
        settings: dict[str, Any] = dict(parse_qsl(parts.query, keep_blank_values=True))
        if parts.netloc or parts.path.strip("/") or settings.keys() - {"max_keys"}:
            raise ValueError(f"write memory:// or memory://?max_keys=100000, not {url!r}")
        return cls(Memory(**settings), **options)

    def clear(self) -> None:
        """Forgets all that a `memory://` limiter holds, as between two tests."""
        memory = self._engine.stores.target
        if not isinstance(memory, Memory):
            raise TypeError("clear() is for memory://; on Redis, reset one identity at a time")
        memory.clear()


class Limiter(_BaseLimiter):
    """Rate limits for blocking code. Threads and forked workers may share one.

    A call takes an identity and its rules, or a mapping from several identities to their rules.
    """

    _api = redis
    _stores_class = PerProcess

    def hit(self, identity: Who, *rules: Rule | str, **options: "Unpack[HitOptions]") -> Decision:
        """Charges every rule, or none."""
        return run(self._engine.hit(self._engine.direct_hit(identity, rules, options)))

    def peek(self, identity: Who, *rules: Rule | str, **options: "Unpack[HitOptions]") -> Decision:
        """What `hit` would decide, without charging."""
        return run(self._engine.judge(self._engine.direct_hit(identity, rules, options), PEEK))

    def charge(
        self, identity: Who, *rules: Rule | str, **options: "Unpack[HitOptions]"
    ) -> Decision:
        """Records a cost that has been incurred, even past the limit."""
        return run(self._engine.force(self._engine.direct_hit(identity, rules, options)))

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
        hit = self._engine.direct_hit(identity, rules, options)
        return run(_waiting.wait(self._engine, hit, timeout))

    def acquire(
        self,
        identity: Who,
        *rules: Rule | str,
        timeout: float | None = None,
        **options: "Unpack[HitOptions]",
    ) -> Acquisition:
        """`wait` as a `with` block or a decorator, which holds the hit's slots until it ends."""
        return Acquisition(self._engine, self._engine.direct_hit(identity, rules, options), timeout)

    def settle(self, decision: Decision | None, cost: Cost = None, **costs: Count) -> bool:
        """Corrects an allowed hit to its true cost, even past the limit.

        False if that was done before, or could not be done. It is always safe to try again.
        """
        return run(self._engine.settle(decision, cost, costs))

    def refund(self, decision: Decision | None) -> bool:
        """Gives an allowed hit back, with its slots. Answers like `settle`."""
        return run(self._engine.refund(decision))

    def renew(self, decision: Decision | None) -> bool:
        """Starts the leases of a hit's slots again. False if one has lapsed, or Redis failed."""
        return run(self._engine.renew(decision))

    def release(self, decision: Decision | None) -> bool:
        """Frees a hit's slots. False if it holds none, or Redis failed."""
        return run(self._engine.release(decision))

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
        """Gives the identity another limit for a while; 0 ends that. Raises like `usage`."""
        run(self._engine.override(identity, rule, limit, seconds, route))

    def ban(self, identity: IdentityValue, seconds: Seconds) -> None:
        """Has every rule deny the identity for a while; 0 ends that. Raises like `usage`."""
        run(self._engine.ban(identity, seconds))

    def reset(self, identity: IdentityValue, *rules: Rule | str, route: str | None = None) -> None:
        """Forgets the use and the bans of these rules, or of all. Raises like `usage`."""
        run(self._engine.reset(identity, rules, route))

    def close(self) -> None:
        """Closes the limiter's connections. A later call opens new ones."""
        self._engine.stores.close()

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class AsyncLimiter(_BaseLimiter):
    """`Limiter` for asyncio, on a `redis.asyncio` client. It may be made before any loop runs.

    A charge, settlement, refund or release that has begun completes even if its task is cancelled.
    """

    _api = redis.asyncio
    _stores_class = PerLoop

    async def hit(
        self, identity: Who, *rules: Rule | str, **options: "Unpack[HitOptions]"
    ) -> Decision:
        """See `Limiter.hit`."""
        return await self._engine.hit(self._engine.direct_hit(identity, rules, options))

    async def peek(
        self, identity: Who, *rules: Rule | str, **options: "Unpack[HitOptions]"
    ) -> Decision:
        """See `Limiter.peek`."""
        return await self._engine.judge(self._engine.direct_hit(identity, rules, options), PEEK)

    async def charge(
        self, identity: Who, *rules: Rule | str, **options: "Unpack[HitOptions]"
    ) -> Decision:
        """See `Limiter.charge`."""
        return await self._engine.force(self._engine.direct_hit(identity, rules, options))

    async def wait(
        self,
        identity: Who,
        *rules: Rule | str,
        timeout: float | None = None,
        **options: "Unpack[HitOptions]",
    ) -> Decision:
        """See `Limiter.wait`. A wait that is cancelled is refunded."""
        hit = self._engine.direct_hit(identity, rules, options)
        return await _waiting.wait(self._engine, hit, timeout)

    def acquire(
        self,
        identity: Who,
        *rules: Rule | str,
        timeout: float | None = None,
        **options: "Unpack[HitOptions]",
    ) -> AsyncAcquisition:
        """`wait` as an `async with` block or a decorator, which holds the slots until it ends."""
        hit = self._engine.direct_hit(identity, rules, options)
        return AsyncAcquisition(self._engine, hit, timeout)

    async def settle(self, decision: Decision | None, cost: Cost = None, **costs: Count) -> bool:
        """See `Limiter.settle`."""
        return await self._engine.settle(decision, cost, costs)

    async def refund(self, decision: Decision | None) -> bool:
        """See `Limiter.refund`."""
        return await self._engine.refund(decision)

    async def renew(self, decision: Decision | None) -> bool:
        """See `Limiter.renew`."""
        return await self._engine.renew(decision)

    async def release(self, decision: Decision | None) -> bool:
        """See `Limiter.release`."""
        return await self._engine.release(decision)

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

    async def ban(self, identity: IdentityValue, seconds: Seconds) -> None:
        """See `Limiter.ban`."""
        await self._engine.ban(identity, seconds)

    async def reset(
        self, identity: IdentityValue, *rules: Rule | str, route: str | None = None
    ) -> None:
        """See `Limiter.reset`."""
        await self._engine.reset(identity, rules, route)

    async def aclose(self) -> None:
        """Closes the connections of the running loop. A later call opens new ones."""
        await cast(PerLoop, self._engine.stores).aclose()

    async def __aenter__(self) -> "Self":
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()
