"""A Starlette or FastAPI middleware that `RATE_LIMIT_*` environment variables configure."""

import logging
import os
from collections.abc import Awaitable, Callable
from typing import Any
from weakref import WeakKeyDictionary

from redis.asyncio import Redis, RedisCluster
from starlette.requests import Request
from starlette.responses import Response

from . import _settings
from ._engine import Engine
from ._hit import Charge, Hit
from ._http.address import AddressResolver, Networks
from ._http.request import ASGIRequest
from ._http.responses import envelope_refusal, render
from ._http.state import state_of
from ._limiter import DEFAULT_DEADLINE, DEFAULT_PREFIX, AsyncLimiter
from ._primitives import SlideCall
from ._rules.identity import encode
from ._rules.rule import Rule
from .asgi import install

__all__ = ["install", "rate_limit_middleware", "sliding_window_incr"]

logger = logging.getLogger("redis_rl")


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
            address_header=variable("RATE_LIMIT_ADDRESS_HEADER", "")[1],
        )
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
        engine = _engines[owner] = AsyncLimiter(
            client, deadline=_Settings().deadline, on_error="allow"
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

    state = state_of(request.scope)
    state.client = ASGIRequest(request.scope).find_client(settings.resolver)
    address = state.client.address.encode()
    key = settings.prefix + (b"{%b}" % address if isinstance(client, RedisCluster) else address)
    charge, engine = Charge(settings.rule, key, settings.rule.terms, 1), _engine_for(client)
    decision = await engine.hit(Hit([charge], [SlideCall(charge)]))
    if not decision.allowed:
        await state.refund()
    state.add(engine, decision, refund_if=None, style=True)
    if decision.allowed:
        response = await call_next(request)
    else:
        status, body, headers = await render(envelope_refusal, decision)
        response = Response(body, status, headers)
    state.set_headers(response.headers)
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
