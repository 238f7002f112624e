"""Rate limiting for any ASGI application."""

from collections.abc import Awaitable, Callable, Iterable
from typing import TypeAlias

from . import _settings
from ._address import DEFAULT_IPV6_PREFIX, AddressResolver, NetworkList
from ._decision import Decision
from ._gate import Gate
from ._limiter import AsyncLimiter
from ._outermost import wrap_starlette
from ._request import Request, Scope, client_of
from ._responses import RefusalCallback, checked_refusal, json_refusal, render
from ._rule import Rule
from ._stack import Guard, check_stack
from ._tally import Receive, Send, tally_of

__all__ = ["RateLimitMiddleware", "Request"]

App: TypeAlias = Callable[[Scope, Receive, Send], Awaitable[None]]

wrap_starlette()


class RateLimitMiddleware(Guard):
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
        self.app = app
        self._gate = Gate(limiter, rules, allow, exempt)
        self._resolver = AddressResolver(trusted_proxies, trusted_hops, ipv6_prefix)
        self._shows_headers = _settings.switch("headers", headers)
        self._refusal = checked_refusal(refusal)
        check_stack(self)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] not in ("http", "websocket"):
            return await self.app(scope, receive, send)
        tally = tally_of(scope)
        send = tally.adding_headers(send)
        client = tally.client = client_of(scope, self._resolver)
        decision = await self._gate.decide(scope, client, tally)
        scope.setdefault("state", {})["rate_limit"] = decision
        if decision is not None:
            tally.decisions += (decision,)
            if self._shows_headers:
                tally.shown += (decision,)
        if decision is None or decision.allowed:
            return await self.app(scope, receive, send)
        return await self._refuse(decision, scope, receive, send)

    async def _refuse(self, decision: Decision, scope: Scope, receive: Receive, send: Send) -> None:
        response = "http.response"
        if scope["type"] == "websocket":
            response = "websocket.http.response"
            await receive()
            if response not in (scope.get("extensions") or ()):
                await send({"type": "websocket.close", "code": 1013})
                return
        status, body, headers = await render(self._refusal, decision)
        fields = {**headers, "content-length": str(len(body))}.items()
        raw = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in fields]
        await send({"type": f"{response}.start", "status": status, "headers": raw})
        await send({"type": f"{response}.body", "body": body})
