"""A Starlette or FastAPI middleware that `RATE_LIMIT_*` environment variables configure."""

import os
from collections.abc import Awaitable, Callable
from typing import Any
from weakref import WeakKeyDictionary

from redis.asyncio import Redis, RedisCluster
from starlette.requests import Request
from starlette.responses import Response

from . import _commands, _settings
from ._address import AddressResolver, Networks
from ._check import Check
from ._engine import Engine
from ._keys import encode
from ._limiter import DEFAULT_DEADLINE, DEFAULT_PREFIX, AsyncLimiter
from ._outermost import start_up_checks, wrap_starlette
from ._request import client_of
from ._responses import envelope_refusal, render
from ._rule import Rule
from ._tally import tally_of

__all__ = ["rate_limit_middleware", "sliding_window_incr"]


class _Settings:
    def __init__(self) -> None:
        def variable(name: str, default: str) -> tuple[str, str]:
            return name, os.environ.get(name, "").strip() or default

        self.enabled = _settings.switch(*variable("RATE_LIMIT_ENABLED", "off"))
        limit = _settings.count(*variable("RATE_LIMIT_LIMIT", "100"))
        window_ms = _settings.milliseconds(*variable("RATE_LIMIT_WINDOW_SECONDS", "60"))
        self.rule = Rule(f"{limit}/{window_ms}ms", algorithm="slide")
        self.prefix = encode(variable("RATE_LIMIT_KEY_PREFIX", DEFAULT_PREFIX)[1])
        deadline = variable("RATE_LIMIT_DEADLINE_SECONDS", str(DEFAULT_DEADLINE))
        self.deadline = _settings.milliseconds(*deadline) / 1000
        self.resolver = AddressResolver(
            Networks(*variable("RATE_LIMIT_TRUSTED_PROXIES", "")),
            _settings.count(*variable("RATE_LIMIT_TRUSTED_HOPS", "0"), most=100),
        )


# Many applications load a .env file after their imports or in their lifespan. So the variables are
# checked at import and at start-up, and the values in force are read at the first request.
_Settings()
start_up_checks.append(_Settings)
wrap_starlette()

_settings_by_app: WeakKeyDictionary[Any, _Settings] = WeakKeyDictionary()
_engines: WeakKeyDictionary[Any, Engine] = WeakKeyDictionary()


def _engine_for(client: Redis | RedisCluster) -> Engine:
    # Many applications make a client for each request, around one pool.
    owner = getattr(client, "connection_pool", client)
    engine = _engines.get(owner)
    if engine is None:
        engine = _engines[owner] = AsyncLimiter(client, deadline=_Settings().deadline)._engine
    return engine


async def rate_limit_middleware(
    request: Request, call_next: Callable[[Request], Awaitable[Response]]
) -> Response:
    """Limits by client address, on the server of the client at `request.app.state.redis`."""
    settings = _settings_by_app.get(request.app)
    if settings is None:
        settings = _settings_by_app[request.app] = _Settings()
    client = getattr(request.app.state, "redis", None)
    if not settings.enabled or request.method == "OPTIONS" or client is None:
        return await call_next(request)

    tally = tally_of(request.scope)
    tally.client = client_of(request.scope, settings.resolver)
    address = tally.client.address.encode()
    key = settings.prefix + (b"{%b}" % address if isinstance(client, RedisCluster) else address)
    decision = await _engine_for(client).hit([Check(settings.rule, key, settings.rule.limit, 1)])
    tally.shown += (decision,)
    if decision.allowed:
        return await call_next(request)
    status, body, headers = await render(envelope_refusal, decision)
    return Response(body, status, headers)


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
    (count,) = await _engine_for(redis).execute(words[0], [_commands.command(b"RL.SLIDE", *words)])
    return int(count)
