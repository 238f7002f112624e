"""Per-route limits for FastAPI."""

from collections.abc import Iterable
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import Response
from starlette.routing import Mount

from . import _settings
from ._address import DEFAULT_IPV6_PREFIX, AddressResolver, NetworkList
from ._decision import Decision
from ._gate import Gate
from ._limiter import AsyncLimiter
from ._outermost import wrap_starlette
from ._request import Scope, client_of
from ._responses import RefusalCallback, checked_refusal, json_refusal, render
from ._rule import Rule
from ._stack import Guard, flat_routes
from ._tally import tally_of

__all__ = ["RateLimit", "RateLimitExceeded"]

wrap_starlette()

# Neither HEAD, which runs the handler of GET, nor an invented method may buy another quota.
_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE")
_QUOTA_OF_METHOD = {method: method for method in _METHODS} | {"HEAD": "GET"}


class RateLimitExceeded(HTTPException):
    """Raised by `RateLimit`. An exception handler for it, or for 429, replaces `response`."""

    def __init__(self, decision: Decision, response: Response) -> None:
        headers = {n: v for n, v in response.headers.items() if not n.startswith("content-")}
        super().__init__(response.status_code, json_refusal(decision).body["detail"], headers)
        self.decision = decision
        self.response = response


async def _send_refusal(connection: HTTPConnection, refused: RateLimitExceeded) -> Response:
    return refused.response


class RateLimit(Guard):
    """A dependency that gives each route its own quota: `Depends(RateLimit(limiter, "5/minute"))`.

    Its value is the decision, or `None` when no rule applied. Routes with the same `group` share
    a quota. The other options are those of `RateLimitMiddleware`; without any about addresses,
    it takes the client address from that middleware, if there is one.
    """

    def __init__(
        self,
        limiter: AsyncLimiter,
        *rules: Rule | str,
        group: str | None = None,
        trusted_proxies: NetworkList | None = None,
        trusted_hops: int | None = None,
        ipv6_prefix: int | None = None,
        allow: NetworkList | None = None,
        exempt: Iterable[str] | None = None,
        headers: bool = True,
        refusal: RefusalCallback = json_refusal,
    ) -> None:
        self._gate = Gate(limiter, rules, allow, exempt)
        self._group = group
        self._route_label = group or ""
        self._inherits_client = (trusted_proxies, trusted_hops, ipv6_prefix) == (None, None, None)
        self._resolver = AddressResolver(
            trusted_proxies,
            trusted_hops,
            DEFAULT_IPV6_PREFIX if ipv6_prefix is None else ipv6_prefix,
        )
        self._shows_headers = _settings.switch("headers", headers)
        self._refusal = checked_refusal(refusal)

    async def __call__(self, connection: HTTPConnection) -> Decision | None:
        scope = connection.scope
        tally = tally_of(scope)
        client = (self._inherits_client and tally.client) or client_of(scope, self._resolver)
        decision = await self._gate.decide(scope, client, tally, self._group or _route(scope))
        if decision is None:
            return None
        tally.decisions += (decision,)
        if self._shows_headers:
            tally.shown += (decision,)
        if not decision.allowed:
            status, body, headers = await render(self._refusal, decision)
            # A dependency can only raise, and the stock handler would rewrite the body.
            handlers, _ = scope.get("starlette.exception_handlers", ({}, {}))
            handlers.setdefault(RateLimitExceeded, _send_refusal)
            raise RateLimitExceeded(decision, Response(body, status, headers))
        return decision


def _route(scope: Scope) -> str:
    """The method and the whole template, through included routers and mounted applications."""
    route = scope.get("route")
    # FastAPI keeps the prefixes of included routers beside the route, not in its path.
    included = scope.get("fastapi", {}).get("effective_route_context")
    if included is not None and included.original_route is route:
        route = included.starlette_route or included
    method = scope.get("method", "GET")
    root_path = scope.get("root_path", "")
    mounted_at = root_path[len(scope.get("app_root_path", root_path)) :]
    prefix = _mount_template(scope["router"].routes, mounted_at) if mounted_at else ""
    # The files of a frontend have no route of their own.
    template = getattr(route, "path_format", "/{path}")
    return f"{_QUOTA_OF_METHOD.get(method, 'OTHER')}{prefix}{template}"


def _mount_template(routes: Iterable[Any], mounted_at: str) -> str:
    """`mounted_at` with the values of parameters, which a caller could vary, put back to names."""
    for route in flat_routes(routes):
        if isinstance(getattr(route, "original_route", route), Mount) and (
            match := route.path_regex.match(mounted_at + "/")
        ):
            rest = f"/{match['path']}"[:-1]
            template: str = route.path_format.removesuffix("/{path}")
            return template + (_mount_template(route.routes, rest) if rest else "")
    return mounted_at
