"""What the adapters that decorate views share: Flask's, Django's and Sanic's."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from .._limiter import AsyncLimiter, Limiter
from .._rule import Rules
from .guard import ADDRESS_OPTIONS, Guard

_T = TypeVar("_T")

OWN_LIMIT = "_has_rate_limit"
EXEMPT = "_is_rate_limit_exempt"


def mark(view: _T, flag: str, covers: Callable[[str], bool] | None = None) -> _T:
    """For the methods that it `covers`, or all. `functools.wraps` passes marks on."""
    setattr(view, flag, (*getattr(view, flag, ()), covers))
    return view


def is_marked(view: object, method: str, flag: str) -> bool:
    """On a function or a blueprint, or on a class-based view or its method."""
    owner = getattr(view, "view_class", None)
    handler = getattr(owner, "get" if method == "HEAD" else method.lower(), None)
    places = view, owner, handler, getattr(owner, "dispatch", None)
    marks = [covers for place in places for covers in getattr(place, flag, ())]
    return any(covers is None or covers(method) for covers in marks)


class ApplicationGuards:
    """`rules` count all of an application's requests together. `default` counts each route's."""

    def __init__(
        self,
        limiter: object,
        kind: type[Limiter | AsyncLimiter],
        rules: Rules | None,
        default: Rules | None,
        options: Mapping[str, Any],
    ) -> None:
        self._limiter, self._kind = limiter, kind
        self.application = None if rules is None else Guard(limiter, kind, rules, options)
        self.default = None if default is None else Guard(limiter, kind, default, options)
        # Without rules of its own, the application's options must still be checked.
        Guard(limiter, kind, "1/second", options)
        names = (*ADDRESS_OPTIONS, "key", "allow", "headers", "refusal")
        self._inherited = {name: options[name] for name in names if name in options}

    def for_route(self, rules: Rules, options: Mapping[str, Any]) -> Guard:
        return Guard(self._limiter, self._kind, rules, {**self._inherited, **options})
