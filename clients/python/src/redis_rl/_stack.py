"""Compares the middlewares and dependencies that one request can pass, before any request does."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

from ._gate import Gate
from ._rule import require_distinct_sources


class Guard:
    """A middleware or a dependency."""

    _gate: Gate
    _route_label: str | None = None
    """Guards with different labels have different routes in their keys."""


def flat_routes(routes: Iterable[Any]) -> Iterable[Any]:
    """Recent versions of FastAPI keep an included router as one entry."""
    return getattr(sys.modules.get("fastapi.routing"), "iter_route_contexts", iter)(routes)


def check_stack(app: Any, outer: tuple[Guard, ...] = (), parents: tuple[int, ...] = ()) -> None:
    """Raises for a bad setting or a shared key, in `app` or in whatever it wraps or mounts."""
    if app is None or id(app) in parents:
        return
    parents = (*parents, id(app))
    parts = getattr(app, "__dict__", {})
    if "user_middleware" in parts:
        check_stack(app.router, _stacked(outer, _declared_guards(app)), parents)
    elif isinstance(parts.get("routes"), list):
        for route in flat_routes(app.routes):
            guards = _stacked(outer, _dependencies(getattr(route, "dependant", None)))
            check_stack(getattr(route, "app", None), guards, parents)
    else:
        guards = _stacked(outer, [app] if isinstance(app, Guard) else [])
        check_stack(parts.get("app"), guards, parents)


def _declared_guards(app: Any) -> Iterator[Guard]:
    """Trial copies, because Starlette builds a mounted application's only at its first request."""
    for kind, arguments, options in app.user_middleware:
        if isinstance(kind, type) and issubclass(kind, Guard):
            # The trial must not use up a generator that the real one needs.
            options.update({n: list(v) for n, v in options.items() if isinstance(v, Iterator)})
            yield kind(*(None, *arguments), **options)


def _dependencies(dependant: Any) -> Iterator[Guard]:
    for inner in getattr(dependant, "dependencies", ()):
        yield from _dependencies(inner)
        if isinstance(inner.call, Guard):
            yield inner.call


def _stacked(outer: tuple[Guard, ...], guards: Iterable[Guard]) -> tuple[Guard, ...]:
    for guard in guards:
        if guard in outer:  # FastAPI calls a dependency once, however often it is named.
            continue
        for earlier in outer:
            first, second = earlier._gate, guard._gate
            if earlier._route_label == guard._route_label and first.keyspace == second.keyspace:
                require_distinct_sources([*first.rules, *second.rules])
        outer = (*outer, guard)
    return outer
