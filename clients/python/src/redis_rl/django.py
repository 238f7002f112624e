"""Rate limiting for Django and Django REST framework, set up by `settings.RATE_LIMIT`."""

import json
import re
from collections.abc import AsyncIterator, Callable
from functools import cache, wraps
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from asgiref.sync import iscoroutinefunction, markcoroutinefunction, sync_to_async
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.http import HttpRequest, HttpResponse
from django.utils.translation import get_language
from django.views import View

from ._decision import Decision
from ._http.blocking import WatchedBody
from ._http.guard import Guard, GuardOptions
from ._http.request import ASGIRequest, EnvironRequest
from ._http.routes import route_scope, with_braces
from ._http.state import RequestState, set_headers, state_of
from ._http.views import OWN_LIMIT, ApplicationGuards, is_marked, mark
from ._limiter import Limiter, LimiterOptions
from ._network.blocking import run
from ._rule import Rule, Rules
from ._sources import by_user

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["RateLimitMiddleware", "RateLimitThrottle", "get_limiter", "rate_limit"]

_V = TypeVar("_V", bound=Callable[..., Any])
_Refuse: TypeAlias = Callable[[HttpRequest], HttpResponse | None]

_FORMS = ("application/x-www-form-urlencoded", "multipart/form-data")


class _Settings:
    def __init__(self) -> None:
        given = getattr(settings, "RATE_LIMIT", {})
        options = {str(name).strip().lower(): value for name, value in given.items()}
        url, limiter = options.pop("url", None), options.pop("limiter", None)
        if (url is None) == (limiter is None):
            raise ImproperlyConfigured('settings.RATE_LIMIT needs either a "url" or a "limiter"')
        rules, default, self.throttle = (
            options.pop(n, None) for n in ("rules", "default", "throttle")
        )
        self.views: dict[object, Guard] = {}
        try:
            names = options.keys() & LimiterOptions.__annotations__.keys()
            self.limiter: Limiter = limiter or Limiter.from_url(
                url, **{n: options.pop(n) for n in names}
            )
            self.guards = ApplicationGuards(self.limiter, Limiter, rules, default, options)
            if self.throttle is not None:
                self.guards.for_route(self.throttle, {})
        except (TypeError, ValueError) as error:
            raise ImproperlyConfigured(f"settings.RATE_LIMIT: {error}") from None

    def guard(self, owner: object, rules: Rules, options: Any) -> Guard:
        return self.views.get(owner) or self.views.setdefault(
            owner, self.guards.for_route(rules, options)
        )


_settings = cache(_Settings)


def _forget_settings(setting: str, **_: object) -> None:
    if setting == "RATE_LIMIT":
        _settings.cache_clear()


setting_changed.connect(_forget_settings)


def get_limiter() -> Limiter:
    """The limiter that `settings.RATE_LIMIT` describes."""
    return _settings().limiter


class _Request(EnvironRequest):
    """Django's or REST framework's request, with the client's `address`."""

    __slots__ = ("_request",)

    def __init__(self, request: HttpRequest) -> None:
        self.environ, self._request = request.META, request

    @property
    def path(self) -> str:
        return str(self._request.path)

    @property
    def path_in_application(self) -> str:
        return str(self._request.path_info)

    @property
    def user(self) -> Any:
        return getattr(self._request, "user", None)

    @property
    def data(self) -> Any:
        """The form or the JSON body, also where REST framework has not read it."""
        request = self._request
        if not isinstance(request, HttpRequest):
            return request.data
        if request.content_type in _FORMS or not request.body:
            return request.POST
        return json.loads(request.body.decode(request.encoding or "utf-8"))

    @property
    def has_login_session(self) -> bool:
        return "_auth_user_id" in getattr(self._request, "session", ())

    def head(self) -> tuple[Any, ...]:
        # Under ASGI, only the scope tells a Unix socket from a client that has reset.
        scope = getattr(self._request, "scope", None)
        return ASGIRequest(scope).head() if scope else super().head()

    def _native(self) -> Any:
        return self._request


def _route(request: HttpRequest) -> str:
    """Neither a language prefix nor REST framework's format suffix buys another quota."""
    if request.resolver_match is None:
        return route_scope(request.method, None)
    route = with_braces(request.resolver_match.route).removeprefix(f"{get_language()}/")
    route = re.sub(r"/?(\\\.)?\{format\}(/\?)?\$?$", "/", route.removeprefix("^"))
    return route_scope(request.method, "/" + route.removesuffix("$"))


def _decide(guard: Guard, request: HttpRequest, route: str | None) -> Decision | None:
    decision = run(guard.decide(_Request(request), state_of(request.META), route))
    if decision is not None or not hasattr(request, "rate_limit"):
        request.rate_limit = decision
    return decision


def _refusal(guard: Guard | None, request: HttpRequest, route: str | None) -> HttpResponse | None:
    if guard is None or (decision := _decide(guard, request, route)) is None or decision.allowed:
        return None
    status, body, headers = run(guard.refuse(decision))
    return HttpResponse(body, status=status, headers=headers)


def _finish(state: RequestState, response: Any, has_failed: bool) -> None:
    """There is no response after an exception, or when the caller has disconnected."""
    if has_failed:
        run(state.responded(500))
    elif response is not None:
        run(state.responded(response.status_code))
        set_headers(state.record, response.headers)
    if response is None or not (response.streaming and state.holds_slots):
        run(state.end())
    elif response.is_async:
        response.streaming_content = _watched(response.streaming_content, state)
    else:
        response.streaming_content = WatchedBody(response.streaming_content, state)


