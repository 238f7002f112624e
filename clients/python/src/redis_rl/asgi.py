"""Rate limiting for any ASGI application."""

import asyncio
from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from ._decision import Decision
from ._http.asgi_layer import App, Message, Receive, Send, Watcher
from ._http.guard import Guard, GuardOptions
from ._http.request import ASGIRequest as Request
from ._http.request import Scope
from ._http.state import state_of
from ._limiter import AsyncLimiter
from ._network.aio import running_loop
from ._rule import Rules

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["RateLimitMiddleware", "Request", "install"]


class _Layer:
    """Applies its guard, if it has one. The outermost of these layers watches the response."""

    def __init__(self, app: App) -> None:
        self.app = app
        self._guard: Guard | None = None
        self._error: Exception | None = None

    def check_settings(self) -> None:
        if self._error is not None:
            raise self._error.with_traceback(None)

    def _checked_at_start_up(self) -> Iterable[Any]:
        return _layers(self.app, set())

    async def _close_at_shutdown(self, send: Send, message: Message) -> None:
        """It is the worker's last chance to send what it owes to Redis."""
        if message["type"] == "lifespan.shutdown.complete" and self._guard is not None:
            await self._guard.engine.close()
        await send(message)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] not in ("http", "websocket"):
            if scope["type"] == "lifespan":
                await _check_start_up(self._checked_at_start_up(), receive, send)
                send = partial(self._close_at_shutdown, send)
            return await self.app(scope, receive, send)
        app, guard, state = self.app, self._guard, state_of(scope)
        is_outermost, state.is_watched = not state.is_watched, True
        if guard is None:
            self.check_settings()
        else:
            engine, peer, job = guard.engine, scope.get("client"), None
            if guard.is_simple and peer and not state.engines:
                runner = engine.here()
                job = guard.simple_job(state, scope.get("method", "GET"), scope["headers"], peer[0])
            if job is not None:
                decision = state.add(engine, job, await runner.advance(job), guard.rules)
            else:
                decision = await guard.decide(Request(scope), state)
            scope.setdefault("state", {})["rate_limit"] = decision
            if decision is not None and not decision.allowed:
                app = partial(_refuse, guard, decision)
        if not is_outermost:
            return await app(scope, receive, send)
        try:
            return await app(scope, receive, Watcher(state, send).send)
        except Exception:
            await state.responded(500)
            raise
        finally:
            if state.needs_end:
                await state.end()


class RateLimitMiddleware(_Layer):
    """Limits every HTTP request and WebSocket handshake.

    A handler finds the decision in `request.state.rate_limit`.
    """

    def __init__(
        self, app: App, *, limiter: AsyncLimiter, rules: Rules, **options: "Unpack[GuardOptions]"
    ) -> None:
        super().__init__(app)
        try:
            self._guard = Guard(limiter, AsyncLimiter, rules, options)
        except (TypeError, ValueError) as error:
            # Starlette builds its middleware inside the lifespan call. uvicorn takes an exception
            # there to mean that lifespan is unsupported, and starts anyway.
            if asyncio._get_running_loop() is None:
                raise
            self._error = error

    def _checked_at_start_up(self) -> Iterable[Any]:
        return [self]


async def _refuse(
    guard: Guard, decision: Decision, scope: Scope, receive: Receive, send: Send
) -> None:
    response = "http.response"
    if scope["type"] == "websocket":
        response = "websocket.http.response"
        await receive()
        if response not in (scope.get("extensions") or ()):
            await send({"type": "websocket.close", "code": 1013})
            return
    status, body, headers = await guard.refuse(decision)
    fields = {**headers, "content-length": str(len(body))}.items()
    raw = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in fields]
    await send({"type": f"{response}.start", "status": status, "headers": raw})
    await send({"type": f"{response}.body", "body": body})


def install(app: Any) -> None:
    """Puts a layer around all of a Starlette application, where even its 500 responses pass.

    The layer adds the headers, and at start-up checks the settings of mounted applications.
    """
    if app.middleware_stack is not None:
        raise RuntimeError("install(app) must be called before the application starts")
    build = app.build_middleware_stack
    app.build_middleware_stack = lambda: _Layer(build())


def _layers(app: Any, seen: set[int]) -> Iterator[Any]:
    """`app` and whatever it wraps or mounts."""
    if app is None or id(app) in seen:
        return
    seen.add(id(app))
    parts = getattr(app, "__dict__", {})
    yield parts.get("dispatch_func", app)
    if "middleware_stack" in parts and "user_middleware" in parts:
        # Starlette would build a mounted application's middleware only at its first request.
        app.middleware_stack = app.middleware_stack or app.build_middleware_stack()
        yield from _layers(app.middleware_stack, seen)
    for inner in parts["routes"] if isinstance(parts.get("routes"), list) else [parts.get("app")]:
        yield from _layers(inner, seen)


async def _check_start_up(layers: Iterable[Any], receive: Receive, send: Send) -> None:
    try:
        running_loop()
        for layer in layers:
            if getattr(layer, "__module__", "").startswith("redis_rl."):
                getattr(layer, "check_settings", lambda: None)()
    except (RuntimeError, TypeError, ValueError) as error:
        await receive()
        await send({"type": "lifespan.startup.failed", "message": f"Rate limiting: {error}"})
        raise
