"""What the limiters that a request has passed know of it, and the headers that follow from that."""

from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any, TypeAlias

from ._address import Client
from ._decision import Decision
from ._request import Scope
from ._responses import limit_headers

Message: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[Message]]
Send: TypeAlias = Callable[[Message], Awaitable[None]]

_SCOPE_KEY = "redis_rl"
_RESPONSE_STARTS = {"http.response.start", "websocket.accept", "websocket.http.response.start"}


class Tally:
    """Shares its defaults, since every object that a waiting request holds costs GC time."""

    client: Client | None = None
    decisions: tuple[Decision, ...] = ()
    shown: tuple[Decision, ...] = ()
    """The decisions whose figures may go into headers."""
    wraps_response = False
    """Whether some layer will add those headers."""

    def adding_headers(self, send: Send) -> Send:
        """`send` with the rate-limit headers, unless a layer further out adds them."""
        if self.wraps_response:
            return send
        self.wraps_response = True
        return _SendWithHeaders(send, self)


class _SendWithHeaders:
    """One object where a closure would be four. The tally must not hold `send`: that is a cycle."""

    __slots__ = ("_send", "_tally")

    def __init__(self, send: Send, tally: Tally) -> None:
        self._send = send
        self._tally = tally

    def __call__(self, message: Message) -> Awaitable[None]:
        if message["type"] in _RESPONSE_STARTS and (shown := self._tally.shown):
            # A copy, because an application may send the same response object many times.
            message = {**message, "headers": [*message.get("headers", ()), *limit_headers(shown)]}
        return self._send(message)


def tally_of(scope: Scope) -> Tally:
    tally: Tally | None = scope.get(_SCOPE_KEY)
    if tally is None:
        tally = scope[_SCOPE_KEY] = Tally()
    return tally
