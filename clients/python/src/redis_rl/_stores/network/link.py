"""What the code that finds servers needs from asyncio or from threads."""

from collections.abc import Awaitable
from typing import Any, Protocol

from redis import exceptions

from ..store import Cause, Command, Failure, Runtime
from .endpoint import Endpoint

TIMED_OUT = Failure(Cause.SILENT, "no reply within the deadline")
NEVER_CONNECTED = Failure(Cause.KNOWN_DOWN, "no connection within the deadline")
CLOSED = Failure(Cause.LOST, "the connection was closed")
UNSENT = Failure(Cause.KNOWN_DOWN, "the connection was closed")

LATE_REPLY_WAIT = 60.0


def failure_of(cause: Cause, error: BaseException) -> Failure:
    if isinstance(error, exceptions.AuthenticationError | exceptions.BusyLoadingError):
        cause = Cause.REFUSED
    # A server without HELLO or AUTH would echo their arguments, the password among them.
    text = str(error).partition(", with args")[0]
    return Failure(cause, f"{type(error).__name__}: {text}")


class Link(Protocol):
    """The connections to one server. A command is written at most once."""

    def exchange(self, command: Command, expires: float) -> Awaitable[Any]:
        """The reply, which may be a `ResponseError`, or else a `Failure`."""

    def close(self) -> None: ...


class NetworkRuntime(Runtime, Protocol):
    def link(self, endpoint: Endpoint) -> Link: ...

    async def join(self, job: Any, expires: float) -> None:
        """Waits until a spawned job is done, or until `expires`."""

    async def pause(self, seconds: float) -> None:
        """Waits on the clock of `now`."""
