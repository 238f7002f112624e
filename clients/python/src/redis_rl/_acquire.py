"""What `acquire` returns: a wait and its slots, as a `with` block or a decorator."""

import inspect
from collections.abc import Callable
from contextlib import aclosing
from functools import wraps
from typing import Any, TypeVar, cast

from ._decision import Decision
from ._engine import Engine
from ._network.blocking import run

_F = TypeVar("_F", bound=Callable[..., Any])


class _Base:
    def __init__(self, engine: Engine, *call: Any) -> None:
        """`call` is the wait's identity, rules, options and time-out."""
        engine.job("wait", *call)  # So that a bad one fails where it is written.
        self._engine, self._call = engine, call
        self._is_entered = False

    async def _enter(self) -> Decision:
        if self._is_entered:
            raise RuntimeError("this acquire() is in use: call it again for each `with` block")
        self._is_entered = True
        try:
            self._decision = await self._engine.judge("wait", *self._call)
        except BaseException:
            self._is_entered = False
            raise
        self._stop_renewing = self._engine.here().keep_renewed(self._decision._record)
        return self._decision

    async def _exit(self) -> None:
        self._stop_renewing()
        decision, self._is_entered = self._decision, False
        if decision._record.renewal_ms is not None:
            await self._engine.follow_up("release", decision)


class Acquisition(_Base):
    def __enter__(self) -> Decision:
        return run(self._enter())

    def __exit__(self, *exception: object) -> None:
        run(self._exit())

    def __call__(self, function: _F) -> _F:
        def call(*arguments: Any, **options: Any) -> Any:
            with Acquisition(self._engine, *self._call):
                return function(*arguments, **options)

        def generate(*arguments: Any, **options: Any) -> Any:
            with Acquisition(self._engine, *self._call):
                return (yield from function(*arguments, **options))

        if is_async(function):
            raise TypeError("an async function needs the acquire() of an AsyncLimiter")
        return cast(
            _F, wraps(function)(generate if inspect.isgeneratorfunction(function) else call)
        )


class AsyncAcquisition(_Base):
    async def __aenter__(self) -> Decision:
        return await self._enter()

    async def __aexit__(self, *exception: object) -> None:
        await self._exit()

    def __call__(self, function: _F) -> _F:
        async def call(*arguments: Any, **options: Any) -> Any:
            async with AsyncAcquisition(self._engine, *self._call):
                return await function(*arguments, **options)

        async def generate(*arguments: Any, **options: Any) -> Any:
            async with (
                AsyncAcquisition(self._engine, *self._call),
                aclosing(function(*arguments, **options)) as items,
            ):
                async for item in items:
                    yield item

        if not is_async(function):
            raise TypeError("a function that is not async needs the acquire() of a Limiter")
        return cast(_F, wraps(function)(generate if inspect.isasyncgenfunction(function) else call))


def is_async(function: object) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
