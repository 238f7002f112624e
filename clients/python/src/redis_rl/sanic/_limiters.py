"""Rate limiting for Sanic, from the list in `app.config.REQUEST_LIMITERS`."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, TypeAlias

import redis.asyncio
from redis.asyncio import Redis, RedisCluster
from sanic.response import BaseHTTPResponse, HTTPResponse

from .. import _core
from .._decision import Decision
from .._errors import LimiterError
from .._http.guard import core_guard, guard_of_variables
from .._http.responses import RefusalCallback, json_refusal, render
from .._http.state import set_headers
from .._identity import Identity, IdentityValue, as_identity, ready_identity
from .._limiter import AsyncLimiter
from .._memory_storage import MemoryStorage, bare_count, hit_window
from .._network.endpoint import layout_of_url
from .._network.link import UNSENT
from .._rule import Count, Rule, Seconds, as_rules, plain, rate_text
from .._sources import KeySource, by_header, by_ip, by_path, by_user, id_of
from ._adapter import App, NativeRequest, SanicRequest, refusal_response


class RedisStorage:
    """Limits kept in Redis. It takes the options of `AsyncLimiter`; `on_error` is `allow`."""

    def __init__(self, client: Redis | RedisCluster, **options: Any) -> None:
        self.limiter = AsyncLimiter(client, **{"on_error": "allow", **options})

    @classmethod
    def from_url(cls, url: str, **options: Any) -> "RedisStorage":
        return cls(layout_of_url(_core.read_url(url), redis.asyncio), **options)  # type: ignore[arg-type]

    async def incr(self, key: str, window: Seconds) -> int:
        """Records a hit under exactly this key and returns the count: the bare `RL.FIXED`.

        Raises `LimiterError` when Redis fails.
        """
        return int(await self.limiter._engine.execute(*bare_count(key, window)))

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
        self.limit = _core.count("limit", limit)
        window_ms = _core.milliseconds("window", plain(window))
        self.window: float = window_ms / 1000 if window_ms % 1000 else window_ms // 1000

    async def get_key(self, request: NativeRequest) -> IdentityValue | None:
        """Whose quota the request uses. Without a key it is limited by its address."""
        raise NotImplementedError(f"{type(self).__name__} must define get_key")

    async def allow(self, request: NativeRequest) -> bool:
        key = await self.get_key(request)
        if key is None or key == "":
            key = ready_identity(_core.lacking("id", _view(request).client.identity))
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
        value = self._source.read(_view(request))
        if self._source.kind == "user":
            value = id_of(value)
        if value is not None and value not in ("", b""):
            return as_identity(value, self._source.kind)
        return self._stand_in(request)

    def _stand_in(self, request: NativeRequest) -> Identity | None:
        if self.rule.missing in ("skip", "deny"):
            return None
        address = None if self.rule.missing == "shared" else _view(request).client.identity
        return ready_identity(_core.lacking(self._source.kind, address))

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


def _guard(app: App) -> _core.Guard:
    """It has no rules, and only finds the address."""
    guard: _core.Guard | None = getattr(app.ctx, "rate_limit_guard", None)
    if guard is None:
        guard = app.ctx.rate_limit_guard = guard_of_variables(app.config)
    return guard


def _view(request: NativeRequest) -> SanicRequest:
    view = SanicRequest(request)
    view.visit(_guard(request.app), _core.Record(), False)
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
    rules, keyed = [], []
    for limiter in limiters:
        rule, key = limiter.rule, await limiter.get_key(request)
        identity = limiter._stand_in(request) if key is None else as_identity(key)
        if identity is not None or not (rule.missing == "skip" or rule.shadow):
            rules.append(rule)
            keyed.append((identity, rule._terms, limiter.limit))
    if not rules:
        return True
    job = engine.core.admit_to_logs(record := _core.Record(), keyed)
    return _note(request, await engine.decide(job, record, rules))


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
        terms = str(await limiter.get_key(request)), limiter.limit, limiter.window
        return _note(request, await hit_window(storage.limiter._engine, *terms, failure=UNSENT))


async def throttle_rate(request: NativeRequest) -> bool:
    """Whether the request may go ahead. Its decisions are left in `request.ctx.rate_limits`."""
    limiters, visit = request.app.config.get("REQUEST_LIMITERS") or (), _view(request)._visit
    if not visit.meets_rules:
        return True
    for storage in {
        id(it): it for it in (getattr(one, "storage", None) for one in limiters)
    }.values():
        if isinstance(storage, RedisStorage):
            engine, record = storage.limiter._engine, _core.Record()
            if refusal := engine.core.screen(record, visit):
                return _note(request, await engine.decide(refusal, record, ()))
            engine.here().tend()
    for stage in _stages(limiters):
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
    if not callable(refusal):
        raise TypeError(f"refusal must be a function, not {refusal!r:.40}")
    core_guard({"headers": headers})

    async def check_settings(app: App) -> None:
        _guard(app)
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
        return refusal_response(*await render(refusal, decisions[-1]))

    async def add_headers(request: NativeRequest, response: BaseHTTPResponse) -> None:
        record = _core.Record()
        for decision in _decisions(request):
            record.show(decision._record, decision._index, headers)
        set_headers(record, response.headers)

    app.register_listener(check_settings, "before_server_start")
    app.register_middleware(throttle, "request")
    app.register_middleware(add_headers, "response")
