"""Sanic's adapter, with the options of the others."""

import asyncio
import re
from collections.abc import Callable, Iterator
from functools import wraps
from inspect import isawaitable
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar
from urllib.parse import unquote

from sanic import Request, Sanic
from sanic.response import BaseHTTPResponse, HTTPResponse

from .._http.guard import Guard, GuardOptions
from .._http.request import ASGIRequest, BaseRequest
from .._http.routes import route_scope
from .._http.state import RequestState, set_headers, state_of
from .._http.views import EXEMPT, OWN_LIMIT, ApplicationGuards, is_marked, mark
from .._limiter import AsyncLimiter
from .._rule import Rule, Rules

if TYPE_CHECKING:
    from typing_extensions import Unpack

NativeRequest: TypeAlias = "Request[Any, Any]"
App: TypeAlias = "Sanic[Any, Any]"
_V = TypeVar("_V", bound=Callable[..., Any])


class SanicRequest(BaseRequest):
    """Sanic's request, with the client's `address`."""

    __slots__ = ("_request",)

    def __init__(self, request: NativeRequest) -> None:
        self._request = request

    @property
    def method(self) -> str:
        return str(self._request.method)

    @property
    def path(self) -> str:
        return unquote(self._request.path)

    @property
    def user(self) -> Any:
        return getattr(self._request.ctx, "user", None)

    def head(self) -> tuple[Any, ...]:
        request = self._request
        if request.app.asgi:
            method, lines, peer, own = (*ASGIRequest(request.scope).head(), None)[:4]
        else:
            own = getattr(request.conn_info, "sockname", None)
            own = own[0] if isinstance(own, tuple) else None
            method, lines, peer = self.method, _lines(request), request.ip
        return method, lines, peer, own, request.remote_addr

    def raw_header(self, lower_name: str) -> bytes | None:
        value: str | None = self._request.headers.get(lower_name)
        return None if value is None else value.encode("utf-8", "surrogateescape").strip()

    def _native(self) -> Any:
        return self._request


def _lines(request: NativeRequest) -> Iterator[tuple[str, str | bytes]]:
    """Sanic has decoded the values as UTF-8."""
    for name, value in request.headers.items():
        yield name, value if value.isascii() else value.encode("utf-8", "surrogateescape")


class RateLimiter:
    """Limits a Sanic application. A handler finds the last decision in `request.ctx.rate_limit`.

    Make it after adding the middleware that sets `request.ctx.user`.

    Args:
        rules: count all requests together.
        default: count each route by itself, except those that have a `limit` of their own.
    """

    def __init__(
        self,
        app: App,
        *,
        limiter: AsyncLimiter,
        rules: Rules | None = None,
        default: Rules | None = None,
        **options: "Unpack[GuardOptions]",
    ) -> None:
        self.limiter = limiter
        self._guards = ApplicationGuards(limiter, AsyncLimiter, rules, default, options)
        app.register_middleware(self._before, "request")
        app.register_middleware(_after, "response")
        app.add_signal(_end, "http.lifecycle.response")
        app.register_listener(lambda _: limiter.aclose(), "after_server_stop")

    def limit(self, *rules: Rule | str, **options: "Unpack[GuardOptions]") -> Callable[[_V], _V]:
        """Gives a handler a quota of its own."""
        guard = self._guards.for_route(rules, options)

        def decorate(handler: Any) -> Any:
            @wraps(handler)
            async def limited(*arguments: Any, **named: Any) -> Any:
                request = next(each for each in arguments if isinstance(each, Request))
                if (refusal := await _apply(guard, request, _route(request))) is not None:
                    return refusal
                response = handler(*arguments, **named)
                return await response if isawaitable(response) else response

            return mark(limited, OWN_LIMIT, guard.covers)

        return decorate

    def exempt(self, handler: _V) -> _V:
        """Frees a handler from `rules` and `default`."""
        return mark(handler, EXEMPT)

    async def _before(self, request: NativeRequest) -> HTTPResponse | None:
        request.ctx.rate_limit = None
        handler = request.route and request.route.handler
        if is_marked(handler, request.method, EXEMPT):
            return None
        refusal = await _apply(self._guards.application, request, None)
        if refusal is None and not is_marked(handler, request.method, OWN_LIMIT):
            return await _apply(self._guards.default, request, _route(request))
        return refusal


def _state(request: NativeRequest) -> RequestState:
    return state_of(request.ctx.__dict__)


def _route(request: NativeRequest) -> str:
    route = request.route
    template = None if route is None else "/" + re.sub(r"<(\w+)[^>]*>", r"{\1}", route.path)
    return route_scope(request.method, template)


async def _apply(
    guard: Guard | None, request: NativeRequest, route: str | None
) -> HTTPResponse | None:
    """The refusal, if there is one."""
    state = _state(request)
    if (
        guard is None
        or (decision := await guard.decide(SanicRequest(request), state, route)) is None
    ):
        return None
    request.ctx.rate_limit = decision
    if not decision.allowed:
        return refusal_response(*await guard.refuse(decision))
    if state.holds_slots and not state.is_watched and (task := asyncio.current_task()):
        # When the caller disconnects, Sanic cancels the connection's task and sends no signal.
        def end(_: object) -> None:
            guard.engine.here().runtime.spawn(state.end())

        state.is_watched = True
        task.add_done_callback(end)
        request.ctx.rate_limit_unwatch = lambda: task.remove_done_callback(end)
    return None


def refusal_response(status: int, body: bytes, headers: dict[str, str]) -> HTTPResponse:
    return HTTPResponse(body, status, headers, content_type=headers.pop("content-type"))


async def _after(request: NativeRequest, response: BaseHTTPResponse) -> None:
    state = _state(request)
    await state.responded(response.status)
    set_headers(state.record, response.headers)


async def _end(request: NativeRequest, **_: object) -> None:
    await _state(request).end()
    request.ctx.__dict__.pop("rate_limit_unwatch", lambda: None)()
