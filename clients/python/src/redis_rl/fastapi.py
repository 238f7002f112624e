"""Per-route limits for FastAPI."""

from collections.abc import AsyncIterator, Iterator
from inspect import Parameter, Signature
from typing import TYPE_CHECKING, Any

from fastapi import Depends, FastAPI, params
from starlette.exceptions import HTTPException, WebSocketException
from starlette.requests import HTTPConnection
from starlette.responses import Response

from . import asgi
from ._decision import Decision
from ._fastapi_routes import dependant_of, flat_routes, template_of
from ._http.guard import FROM_DEPENDENCY, Guard, GuardOptions
from ._http.request import ASGIRequest
from ._http.responses import json_refusal
from ._http.routes import route_scope
from ._http.state import set_headers, state_of
from ._limiter import AsyncLimiter
from ._rule import Rule
from ._sources import by_user

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["RateLimit", "RateLimitExceeded", "install"]

_REFUSAL_SCHEMA = {
    "type": "object",
    "required": ["detail", "retry_after", "rule"],
    "properties": {
        "detail": {"type": "string"},
        "retry_after": {"type": ["integer", "null"]},
        "rule": {"type": "string"},
    },
}


class RateLimitExceeded(HTTPException):
    """Raised by `RateLimit`. An exception handler for it, or for 429, replaces `response`."""

    def __init__(self, decision: Decision, response: Response) -> None:
        headers = {n: v for n, v in response.headers.items() if not n.startswith("content-")}
        super().__init__(response.status_code, json_refusal(decision).body["detail"], headers)
        self.decision = decision
        self.response = response


async def _send_refusal(connection: HTTPConnection, refused: RateLimitExceeded) -> Response:
    return refused.response


async def _end_unwatched(connection: HTTPConnection) -> AsyncIterator[None]:
    """Ends the request if neither `install` nor the middleware is there to do it."""
    try:
        yield
    finally:
        if not (state := state_of(connection.scope)).is_watched:
            await state.end()


class RateLimit:
    """A dependency that gives each route its own quota: `Depends(RateLimit(limiter, "5/minute"))`.

    Its value is the decision, or `None` when no rule applied. It takes the middleware's options,
    of which `key`, `cost`, `limit` and `period_end` may be `Depends(...)`.

    Args:
        user: `Depends(...)` for the user, who is then the identity of rules that name no other.
        default: leave alone the routes that have a `RateLimit` of their own.
    """

    def __init__(
        self,
        limiter: AsyncLimiter,
        *rules: Rule | str,
        user: Any = None,
        default: bool = False,
        **options: "Unpack[GuardOptions]",
    ) -> None:
        settings: dict[str, Any] = dict(options)
        names = [
            n
            for n in ("key", "cost", "limit", "period_end")
            if isinstance(settings.get(n), params.Depends)
        ]
        needs = {name: settings.pop(name) for name in names}
        if "key" in needs:
            settings["key"] = FROM_DEPENDENCY
        if user is not None:
            if not isinstance(user, params.Depends):
                raise TypeError(f"user must be Depends(...), not {user!r}")
            needs["user"] = user
            settings.setdefault("key", by_user)
        self._guard = Guard(limiter, AsyncLimiter, rules, settings)
        self._is_default = default
        if self._guard.has_slots or (self._guard.reads_user and user is None):
            needs["ending"] = Depends(_end_unwatched)
        # FastAPI solves the dependencies that it finds in the signature, before it makes the call.
        self.__signature__ = Signature(
            [
                Parameter("connection", Parameter.KEYWORD_ONLY, annotation=HTTPConnection),
                Parameter("response", Parameter.KEYWORD_ONLY, annotation=Response),
                *(Parameter(name, Parameter.KEYWORD_ONLY, default=needs[name]) for name in needs),
            ]
        )

    async def __call__(
        self, connection: HTTPConnection, response: Response | None = None, **given: Any
    ) -> Decision | None:
        scope = connection.scope
        state, request = state_of(scope), ASGIRequest(scope)
        for own in _limits(dependant_of(scope)) if self._is_default else ():
            if not own._is_default and own._guard.covers(request.method):
                return None
        if self._guard.refund_if is not None and not state.is_watched:
            raise RuntimeError(
                "refund_if must see the response: call redis_rl.fastapi.install(app)"
            )
        route = route_scope(request.method, template_of(scope))
        decision = await self._guard.decide(request, state, route, given)
        if decision is None or decision.allowed:
            if not state.is_watched and response is not None:
                set_headers(state.record, response.headers)
            return decision
        if scope["type"] == "websocket" and "websocket.http.response" not in (
            scope.get("extensions") or ()
        ):
            raise WebSocketException(1013)
        status, body, headers = await self._guard.refuse(decision)
        # A dependency can only raise, and the stock handler would rewrite the body.
        handlers, _ = scope.get("starlette.exception_handlers", ({}, {}))
        handlers.setdefault(RateLimitExceeded, _send_refusal)
        set_headers(state.record, (refusal := Response(body, status, headers)).headers)
        raise RateLimitExceeded(decision, refusal)


def _limits(dependant: Any) -> Iterator[RateLimit]:
    for inner in getattr(dependant, "dependencies", ()):
        yield from _limits(inner)
        if isinstance(inner.call, RateLimit):
            yield inner.call


def install(app: FastAPI) -> None:
    """Adds the headers to every response, and the 429 to the OpenAPI schema."""
    asgi.install(app)
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        schema = generate()
        middleware = [
            Guard(each.kwargs["limiter"], AsyncLimiter, "1/s", _described(each.kwargs))
            for each in app.user_middleware
            if each.cls is asgi.RateLimitMiddleware  # type: ignore[comparison-overlap]
        ]
        for route in flat_routes(app.routes):
            guards = [limit._guard for limit in _limits(getattr(route, "dependant", None))]
            path = getattr(route, "path_format", "")
            for method in getattr(route, "methods", None) or ():
                operation = schema.get("paths", {}).get(path, {}).get(method.lower())
                applying = [guard for guard in guards + middleware if guard.covers(method, path)]
                if operation is not None and applying:
                    operation["responses"].setdefault("429", _described_refusal(applying[0]))
        return schema

    app.openapi = openapi  # type: ignore[method-assign]


def _described(options: dict[str, Any]) -> dict[str, Any]:
    return {name: options[name] for name in ("exempt", "methods", "refusal") if name in options}


def _described_refusal(guard: Guard) -> dict[str, Any]:
    wait = {"description": "Seconds until the request can pass", "schema": {"type": "integer"}}
    response: dict[str, Any] = {
        "description": "Too many requests",
        "headers": {"Retry-After": wait},
    }
    if guard.refusal is json_refusal:
        response["content"] = {"application/json": {"schema": _REFUSAL_SCHEMA}}
    return response
