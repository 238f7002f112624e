"""Rate limiting for Sanic, from the list in `app.config.REQUEST_LIMITERS`."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias
from urllib.parse import unquote_to_bytes

from redis.asyncio import Redis, RedisCluster
from sanic import Request, Sanic
from sanic.response import BaseHTTPResponse, HTTPResponse

from . import _commands, _settings
from ._address import DEFAULT_IPV6_PREFIX, AddressResolver, Client, Networks
from ._check import Check
from ._decision import Decision
from ._errors import LimiterError
from ._gate import anonymous_refusal, fallback_identity
from ._keys import Identity, IdentityValue, as_identity, encode
from ._limiter import AsyncLimiter
from ._memory import MemoryStorage
from ._rate import rate_text
from ._request import client_of, id_of, is_preflight
from ._responses import RefusalCallback, checked_refusal, json_refusal, render, text_limit_headers
from ._rule import Rule, as_rules, require_distinct_sources
from ._settings import Count, Seconds
from ._sources import KeySource, by_header, by_ip, by_path, by_user

__all__ = [
    "BaseRateLimit",
    "HeaderRateLimit",
    "IPRateLimit",
    "MemoryStorage",
    "PathRateLimit",
    "RedisStorage",
    "UserRateLimit",
    "install",
    "throttle_rate",
]

_Request: TypeAlias = "Request[Any, Any]"
_App: TypeAlias = "Sanic[Any, Any]"


class RedisStorage:
    """Limits kept in Redis. It takes the options of `AsyncLimiter`."""

    def __init__(self, client: Redis | RedisCluster, **options: Any) -> None:
        self.limiter = AsyncLimiter(client, **options)

    @classmethod
    def from_url(cls, url: str, **options: Any) -> "RedisStorage":
        return cls(Redis.from_url(url.strip()), **options)

    async def incr(self, key: str, window: Seconds) -> int:
        """Records a hit under exactly this key and returns the count: the bare `RL.FIXED`.

        Raises `LimiterError` when Redis fails.
        """
        raw_key = encode(str(key))
        seconds = _commands.seconds(_settings.milliseconds("window", window))
        command = _commands.command(b"RL.FIXED", raw_key, seconds)
        (count,) = await self.limiter._engine.execute(raw_key, [command])
        return int(count)

    async def hit(self, key: IdentityValue, limit: Count, window: Seconds) -> Decision:
        """Records a hit only if it fits. When Redis fails, the outage policy decides."""
        return await self.limiter.hit(key, rate_text(limit, window))

    async def aclose(self) -> None:
        await self.limiter.aclose()


Storage: TypeAlias = RedisStorage | MemoryStorage


class BaseRateLimit:
    """`limit` requests in `window` seconds. A subclass sets `storage` and defines `get_key`."""

    storage: Any

    def __init__(self, limit: Count, window: Seconds) -> None:
        self.limit = _settings.count("limit", limit)
        window_ms = _settings.milliseconds("window", window)
        self.window: float = window_ms / 1000 if window_ms % 1000 else window_ms // 1000

    async def get_key(self, request: _Request) -> IdentityValue | None:
        """Whose quota the request uses. Without a key it is limited by its address."""
        raise NotImplementedError(f"{type(self).__name__} must define get_key")

    async def allow(self, request: _Request) -> bool:
        key = await self.get_key(request)
        if key is None or key == "":
            key = Identity("no-id", _client(request).address)
        return _note(request, await self.storage.hit(key, self.limit, self.window))


class _BuiltIn(BaseRateLimit):
    def __init__(
        self,
        limit: Count,
        window: Seconds,
        storage: Storage,
        source: KeySource,
        options: dict[str, Any],
    ) -> None:
        super().__init__(limit, window)
        if not isinstance(storage, RedisStorage | MemoryStorage):
            raise TypeError(f"storage must be a RedisStorage or a MemoryStorage, not {storage!r}")
        self.storage = storage
        self.rule = Rule(rate_text(limit, window), key=source, **options)
        if self.rule.callbacks:
            raise ValueError("to choose a limit or cost per request, subclass BaseRateLimit")

    def _read(self, request: _Request) -> IdentityValue | None:
        raise NotImplementedError

    async def get_key(self, request: _Request) -> IdentityValue | None:
        value = self._read(request)
        if value is not None and value not in ("", b""):
            return as_identity(value, self.rule.key.kind)
        if self.rule.missing in ("skip", "deny"):
            return None
        return fallback_identity(self.rule, _client(request))

    async def allow(self, request: _Request) -> bool:
        return await _allow_together([self], request)


class IPRateLimit(_BuiltIn):
    """One quota for each client address. Further options are those of `Rule`."""

    def __init__(self, limit: Count, window: Seconds, storage: Storage, **options: Any) -> None:
        super().__init__(limit, window, storage, by_ip(), options)

    def _read(self, request: _Request) -> IdentityValue | None:
        return _client(request).identity


class UserRateLimit(_BuiltIn):
    """One quota for each `request.ctx.user.id`. Further options are those of `Rule`."""

    def __init__(self, limit: Count, window: Seconds, storage: Storage, **options: Any) -> None:
        super().__init__(limit, window, storage, by_user(), options)

    def _read(self, request: _Request) -> Any:
        return id_of(getattr(request.ctx, "user", None))


class PathRateLimit(_BuiltIn):
    """One quota for each path, shared by all callers. Further options are those of `Rule`."""

    def __init__(self, limit: Count, window: Seconds, storage: Storage, **options: Any) -> None:
        super().__init__(limit, window, storage, by_path(), options)

    def _read(self, request: _Request) -> IdentityValue | None:
        # Sanic's router takes a path with trailing slashes to the same handler.
        return unquote_to_bytes(request.path).rstrip(b"/") or b"/"


class HeaderRateLimit(_BuiltIn):
    """One quota for each value of a header. Further options are those of `Rule`."""

    def __init__(
        self, header: str, limit: Count, window: Seconds, storage: Storage, **options: Any
    ) -> None:
        super().__init__(limit, window, storage, by_header(header), options)
        self.header = header.strip()

    def _read(self, request: _Request) -> IdentityValue | None:
        value: str = request.headers.get(self.header, "")
        return value.encode("utf-8", "surrogateescape").strip()


def _resolver(app: _App) -> AddressResolver:
    resolver: AddressResolver | None = getattr(app.ctx, "rate_limit_resolver", None)
    if resolver is None:

        def setting(name: str, default: Any) -> tuple[str, Any]:
            return name, app.config.get(name) or default

        resolver = app.ctx.rate_limit_resolver = AddressResolver(
            Networks(*setting("RATE_LIMIT_TRUSTED_PROXIES", "")),
            _settings.count(*setting("RATE_LIMIT_TRUSTED_HOPS", 0), most=100),
            _settings.count(*setting("RATE_LIMIT_IPV6_PREFIX", DEFAULT_IPV6_PREFIX), most=128),
        )
    return resolver


def _client(request: _Request) -> Client:
    resolver = _resolver(request.app)
    if request.remote_addr and (client := resolver.parse(request.remote_addr)):
        return client
    if request.app.asgi:
        return client_of(request.scope, resolver)
    forwarded_for = request.headers.getall("x-forwarded-for", [])
    return resolver.resolve(request.ip, forwarded_for, getattr(request.conn_info, "sockname", None))


def _decisions(request: _Request) -> list[Decision]:
    if not hasattr(request.ctx, "rate_limits"):
        request.ctx.rate_limits = []
    decisions: list[Decision] = request.ctx.rate_limits
    return decisions


def _note(request: _Request, outcome: Decision | bool) -> bool:
    if isinstance(outcome, Decision):
        _decisions(request).append(outcome)
    return bool(outcome)


async def _allow_together(limiters: Sequence[_BuiltIn], request: _Request) -> bool:
    """Charges limiters that share a storage, all or nothing."""
    storage = limiters[0].storage
    engine = storage.limiter._engine if isinstance(storage, RedisStorage) else None
    checks: dict[bytes, Check] = {}
    for limiter in limiters:
        rule = limiter.rule
        identity = await limiter.get_key(request)
        if identity is None and rule.missing in ("address", "shared"):
            identity = fallback_identity(rule, _client(request))
        if identity is None:
            if rule.missing == "skip" or rule.shadow:
                continue
            refusal = anonymous_refusal(rule)
            if engine is not None:
                engine.report(refusal)
            return _note(request, refusal)
        key = rule.key_for(engine.prefix if engine else b"", as_identity(identity))
        # Only install() can refuse two limits on one key at start-up. Here the lower one holds.
        if key not in checks or limiter.limit < checks[key].limit:
            checks[key] = Check(rule, key, limiter.limit, rule.cost, rule.period_end_ms)
    if not checks:
        return True
    if engine is not None:
        return _note(request, await engine.hit(list(checks.values())))
    return _note(request, storage._decide(list(checks.values())))


def _stages(limiters: Iterable[Any]) -> list[Any]:
    """The list in order, with the built-in limiters of a storage gathered where its first stood."""
    stages: list[Any] = []
    by_storage: dict[int, list[_BuiltIn]] = {}
    for limiter in limiters:
        if getattr(limiter.allow, "__func__", None) is not _BuiltIn.allow:
            stages.append(limiter)
        elif id(limiter.storage) in by_storage:
            by_storage[id(limiter.storage)].append(limiter)
        else:
            stages.append(by_storage.setdefault(id(limiter.storage), [limiter]))
    return stages


async def _allow_alone(limiter: Any, request: _Request) -> bool:
    try:
        return _note(request, await limiter.allow(request))
    except LimiterError:
        # An `allow` that compares a bare count still gets its storage's outage policy.
        storage = getattr(limiter, "storage", None)
        if not isinstance(storage, RedisStorage):
            raise
        engine = storage.limiter._engine
        key = await limiter.get_key(request)
        checks = engine.checks(str(key), [rate_text(limiter.limit, limiter.window)])
        return _note(request, engine.hit_without_redis(checks))


async def throttle_rate(request: _Request) -> bool:
    """Whether the request may go ahead. Its decisions are left in `request.ctx.rate_limits`."""
    if request.method == "OPTIONS" and is_preflight(request.headers):
        return True
    for stage in _stages(request.app.config.get("REQUEST_LIMITERS") or ()):
        allow = _allow_together if isinstance(stage, list) else _allow_alone
        if not await allow(stage, request):
            return False
    return True


def install(app: _App, *, headers: bool = True, refusal: RefusalCallback = json_refusal) -> None:
    """Adds the middleware that calls `throttle_rate`, and checks the list when the server starts.

    Call it after adding the middleware that sets `request.ctx.user`.
    """
    refuse = checked_refusal(refusal)

    async def check_settings(app: _App) -> None:
        _resolver(app)
        for stage in _stages(app.config.get("REQUEST_LIMITERS") or ()):
            if isinstance(stage, list):
                rules = as_rules([limiter.rule for limiter in stage])
                stock = [type(limiter).get_key is _BuiltIn.get_key for limiter in stage]
                require_distinct_sources(r for r, s in zip(rules, stock, strict=True) if s)

    async def throttle(request: _Request) -> HTTPResponse | None:
        if await throttle_rate(request):
            return None
        decisions = _decisions(request)
        if not decisions or decisions[-1].allowed:
            # An `allow` that answers with a plain False gives no wait.
            return HTTPResponse(
                b'{"detail": "Too many requests"}', 429, content_type="application/json"
            )
        status, body, fields = await render(refuse, decisions[-1])
        return HTTPResponse(body, status, fields, content_type=fields.pop("content-type"))

    async def add_headers(request: _Request, response: BaseHTTPResponse) -> None:
        response.headers.update(text_limit_headers(_decisions(request)))

    app.register_listener(check_settings, "before_server_start")
    app.register_middleware(throttle, "request")
    if _settings.switch("headers", headers):
        app.register_middleware(add_headers, "response")
