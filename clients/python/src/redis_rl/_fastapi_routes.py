"""All that the package knows of how FastAPI keeps its routes, which differs between versions."""

from collections.abc import Iterable
from typing import Any

from fastapi import routing
from starlette.routing import Mount

from ._http.request import Scope


def flat_routes(routes: Iterable[Any]) -> Iterable[Any]:
    """Recent versions keep an included router as one entry."""
    return getattr(routing, "iter_route_contexts", iter)(routes)


def _route_of(scope: Scope) -> Any:
    route = scope.get("route")
    # Recent versions keep what included routers add beside the route, not in it.
    included = scope.get("fastapi", {}).get("effective_route_context")
    if included is not None and included.original_route is route:
        return included.starlette_route or included
    return route


def dependant_of(scope: Scope) -> Any:
    return getattr(_route_of(scope), "dependant", None)


def template_of(scope: Scope) -> str:
    """The whole template, through included routers and mounted applications."""
    root_path = scope.get("root_path", "")
    mounted_at = root_path[len(scope.get("app_root_path", root_path)) :]
    prefix = _mount_template(scope["router"].routes, mounted_at) if mounted_at else ""
    # The files of a frontend have no route of their own.
    return prefix + getattr(_route_of(scope), "path_format", "/{path}")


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
