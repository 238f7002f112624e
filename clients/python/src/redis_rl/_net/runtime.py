"""What the shared code needs from asyncio or from threads."""

from collections.abc import Awaitable, Coroutine, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol

from redis import exceptions

from .endpoint import Endpoint


class Cause(Enum):
    REFUSED = auto()
    """No connection could be made, or the server turned the command away: it did not run."""
    KNOWN_DOWN = auto()
    """The command was not sent, because the server has not recovered from an earlier failure."""
    SILENT = auto()
    """The deadline passed. The command may have run."""
    LOST = auto()
    """The connection broke. The command may have run."""
    NOT_READY = auto()
    """The server ended the pipeline by asking for a password or saying that it is loading."""
    REJECTED = auto()
    """The server answered this command with an error."""


class Failure(NamedTuple):
    """Stands in the place of a reply."""

    cause: Cause
    message: str

    @classmethod
    def of(cls, cause: Cause, error: BaseException) -> "Failure":
        if isinstance(error, exceptions.AuthenticationError | exceptions.BusyLoadingError):
            cause = Cause.NOT_READY
        # A server without HELLO or AUTH would echo their arguments, the password among them.
        text = str(error).partition(", with args")[0]
        return cls(cause, f"{type(error).__name__}: {text}")


TIMED_OUT = Failure(Cause.SILENT, "no reply within the deadline")
CLOSED = Failure(Cause.LOST, "the connection was closed")


class Link(Protocol):
    """The connections to one server. A command is written at most once."""

    def exchange(self, commands: Sequence[bytes], expires: float) -> Awaitable[list[Any] | Failure]:
        """One reply for each command; an error reply is a `ResponseError` in the list."""

    def close(self) -> None: ...


class Job(Protocol):
    def done(self) -> bool: ...


class Runtime(Protocol):
    deadline: float

    def now(self) -> float:
        """The clock that every `expires` refers to."""

    def link(self, endpoint: Endpoint) -> Link: ...

    def spawn(self, work: Coroutine[Any, Any, None]) -> Job:
        """Runs `work` in the background."""

    async def join(self, job: Any, expires: float) -> None:
        """Waits until a spawned job is done, or until `expires`."""

    async def pause(self, seconds: float) -> None:
        """Waits on the clock of `now`."""

    async def sleep(self, seconds: float) -> None:
        """Waits in real time."""
