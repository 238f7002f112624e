"""The two public faces of the engine."""

import asyncio
import os
import weakref
from contextlib import suppress
from functools import partial
from typing import TypeVar

import redis
import redis.asyncio

from . import _settings
from ._decision import Decision
from ._engine import Cost, DecisionCallback, Engine
from ._keys import IdentityValue
from ._net.aio import AsyncRuntime
from ._net.blocking import BlockingRuntime, run
from ._net.endpoint import Layout, layout_of
from ._net.routers import Router, open_router
from ._rule import Rule
from ._settings import Count, Seconds

_L = TypeVar("_L", bound="Limiter")
_A = TypeVar("_A", bound="AsyncLimiter")

DEFAULT_DEADLINE = 0.25
DEFAULT_PREFIX = "rl:"


class _PerProcess:
    """A forked child starts afresh, without its parent's sockets, locks and threads."""

    def __init__(self, layout: Layout, deadline: float) -> None:
        self._layout = layout
        self._deadline = deadline
        self._routers: dict[int, Router] = {}

    def router(self) -> Router:
        pid = os.getpid()
        return self._routers.get(pid) or self._routers.setdefault(
            pid, open_router(self._layout, BlockingRuntime(self._deadline))
        )

    def close(self) -> None:
        if router := self._routers.pop(os.getpid(), None):
            router.close()


class _PerLoop:
    """A connection works only on the loop that opened it. A forked child runs a loop of its own."""

    def __init__(self, layout: Layout, deadline: float) -> None:
        self.layout = layout
        self._deadline = deadline
        self._open: dict[asyncio.AbstractEventLoop, tuple[Router, AsyncRuntime]] = {}

    def router(self) -> Router:
        loop = asyncio.get_running_loop()
        if loop not in self._open:
            for other in list(self._open):
                if other.is_closed():
                    self._open.pop(other, None)
            runtime = AsyncRuntime(self._deadline)
            self._open[loop] = open_router(self.layout, runtime), runtime
        return self._open[loop][0]

    def close_here(self) -> list["asyncio.Task[None]"]:
        """Closes the running loop's connections, and returns the tasks that are winding down."""
        opened = self._open.pop(asyncio.get_running_loop(), None)
        if opened is None:
            return []
        opened[0].close()
        return opened[1].cancel_tasks()

    def close_everywhere(self) -> None:
        for loop in list(self._open):
            with suppress(RuntimeError):  # The loop is closed.
                loop.call_soon_threadsafe(self.close_here)


