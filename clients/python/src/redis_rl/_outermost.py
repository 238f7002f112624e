"""What only the outermost layer of an application can do: see every response, and stop start-up.

Starlette has no place for such a layer. Its 500 responses are made outside all middleware, FastAPI
drops a dependency's headers from most responses, and uvicorn takes an exception from building the
middleware to mean that lifespan is unsupported, and starts anyway. So `Starlette.__call__` is
wrapped, through the ASGI interface alone.
"""

from collections.abc import Callable
from functools import cache, wraps

from ._request import Scope
from ._stack import check_stack
from ._tally import Receive, Send, tally_of

start_up_checks: list[Callable[[], object]] = []


@cache
def wrap_starlette() -> None:
    try:
        from starlette.applications import Starlette
    except ImportError:
        return
    original = Starlette.__call__

    @wraps(original)
    async def call(app: Starlette, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await _check_start_up(app, receive, send)
        else:
            send = tally_of(scope).adding_headers(send)
        await original(app, scope, receive, send)

    Starlette.__call__ = call  # type: ignore[assignment,method-assign]


async def _check_start_up(app: object, receive: Receive, send: Send) -> None:
    try:
        check_stack(app)
        for check in start_up_checks:
            check()
    except (TypeError, ValueError) as error:
        await receive()
        await send({"type": "lifespan.startup.failed", "message": f"Rate limiting: {error}"})
        raise
