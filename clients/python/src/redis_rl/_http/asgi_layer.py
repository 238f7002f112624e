"""Watches an ASGI exchange: adds the headers, and tells the request's state how it ends."""

from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from typing import Any, TypeAlias

from .request import Scope
from .responses import LIMIT_HEADERS
from .state import RequestState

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
_RAW_LIMIT_HEADERS = {name.encode() for name in LIMIT_HEADERS}


class Watcher:
    """Wraps a request's `receive` and `send`, in one object because closures would cost several.

    The request's state must not refer back to it: the cycle would burden the garbage collector.
    """

    __slots__ = ("_receive", "_send", "_state")

    def __init__(self, state: RequestState, receive: Receive, send: Send) -> None:
        self._state, self._receive, self._send = state, receive, send

    async def receive(self) -> Message:
        message = await self._receive()
        if self._state.holds_slots and message["type"].endswith(".disconnect"):
            await self._state.end()
        return message

    def send(self, message: Message) -> Awaitable[None]:
        state = self._state
        if message["type"] in _STARTS:
            if state.shown:
                # A copy, because an application may send the same response object many times.
                message = {**message, "headers": self._headers(message.get("headers", ()))}
            if state.needs_status:
                return self._after(state.responded(message.get("status", 101)), message)
        elif state.needs_end and message["type"] in _ENDS and not message.get("more_body"):
            # Free the slots before the last byte, or the caller's next request could find its own
            # slot still taken.
            return self._after(state.end(), message)
        return self._send(message)

    async def _after(self, first: Awaitable[None], message: Message) -> None:
        await first
        await self._send(message)

    def _headers(self, lines: Iterable[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
        own: list[tuple[str, str]] = []
        kept = []
        for line in lines:
            if line[0].lower() in _RAW_LIMIT_HEADERS:
                own.append((line[0].decode(), line[1].decode("latin-1")))
            else:
                kept.append(line)
        final = self._state.headers(own)
        for name, value in final.items() if final else own:
            kept.append((name.encode(), value.encode("latin-1")))
        return kept
