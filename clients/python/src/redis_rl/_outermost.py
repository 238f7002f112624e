"""What only the outermost layer of an application can do: see every response, and stop start-up.

Starlette has no place for such a layer. Its 500 responses are made outside all middleware, FastAPI
drops a dependency's headers from most responses, and uvicorn takes an exception from building the
middleware to mean that lifespan is unsupported, and starts anyway. So `Starlette.__call__` is
wrapped, through the ASGI interface alone.
"""

from collections.abc import Awaitable, Callable, MutableMapping
from functools import cache, wraps
from typing import Any, TypeAlias

from ._gate import Tally
from ._request import Scope
from ._responses import limit_headers
from ._stack import check_stack

Message: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[Message]]
Send: TypeAlias = Callable[[Message], Awaitable[None]]

_RESPONSE_STARTS = {"http.response.start", "websocket.accept", "websocket.http.response.start"}

start_up_checks: list[Callable[[], object]] = []


def adding_headers(send: Send, tally: Tally) -> Send:
    """`send` with the rate-limit headers, unless a layer further out adds them."""
    if tally.wraps_response:
        return send
    tally.wraps_response = True

    def send_with_headers(message: Message) -> Awaitable[None]:
        if tally.shown and message["type"] in _RESPONSE_STARTS:
            # A copy, because an application may send the same response object many times.
            headers = [*message.get("headers", ()), *limit_headers(tally.shown)]
            message = {**message, "headers": headers}
        return send(message)

    return send_with_headers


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
            send = adding_headers(send, Tally.of(scope))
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
