"""Rate limiting for Flask."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import TYPE_CHECKING, Any, TypeVar, cast

import flask
from flask import Blueprint, Flask, Response, current_app, g

from ._http.blocking import WatchedBody
from ._http.guard import Guard, GuardOptions
from ._http.request import EnvironRequest
from ._http.routes import route_scope, with_braces
from ._http.state import state_of
from ._http.views import EXEMPT, OWN_LIMIT, ApplicationGuards, is_marked, mark
from ._limiter import Limiter
from ._network.blocking import run
from ._rule import Rule, Rules

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["RateLimiter"]

_V = TypeVar("_V", bound=Callable[..., Any] | Blueprint)


def _current() -> flask.Request:
    """Not the proxy, which is slow and stops working when the view returns."""
    return cast(flask.Request, cast(Any, flask.request)._get_current_object())


class _Request(EnvironRequest):
    """Flask's request, with the client's `address`."""

    __slots__ = ("_request",)

    def __init__(self, request: flask.Request) -> None:
        self.environ, self._request = request.environ, request

    @property
    def user(self) -> Any:
        """`g.user`, or else Flask-Login's user."""
        if not flask.has_request_context():
            return None
        if g.get("user") is None and hasattr(current_app, "login_manager"):
            from flask_login import current_user

            return current_user
        return g.get("user")

    @property
    def has_login_session(self) -> bool:
        return "_user_id" in flask.session

    def _native(self) -> Any:
        return self._request


class RateLimiter:
    """Limits a Flask application. A view finds the last decision in `g.rate_limit`.

    Args:
        rules: count all requests together.
        default: count each route by itself, except those that have a `limit` of their own.
    """

    def __init__(
        self,
        app: Flask | None = None,
        *,
        limiter: Limiter,
        rules: Rules | None = None,
        default: Rules | None = None,
        **options: "Unpack[GuardOptions]",
    ) -> None:
        self.limiter = limiter
        self._guards = ApplicationGuards(limiter, Limiter, rules, default, options)
        self._plan = lru_cache(maxsize=4096)(self._make_plan)
        if app is not None:
            self.init_app(app)

    def init_app(self, app: Flask) -> None:
        """Call it after adding the `before_request` function that sets `g.user`."""
        app.extensions["redis_rl"] = self
        app.before_request(self._before)
        app.after_request(_after)
        app.teardown_request(_teardown)

    def limit(self, *rules: Rule | str, **options: "Unpack[GuardOptions]") -> Callable[[_V], _V]:
        """Gives a view, or each route of a blueprint, a quota of its own."""
        guard = self._guards.for_route(rules, options)

        def decorate(view: Any) -> Any:
            if isinstance(view, Blueprint):
                view.before_request(lambda: None if _has(EXEMPT) else _apply_to_route(guard))
                return mark(view, OWN_LIMIT, guard.covers)

            @wraps(view)
            def limited(*arguments: Any, **named: Any) -> Any:
                if "redis_rl" not in current_app.extensions:
                    raise RuntimeError("call init_app(app) on the RateLimiter")
                return _apply_to_route(guard) or current_app.ensure_sync(view)(*arguments, **named)

            return mark(limited, OWN_LIMIT, guard.covers)

        return decorate

    def exempt(self, view: _V) -> _V:
        """Frees a view or a blueprint from `rules` and `default`."""
        return mark(view, EXEMPT)

    def _before(self) -> Response | None:
        g.rate_limit = None
        request = _current()
        app, rule = cast(Any, current_app)._get_current_object(), request.url_rule
        endpoint, template = (rule.endpoint, rule.rule) if rule else (None, None)
        for guard, route in self._plan(app, endpoint, request.method, template):
            if (refusal := _apply(guard, request, route)) is not None:
                return refusal
        return None

    def _make_plan(
        self, app: Flask, endpoint: str | None, method: str, template: str | None
    ) -> list[tuple[Guard, str | None]]:
        """The guards that the current request meets, with their scopes, as all like it do."""
        application, default = self._guards.application, self._guards.default
        if _has(EXEMPT):
            return []
        blueprint, _, name = (endpoint or "").rpartition(".")
        is_static = name == "static" and app.blueprints.get(blueprint, app).has_static_folder
        plan: list[tuple[Guard, str | None]] = [(application, None)] if application else []
        if default and not (is_static or _has(OWN_LIMIT)):
            plan.append((default, _route(_current())))
        return plan


def _has(flag: str) -> bool:
    request, app = _current(), current_app
    places = (
        app.view_functions.get(request.endpoint or ""),
        *map(app.blueprints.get, request.blueprints),
    )
    return any(is_marked(place, request.method, flag) for place in places)


def _route(request: flask.Request) -> str:
    rule = request.url_rule
    return route_scope(request.method, None if rule is None else with_braces(rule.rule))


def _apply_to_route(guard: Guard) -> Response | None:
    return _apply(guard, request := _current(), _route(request))


def _apply(guard: Guard, request: flask.Request, route: str | None) -> Response | None:
    """The refusal, if there is one."""
    decision = run(guard.decide(_Request(request), state_of(request.environ), route))
    if decision is None:
        return None
    g.rate_limit = decision
    if decision.allowed:
        return None
    status, body, headers = run(guard.refuse(decision))
    return current_app.response_class(body, status, headers)


def _after(response: Response) -> Response:
    environ = _current().environ
    state = state_of(environ)
    if state.refund_tests:
        run(state.responded(response.status_code))
    stale, ours = state.record.headers(response.headers, False)
    for name in stale:
        response.headers.remove(name)
    for name, value in ours:
        response.headers.add(name, value)
    if state.holds_slots and response.is_streamed:
        environ["redis_rl.streams"] = True
        response.response = WatchedBody(cast(Any, response.response), state)
    return response


def _teardown(error: BaseException | None) -> None:
    environ = _current().environ
    state = state_of(environ)
    if error is not None:
        run(state.responded(500))
    if state.needs_end and (error is not None or "redis_rl.streams" not in environ):
        run(state.end())
