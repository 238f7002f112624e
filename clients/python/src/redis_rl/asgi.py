"""Rate limiting for any ASGI application."""

import inspect
import traceback
from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from itertools import pairwise
from typing import Any, NoReturn, TypeAlias

from . import _settings
from ._address import DEFAULT_IPV6_PREFIX, AddressResolver, NetworkList
from ._decision import Decision
from ._gate import Gate, Tally
from ._limiter import AsyncLimiter
from ._request import Request, Scope, client_of
from ._responses import RefusalCallback, checked_refusal, json_refusal, limit_headers, render
from ._rule import Rule

__all__ = ["RateLimitHeadersMiddleware", "RateLimitMiddleware", "Request"]

Message: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[Message]]
Send: TypeAlias = Callable[[Message], Awaitable[None]]
App: TypeAlias = Callable[[Scope, Receive, Send], Awaitable[None]]

_RESPONSE_STARTS = {"http.response.start", "websocket.accept", "websocket.http.response.start"}


class _HeaderWriter:
    __slots__ = ("_send", "_tally", "started")

    def __init__(self, send: Send, tally: Tally) -> None:
        self._send = send
        self._tally = tally
        self.started = False
        tally.wraps_response = True

    def send(self, message: Message) -> Awaitable[None]:
        if not self.started and message["type"] in _RESPONSE_STARTS:
            self.started = True
            # A copy, because an application may send the same response object many times.
            headers = [*message.get("headers", ()), *limit_headers(self._tally.shown)]
            message = {**message, "headers": headers}
        return self._send(message)


class RateLimitHeadersMiddleware:
    """Puts the figures of `RateLimit` dependencies on responses that a dependency cannot reach.

    `RateLimitMiddleware` does this too.
    """

    def __init__(self, app: App) -> None:
        self.app = app
        self._bad_setting: Exception | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._bad_setting is not None:
            await _fail_start_up(self._bad_setting, scope, receive, send)
        if scope["type"] not in ("http", "websocket"):
            return await self.app(scope, receive, send)
        tally = Tally.of(scope)
        if tally.wraps_response:
            app = await self._choose_app(scope, tally)
            return await app(scope, receive, send)
        outer_app = scope.get("app")
        writer = _HeaderWriter(send, tally)
        app = await self._choose_app(scope, tally)
        try:
            await app(scope, receive, writer.send)
        except Exception:
            if (
                not writer.started
                and scope["type"] == "http"
                and self._precedes_plain_500(outer_app)
            ):
                headers = {"content-type": "text/plain; charset=utf-8"}
                await _respond(writer.send, "http", 500, b"Internal Server Error", headers)
            raise

    async def _choose_app(self, scope: Scope, tally: Tally) -> App:
        return self.app

    def _precedes_plain_500(self, app: Any) -> bool:
        """Whether all that an exception will meet further out is Starlette's stock 500 response.

        That response would lack the headers. Sending it from here is safe only if no middleware,
        handler or debug page would have answered otherwise.
        """
        stack = getattr(app, "user_middleware", None)
        return bool(
            stack
            and stack[0].cls is type(self)
            and not app.debug
            and not {500, Exception} & app.exception_handlers.keys()
        )


class RateLimitMiddleware(RateLimitHeadersMiddleware):
    """Limits every HTTP request and WebSocket handshake.

    A handler finds the decision in `request.state.rate_limit`.

    Args:
        rules: all are charged, or none.
        trusted_proxies: the networks whose `X-Forwarded-For` is believed, besides loopback.
        trusted_hops: instead, how many proxies every request has passed.
        ipv6_prefix: IPv6 clients in a network of this length share a quota.
        allow: networks that are never limited.
        exempt: paths that are never limited; one that ends in `*` is a prefix.
        headers: whether responses carry `X-RateLimit-*`.
        refusal: makes the response from a refusing decision; may be async.
    """

    def __init__(
        self,
        app: App,
        *,
        limiter: AsyncLimiter,
        rules: Iterable[Rule | str] | Rule | str,
        trusted_proxies: NetworkList | None = None,
        trusted_hops: int | None = None,
        ipv6_prefix: int = DEFAULT_IPV6_PREFIX,
        allow: NetworkList | None = None,
        exempt: Iterable[str] | None = None,
        headers: bool = True,
        refusal: RefusalCallback = json_refusal,
    ) -> None:
        super().__init__(app)
        try:
            self._gate = Gate(limiter, rules, allow, exempt)
            self._resolver = AddressResolver(trusted_proxies, trusted_hops, ipv6_prefix)
            self._shows_headers = _settings.switch("headers", headers)
            self._refusal = checked_refusal(refusal)
        except (TypeError, ValueError) as error:
            if not _built_by_a_running_starlette():
                raise
            self._bad_setting = error

    async def _choose_app(self, scope: Scope, tally: Tally) -> App:
        client = tally.client = client_of(scope, self._resolver)
        decision = await self._gate.decide(scope, client, tally)
        scope.setdefault("state", {})["rate_limit"] = decision
        if decision is None:
            return self.app
        if self._shows_headers:
            tally.shown.append(decision)
        return self.app if decision.allowed else self._refusing_app(decision)

    def _refusing_app(self, decision: Decision) -> App:
        async def refuse(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] == "http":
                await _respond(send, "http", *await render(self._refusal, decision))
                return
            await receive()
            if "websocket.http.response" in (scope.get("extensions") or ()):
                await _respond(send, "websocket.http", *await render(self._refusal, decision))
            else:
                await send({"type": "websocket.close", "code": 1013})

        return refuse


def _built_by_a_running_starlette() -> bool:
    """Starlette builds its middleware inside the server's lifespan call.

    uvicorn takes an exception there to mean that lifespan is unsupported, and starts anyway.
    """
    callers = [frame.f_code.co_name for frame, _ in traceback.walk_stack(inspect.currentframe())]
    return ("build_middleware_stack", "__call__") in pairwise(callers)


async def _fail_start_up(error: Exception, scope: Scope, receive: Receive, send: Send) -> NoReturn:
    if scope["type"] == "lifespan":
        await receive()
        await send({"type": "lifespan.startup.failed", "message": f"RateLimitMiddleware: {error}"})
    raise error.with_traceback(None)


async def _respond(
    send: Send, protocol: str, status: int, body: bytes, headers: dict[str, str]
) -> None:
    fields = {**headers, "content-length": str(len(body))}.items()
    raw = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in fields]
    await send({"type": f"{protocol}.response.start", "status": status, "headers": raw})
    await send({"type": f"{protocol}.response.body", "body": body})
