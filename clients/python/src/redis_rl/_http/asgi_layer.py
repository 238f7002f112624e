"""Watches an ASGI exchange: adds the headers, and tells the request's state how it ends."""

from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any, TypeAlias

from .request import Scope
from .state import RequestState, with_headers

Message: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[Message]]
Send: TypeAlias = Callable[[Message], Awaitable[None]]
App: TypeAlias = Callable[[Scope, Receive, Send], Awaitable[None]]

_STARTS = {"http.response.start", "websocket.accept", "websocket.http.response.start"}
_ENDS = {
    "http.response.body",
    "http.response.pathsend",
    "websocket.http.response.body",
    "websocket.close",
}


class Watcher:
    """Wraps a request's `send`.

    The request's state must not refer back to it: the cycle would burden the garbage collector.
    """

    __slots__ = ("_send", "_state")

    def __init__(self, state: RequestState, send: Send) -> None:
        self._state, self._send = state, send

    def send(self, message: Message) -> Awaitable[None]:
        state = self._state
        if message["type"] in _STARTS:
            # A copy, because an application may send the same response object many times.
            lines = with_headers(state.record, message.get("headers", ()), True)
            message = {**message, "headers": lines}
            if state.refund_tests:
                return self._after(state.responded(message.get("status", 101)), message)
        elif state.needs_end and message["type"] in _ENDS and not message.get("more_body"):
            # Free the slots before the last byte, or the caller's next request could find its own
            # slot still taken.
            return self._after(state.end(), message)
        return self._send(message)

    async def _after(self, first: Awaitable[None], message: Message) -> None:
        await first
        await self._send(message)
