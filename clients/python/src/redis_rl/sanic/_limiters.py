"""Rate limiting for Sanic, from the list in `app.config.REQUEST_LIMITERS`."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, TypeAlias

from redis.asyncio import Redis, RedisCluster
from sanic.response import BaseHTTPResponse, HTTPResponse

from .. import _settings
from .._decision import Decision, refused, tightest
from .._errors import LimiterError
from .._hit import HIT, Charge
from .._http.address import AddressResolver, Networks
from .._http.guard import fallback_identity, header_style
from .._http.responses import RefusalCallback, json_refusal, render
from .._http.state import RequestState
from .._limiter import AsyncLimiter
from .._memory_storage import MemoryStorage
from .._primitives import hit_window, window_charge, window_hit
from .._rules.identity import (
    DEFAULT_IPV6_PREFIX,
    IdentityValue,
    address_identity,
    as_identity,
    encode,
)
from .._rules.rule import Rule, as_rules, rate_text
from .._rules.sources import KeySource, by_header, by_ip, by_path, by_user, id_of
from .._settings import Count, Seconds
from ._adapter import App, NativeRequest, SanicRequest, refusal_response


class RedisStorage:
    """Limits kept in Redis. It takes the options of `AsyncLimiter`; `on_error` is `allow`."""

    def __init__(self, client: Redis | RedisCluster, **options: Any) -> None:
        self.limiter = AsyncLimiter(client, **{"on_error": "allow", **options})

    @classmethod
    def from_url(cls, url: str, **options: Any) -> "RedisStorage":
        return cls(Redis.from_url(url.strip()), **options)

    async def incr(self, key: str, window: Seconds) -> int:
        """Records a hit under exactly this key and returns the count: the bare `RL.FIXED`.

        Raises `LimiterError` when Redis fails.
        """
        seconds = _settings.seconds_text(_settings.milliseconds("window", window))
        return int(
            await self.limiter._engine.execute(b"RL.FIXED", encode(str(key)), seconds.encode())
        )

    async def hit(self, key: IdentityValue, limit: Count, window: Seconds) -> Decision:
        """Records a hit only if it fits. When Redis fails, the outage policy decides."""
        return await hit_window(self.limiter._engine, key, limit, window)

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

    async def get_key(self, request: NativeRequest) -> IdentityValue | None:
        """Whose quota the request uses. Without a key it is limited by its address."""
        raise NotImplementedError(f"{type(self).__name__} must define get_key")

    async def allow(self, request: NativeRequest) -> bool:
        key = await self.get_key(request)
        if key is None or key == "":
            key = address_identity("no-id", _view(request).address)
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
        self._source = source
        self.rule = Rule(rate_text(limit, window), key=source, **options)
        if self.rule.callbacks:
            raise ValueError("to choose a limit or cost per request, subclass BaseRateLimit")

    async def get_key(self, request: NativeRequest) -> IdentityValue | None:
        view = _view(request)
        value = self._source.read(view)
        if self._source.kind == "user":
            value = id_of(value)
        if value is not None and value not in ("", b""):
            return as_identity(value, self._source.kind)
        return fallback_identity(self.rule, self._source.kind, view.address)

    async def allow(self, request: NativeRequest) -> bool:
        return await _allow_together([self], request)


class IPRateLimit(_BuiltIn):
    """One quota for each client address. Further options are those of `Rule`."""

    def __init__(self, limit: Count, window: Seconds, storage: Storage, **options: Any) -> None:
        super().__init__(limit, window, storage, by_ip(), options)


class UserRateLimit(_BuiltIn):
    """One quota for each `request.ctx.user.id`. Further options are those of `Rule`."""

    def __init__(self, limit: Count, window: Seconds, storage: Storage, **options: Any) -> None:
        super().__init__(limit, window, storage, by_user(), options)


class PathRateLimit(_BuiltIn):
    """One quota for each path, shared by all callers. Further options are those of `Rule`."""

    def __init__(self, limit: Count, window: Seconds, storage: Storage, **options: Any) -> None:
        super().__init__(limit, window, storage, by_path(), options)


class HeaderRateLimit(_BuiltIn):
    """One quota for each value of a header. Further options are those of `Rule`."""

    def __init__(
        self, header: str, limit: Count, window: Seconds, storage: Storage, **options: Any
    ) -> None:
        super().__init__(limit, window, storage, by_header(header), options)
        self.header = header.strip()


def _resolver(app: App) -> AddressResolver:
    resolver: AddressResolver | None = getattr(app.ctx, "rate_limit_resolver", None)
    if resolver is None:

        def setting(name: str, default: Any) -> tuple[str, Any]:
            return name, app.config.get(name) or default

        resolver = app.ctx.rate_limit_resolver = AddressResolver(
            Networks(*setting("RATE_LIMIT_TRUSTED_PROXIES", "")),
            _settings.count(*setting("RATE_LIMIT_TRUSTED_HOPS", 0), most=100),
            _settings.count(*setting("RATE_LIMIT_IPV6_PREFIX", DEFAULT_IPV6_PREFIX), most=128),
            app.config.get("RATE_LIMIT_ADDRESS_HEADER"),
        )
    return resolver


def _view(request: NativeRequest) -> SanicRequest:
    view = SanicRequest(request)
    view.client = view.find_client(_resolver(request.app))
    return view


def _decisions(request: NativeRequest) -> list[Decision]:
    if not hasattr(request.ctx, "rate_limits"):
        request.ctx.rate_limits = []
    decisions: list[Decision] = request.ctx.rate_limits
    return decisions


def _note(request: NativeRequest, outcome: Decision | bool) -> bool:
    if isinstance(outcome, Decision):
        _decisions(request).append(outcome)
    return bool(outcome)


async def _allow_together(limiters: Sequence[_BuiltIn], request: NativeRequest) -> bool:
    """Charges limiters that share a storage, all or nothing."""
    engine = limiters[0].storage.limiter._engine
    charges: dict[object, Charge] = {}
    for limiter in limiters:
        rule = limiter.rule
        identity = await limiter.get_key(request)
        if identity is None:
            identity = fallback_identity(rule, limiter._source.kind, _view(request).address)
        if identity is None:
            if rule.missing == "skip" or rule.shadow:
                continue
            engine.report(refusal := refused(rule, "missing"))
            return _note(request, refusal)
        charge = window_charge(engine, rule, identity, limiter.limit)
        # Of two limits on one count, the lower holds.
        if charge.counter not in charges or limiter.limit < charges[charge.counter].terms.limit:
            charges[charge.counter] = charge
    if not charges:
        return True
    return _note(request, await engine.hit(window_hit(engine, list(charges.values()))))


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


async def _allow_alone(limiter: Any, request: NativeRequest) -> bool:
    try:
        return _note(request, await limiter.allow(request))
    except LimiterError:
        # An `allow` that compares a bare count still gets its storage's outage policy.
        storage = getattr(limiter, "storage", None)
        if not isinstance(storage, RedisStorage):
            raise
        engine = storage.limiter._engine
        (rule,) = as_rules(rate_text(limiter.limit, limiter.window))
        charge = window_charge(engine, rule, str(await limiter.get_key(request)), rule.limit)
        engine.report(decision := Decision(engine.without_redis([charge], HIT, [])))
        return _note(request, decision)


async def throttle_rate(request: NativeRequest) -> bool:
    """Whether the request may go ahead. Its decisions are left in `request.ctx.rate_limits`."""
    if SanicRequest(request).is_preflight:
        return True
    for stage in _stages(request.app.config.get("REQUEST_LIMITERS") or ()):
        allow = _allow_together if isinstance(stage, list) else _allow_alone
        if not await allow(stage, request):
            return False
    return True


def install(
    app: App, *, headers: bool | Literal["ietf"] = True, refusal: RefusalCallback = json_refusal
) -> None:
    """Adds the middleware that calls `throttle_rate`, and checks the list when the server starts.

    Call it after adding the middleware that sets `request.ctx.user`.
    """
    refuse = _settings.function("refusal", refusal)
    style = header_style(headers)

    async def check_settings(app: App) -> None:
        _resolver(app)
        for stage in _stages(app.config.get("REQUEST_LIMITERS") or ()):
            if isinstance(stage, list):
                as_rules([limiter.rule for limiter in stage])

    async def throttle(request: NativeRequest) -> HTTPResponse | None:
        if await throttle_rate(request):
            return None
        decisions = _decisions(request)
        if not decisions or decisions[-1].allowed:
            # An `allow` that answers with a plain False gives no wait.
            return HTTPResponse(
                b'{"detail": "Too many requests"}', 429, content_type="application/json"
            )
        return refusal_response(*await render(refuse, decisions[-1]))

    async def add_headers(request: NativeRequest, response: BaseHTTPResponse) -> None:
        state = RequestState()
        state.shown, state.is_ietf = tightest(_decisions(request)), style == "ietf"
        state.set_headers(response.headers)

    app.register_listener(check_settings, "before_server_start")
    app.register_middleware(throttle, "request")
    if style:
        app.register_middleware(add_headers, "response")