class Limiter:
    """Rate limits for blocking code. Threads and forked workers may share one.

    Args:
        client: a redis-py `Redis`, `RedisCluster` or `Sentinel.master_for()`. Only its settings
            are used: the limiter opens connections of its own, when it first needs them.
        prefix: starts every key.
        deadline: how many seconds a call waits for Redis.
        on_error: when Redis fails, `allow` or `deny` the hit, or limit it in `local` memory.
        on_decision: is called with the decision on every hit.
    """

    def __init__(
        self,
        client: redis.Redis | redis.RedisCluster,
        *,
        prefix: str = DEFAULT_PREFIX,
        deadline: Seconds = DEFAULT_DEADLINE,
        on_error: str = "allow",
        on_decision: DecisionCallback | None = None,
    ) -> None:
        seconds = _settings.milliseconds("deadline", deadline) / 1000
        self._connections = _PerProcess(layout_of(client, redis), seconds)
        self._engine = Engine(
            self._connections.router, prefix=prefix, on_error=on_error, on_decision=on_decision
        )
        weakref.finalize(self, self._connections.close).atexit = False

    @classmethod
    def from_url(
        cls: type[_L],
        url: str,
        *,
        prefix: str = DEFAULT_PREFIX,
        deadline: Seconds = DEFAULT_DEADLINE,
        on_error: str = "allow",
        on_decision: DecisionCallback | None = None,
    ) -> _L:
        """For a single server at a `redis://`, `rediss://` or `unix://` URL."""
        client = redis.Redis.from_url(url.strip())
        return cls(
            client, prefix=prefix, deadline=deadline, on_error=on_error, on_decision=on_decision
        )

    def hit(self, identity: IdentityValue, *rules: Rule | str, cost: Cost = None) -> Decision:
        """Charges every rule, or none. `cost` is one number, or a mapping by rule name."""
        return run(self._engine.hit(self._engine.checks(identity, rules, cost)))

    def peek(
        self,
        identity: IdentityValue,
        *rules: Rule | str,
        cost: Cost = None,
        route: str | None = None,
    ) -> Decision:
        """What `hit` would decide, without charging. `route` names a per-route limit."""
        return run(self._engine.peek(self._engine.checks(identity, rules, cost, route)))

    def refund(self, decision: Decision | None) -> bool:
        """Gives an allowed hit back. False if that was done before, or could not be done."""
        return run(self._engine.refund(decision))

    def settle(self, decision: Decision | None, cost: Cost = None, **costs: Count) -> bool:
        """Corrects an allowed hit to its true cost, even past the limit. Answers like `refund`."""
        return run(self._engine.settle(decision, cost, costs))

    def reset(self, identity: IdentityValue, *rules: Rule | str, route: str | None = None) -> None:
        """Forgets what was used, and lifts the rules' bans. Raises `LimiterError` in an outage."""
        run(self._engine.reset(self._engine.checks(identity, rules, None, route)))

    def wait(
        self,
        identity: IdentityValue,
        *rules: Rule | str,
        cost: Cost = None,
        timeout: float | None = None,
    ) -> Decision:
        """Blocks until the hit is charged, also through an outage.

        Raises `WaitTimeoutError` after `timeout` seconds, or `NeverFitsError`.
        """
        return run(self._engine.wait(partial(self._engine.checks, identity, rules, cost), timeout))

    def close(self) -> None:
        """Closes the limiter's connections. A later call opens new ones."""
        self._connections.close()

    def __enter__(self: _L) -> _L:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class AsyncLimiter:
    """`Limiter` for asyncio, on a `redis.asyncio` client. It may be made before any loop runs."""

    def __init__(
        self,
        client: redis.asyncio.Redis | redis.asyncio.RedisCluster,
        *,
        prefix: str = DEFAULT_PREFIX,
        deadline: Seconds = DEFAULT_DEADLINE,
        on_error: str = "allow",
        on_decision: DecisionCallback | None = None,
    ) -> None:
        seconds = _settings.milliseconds("deadline", deadline) / 1000
        self._connections = _PerLoop(layout_of(client, redis.asyncio), seconds)
        self._engine = Engine(
            self._connections.router, prefix=prefix, on_error=on_error, on_decision=on_decision
        )
        weakref.finalize(self._engine, self._connections.close_everywhere).atexit = False

    @classmethod
    def from_url(
        cls: type[_A],
        url: str,
        *,
        prefix: str = DEFAULT_PREFIX,
        deadline: Seconds = DEFAULT_DEADLINE,
        on_error: str = "allow",
        on_decision: DecisionCallback | None = None,
    ) -> _A:
        """For a single server at a `redis://`, `rediss://` or `unix://` URL."""
        client = redis.asyncio.Redis.from_url(url.strip())
        return cls(
            client, prefix=prefix, deadline=deadline, on_error=on_error, on_decision=on_decision
        )

    async def hit(self, identity: IdentityValue, *rules: Rule | str, cost: Cost = None) -> Decision:
        """Charges every rule, or none. `cost` is one number, or a mapping by rule name."""
        return await self._engine.hit(self._engine.checks(identity, rules, cost))

    async def peek(
        self,
        identity: IdentityValue,
        *rules: Rule | str,
        cost: Cost = None,
        route: str | None = None,
    ) -> Decision:
        """What `hit` would decide, without charging. `route` names a per-route limit."""
        return await self._engine.peek(self._engine.checks(identity, rules, cost, route))

    async def refund(self, decision: Decision | None) -> bool:
        """Gives an allowed hit back. False if that was done before, or could not be done."""
        return await self._engine.refund(decision)

    async def settle(self, decision: Decision | None, cost: Cost = None, **costs: Count) -> bool:
        """Corrects an allowed hit to its true cost, even past the limit. Answers like `refund`."""
        return await self._engine.settle(decision, cost, costs)

    async def reset(
        self, identity: IdentityValue, *rules: Rule | str, route: str | None = None
    ) -> None:
        """Forgets what was used, and lifts the rules' bans. Raises `LimiterError` in an outage."""
        await self._engine.reset(self._engine.checks(identity, rules, None, route))

    async def wait(
        self,
        identity: IdentityValue,
        *rules: Rule | str,
        cost: Cost = None,
        timeout: float | None = None,
    ) -> Decision:
        """Waits until the hit is charged, also through an outage.

        Raises `WaitTimeoutError` after `timeout` seconds, or `NeverFitsError`.
        """
        return await self._engine.wait(partial(self._engine.checks, identity, rules, cost), timeout)

    async def aclose(self) -> None:
        """Closes the connections of the running loop. A later call opens new ones."""
        await asyncio.gather(*self._connections.close_here(), return_exceptions=True)

    async def __aenter__(self: _A) -> _A:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()
