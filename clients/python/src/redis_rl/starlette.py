"""A Starlette or FastAPI middleware that `RATE_LIMIT_*` environment variables configure."""

import logging
import os
from collections.abc import Awaitable, Callable
from typing import Any
from weakref import WeakKeyDictionary

from redis.asyncio import Redis, RedisCluster
from starlette.requests import Request
from starlette.responses import Response

from . import _core
from ._engine import Engine
from ._http.guard import guard_of_variables
from ._http.request import ASGIRequest
from ._http.responses import envelope_refusal, render
from ._http.state import set_headers, state_of
from ._identity import encode
from ._limiter import DEFAULT_DEADLINE, DEFAULT_PREFIX, AsyncLimiter
from ._rule import Rule
from .asgi import install

__all__ = ["install", "rate_limit_middleware", "sliding_window_incr"]

logger = logging.getLogger("redis_rl")


class _Settings:
    def __init__(self) -> None:
        def variable(name: str, default: str) -> tuple[str, str]:
            return name, os.environ.get(name, "").strip() or default

        self.enabled = _core.switch(*variable("RATE_LIMIT_ENABLED", "off"))
        limit = _core.count(*variable("RATE_LIMIT_LIMIT", "100"))
        window_ms = _core.milliseconds(*variable("RATE_LIMIT_WINDOW_SECONDS", "60"))
        self.rule = Rule(f"{limit}/{window_ms}ms", algorithm="slide")
        self.prefix = variable("RATE_LIMIT_KEY_PREFIX", DEFAULT_PREFIX)[1]
        deadline = variable("RATE_LIMIT_DEADLINE_SECONDS", str(DEFAULT_DEADLINE))
        self.deadline = _core.milliseconds(*deadline) / 1000
        self.guard = guard_of_variables(os.environ)
        self.has_warned = False


# Many applications load a .env file after their imports or in their lifespan. So the variables are
# checked at import and by `install`, and the values in force are read at the first request.
_Settings()

_settings_by_app: WeakKeyDictionary[Any, _Settings] = WeakKeyDictionary()
_engines: WeakKeyDictionary[Any, Engine] = WeakKeyDictionary()


def _engine_for(client: Redis | RedisCluster) -> Engine:
    # Many applications make a client for each request, around one pool.
    owner = getattr(client, "connection_pool", client)
    engine = _engines.get(owner)
    if engine is None:
        settings = _Settings()
        # The ban list is under the prefix, unless that has braces, as only the counters' may.
        prefix = DEFAULT_PREFIX if {*settings.prefix} & {*"{}"} else settings.prefix
        engine = _engines[owner] = AsyncLimiter(
            client, prefix=prefix, deadline=settings.deadline, on_error="allow"
        )._engine
    return engine


async def rate_limit_middleware(
    request: Request, call_next: Callable[[Request], Awaitable[Response]]
) -> Response:
    """Limits by client address, on the server of the client at `request.app.state.redis`."""
    settings = _settings_by_app.get(request.app)
    if settings is None:
        settings = _settings_by_app[request.app] = _Settings()
    if not settings.enabled or request.method == "OPTIONS":
        return await call_next(request)
    client = getattr(request.app.state, "redis", None)
    if client is None:
        if not settings.has_warned:
            settings.has_warned = True
            logger.error("RATE_LIMIT_ENABLED is on, but requests pass: app.state.redis is not set")
        return await call_next(request)

    state, engine, rule = state_of(request.scope), _engine_for(client), settings.rule
    runner, visit = (
        engine.here(),
        ASGIRequest(request.scope).visit(settings.guard, state.record, True),
    )
    place = settings.prefix, isinstance(client, RedisCluster)
    job = engine.core.admit_to_counters(state.record, visit, rule._terms, *place)
    decision = state.add(engine, job, await runner.advance(job), [rule])
    if decision is None or decision.allowed:
        response = await call_next(request)
    else:
        await state.refused(decision)
        status, body, headers = await render(envelope_refusal, decision)
        response = Response(body, status, headers)
    set_headers(state.record, response.headers)
    return response


rate_limit_middleware.check_settings = _Settings  # type: ignore[attr-defined]


async def sliding_window_incr(
    redis: Redis | RedisCluster,
    current_key: str | bytes,
    prev_key: str | bytes,
    window_seconds: float,
    window_index: int,
    now: float,
) -> int:
    """Counts a hit and returns the weighted count of the last window: the bare `RL.SLIDE`.

    Raises `LimiterError`, a `redis.RedisError`, when Redis fails or rejects an argument.
    """
    words = [
        word if isinstance(word, bytes) else encode(str(word))
        for word in (current_key, prev_key, window_seconds, window_index, now)
    ]
    return int(await _engine_for(redis).execute(b"RL.SLIDE", *words))