async def _watched(body: AsyncIterator[bytes], state: RequestState) -> AsyncIterator[bytes]:
    try:
        async for chunk in body:
            yield chunk
    finally:
        await sync_to_async(run, thread_sensitive=False)(state.end())


def _dispatches_async(view: object, first_argument: object) -> bool:
    """`dispatch` is a plain function even where its class is async, and returns a coroutine."""
    bound_to = getattr(getattr(view, "func", view), "__self__", first_argument)
    return isinstance(bound_to, View) and bound_to.view_is_async


def _around(view: Any, refusal: _Refuse, if_unmatched: _Refuse | None = None) -> Any:
    """`view` behind a guard. The outermost of these layers finishes the response."""

    def is_unmatched(request: HttpRequest, response: HttpResponse) -> bool:
        return request.resolver_match is None and response.status_code == 404

    def enter(arguments: tuple[Any, ...]) -> tuple[HttpRequest, RequestState | None]:
        request = next(each for each in arguments if hasattr(each, "META"))
        state = state_of(request.META)
        is_outermost, state.is_watched = not state.is_watched, True
        return request, state if is_outermost else None

    def call(*arguments: Any, **named: Any) -> Any:
        if _dispatches_async(view, arguments[0]):
            return call_async(*arguments, **named)
        (request, state), response, has_failed = enter(arguments), None, False
        try:
            response = refusal(request) or view(*arguments, **named)
            if if_unmatched and is_unmatched(request, response):
                response = if_unmatched(request) or response
            return response
        except Exception:
            has_failed = True
            raise
        finally:
            if state is not None:
                _finish(state, response, has_failed)

    async def call_async(*arguments: Any, **named: Any) -> Any:
        (request, state), response, has_failed = enter(arguments), None, False
        try:
            # In a thread, since reading `request.user` may query the database.
            response = await sync_to_async(refusal)(request) or await view(*arguments, **named)
            if if_unmatched and is_unmatched(request, response):
                response = await sync_to_async(if_unmatched)(request) or response
            return response
        except Exception:
            has_failed = True
            raise
        finally:
            if state is not None:
                await sync_to_async(_finish)(state, response, has_failed)

    return call_async if iscoroutinefunction(view) else call


class RateLimitMiddleware:
    """Applies the settings' `rules` and `default`. A view finds `request.rate_limit`."""

    sync_capable = async_capable = True

    def __init__(self, get_response: Callable[[HttpRequest], Any]) -> None:
        _settings()
        self._call = _around(
            get_response,
            lambda request: _refusal(_settings().guards.application, request, None),
            lambda request: _refusal(_settings().guards.default, request, _route(request)),
        )
        if iscoroutinefunction(get_response):
            markcoroutinefunction(self)

    def __call__(self, request: HttpRequest) -> Any:
        return self._call(request)

    def process_view(self, request: HttpRequest, view: object, *_: object) -> HttpResponse | None:
        default = _settings().guards.default
        if default is None or _has_own_limit(view, request.method):
            return None
        return _refusal(default, request, _route(request))


def _has_own_limit(view: Any, method: str) -> bool:
    places = [view]
    if owner := getattr(view, "cls", None):  # REST framework made this view.
        name = "get" if method == "HEAD" else method.lower()
        handler = getattr(owner, getattr(view, "actions", {}).get(name, name), None)
        # @api_view keeps its function only in the closure of a handler.
        cells = getattr(handler, "__closure__", None) or ()
        places += [handler, owner.dispatch, *(cell.cell_contents for cell in cells)]
    return any(is_marked(place, method, OWN_LIMIT) for place in places)


def rate_limit(*rules: Rule | str, **options: "Unpack[GuardOptions]") -> Callable[[_V], _V]:
    """Gives a view, sync or async, or a method of a class-based one, a quota of its own."""
    token = object()
    covers = _settings().guard(token, rules, options).covers

    def refusal(request: HttpRequest) -> HttpResponse | None:
        return _refusal(_settings().guard(token, rules, options), request, _route(request))

    return lambda view: mark(wraps(view)(_around(view, refusal)), OWN_LIMIT, covers)  # type: ignore[return-value]


class RateLimitThrottle:
    """A REST framework throttle, by user unless a rule or `options` has another key.

    Its rules are the view's `throttle_rules`, a subclass's `rules`, or the settings' `throttle`.
    """

    rules: Rules | None = None
    options: GuardOptions = {}  # noqa: RUF012

    def allow_request(self, request: Any, view: Any) -> bool:
        from rest_framework.exceptions import Throttled

        rules = getattr(view, "throttle_rules", None) or self.rules or _settings().throttle
        if rules is None:
            raise ImproperlyConfigured(f"{type(view).__name__} needs throttle_rules")
        owner = type(self), rules if isinstance(rules, str | Rule) else tuple(rules)
        guard = _settings().views.get(owner) or _settings().guard(
            owner, rules, {"key": by_user, **self.options}
        )
        state = state_of(request.META)
        if (guard.has_slots or guard.refund_if) and not state.is_watched:
            raise ImproperlyConfigured("`concurrent` and refund_if need RateLimitMiddleware")
        decision = _decide(guard, request, _route(request))
        if not state.is_watched:
            view.headers.update(state.record.headers((), False)[1])
        if decision is None or decision.allowed:
            return True
        # Raised here, so that the body names the rule and later throttles are not charged.
        refusal = Throttled()
        refusal.status_code, body, headers = run(guard.refuse(decision))
        is_json = "json" in headers.pop("content-type")
        refusal.detail = json.loads(body) if is_json else body.decode()
        view.headers.update(headers)
        raise refusal

    def wait(self) -> None:
        return None
