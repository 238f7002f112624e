"""Watches an ASGI exchange: adds the headers, and tells the request's state how it ends."""

from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any, TypeAlias

from .request import Scope
from .responses import LIMIT_HEADERS, limit_lines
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
            if (shown := state.shown) is not None:
                lines = [*message.get("headers", ())]
                for name, _ in lines:
                    if name.lower() in _RAW_LIMIT_HEADERS:
                        lines = self._merged(lines)
                        break
                else:
                    lines += limit_lines(shown.tightest, shown.decided_at, state.is_ietf)
                # A copy, because an application may send the same response object many times.
                message = {**message, "headers": lines}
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

    def _merged(self, lines: list[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
        """For an application that has set rate-limit headers of its own."""
        own = [line for line in lines if line[0].lower() in _RAW_LIMIT_HEADERS]
        final = self._state.headers([(n.decode(), value.decode("latin-1")) for n, value in own])
        ours = [(name.encode(), value.encode("latin-1")) for name, value in final.items()]
        return [line for line in lines if line not in own] + (ours or own)
