"""What code that serves both limiters needs from asyncio or from threads."""

from collections.abc import Awaitable, Callable, Coroutine, Iterable
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

from .._core import Command
from .endpoint import Endpoint

_T = TypeVar("_T")
Work: TypeAlias = Coroutine[Any, Any, _T]


class Cause(Enum):
    REFUSED = auto()
    """No connection could be made, or the server turned the command away."""
    KNOWN_DOWN = auto()
    """The command was not sent, because the server is out of reach."""
    REJECTED = auto()
    """The server answered this command with an error."""
    SILENT = auto()
    """The deadline passed after the command was written."""
    LOST = auto()
    """The connection broke after the command was written."""


class Failure(NamedTuple):
    """Stands in the place of a reply."""

    cause: Cause
    message: str

    @property
    def may_have_run(self) -> bool:
        return self.cause in (Cause.SILENT, Cause.LOST)

    @property
    def is_rejection(self) -> bool:
        return self.cause is Cause.REJECTED


TIMED_OUT = Failure(Cause.SILENT, "no reply within the deadline")
NEVER_CONNECTED = Failure(Cause.KNOWN_DOWN, "no connection within the deadline")
CLOSED = Failure(Cause.LOST, "the connection was closed")
UNSENT = Failure(Cause.KNOWN_DOWN, "the connection was closed")

ASKING = Command(b"ASKING")

LATE_REPLY_WAIT = 60.0
FRESH_FOR = 0.001
"""For so many seconds after its last reply, a connection is taken to be open without a look."""


def failure_of(cause: Cause, error: BaseException) -> Failure:
    # A server without AUTH would echo its arguments, the password among them.
    text = str(error).partition(", with args")[0]
    return Failure(cause, f"{type(error).__name__}: {text}")


class Link(Protocol):
    """The connections to one server. A command is written at most once."""

    def exchange(self, command: Command, expires: float, is_asking: bool = False) -> Awaitable[Any]:
        """The reply, which may be a `ReplyError`, or else a `Failure`. `ASKING` may go first."""

    def close(self) -> None: ...


class Runtime(Protocol):
    deadline: float
    on_late: Callable[[Command, Any], None]
    """Gets a reply that its command wants even after the caller has been given a `Failure`."""

    @property
    def now(self) -> float:
        """The clock that every `expires` refers to."""

    def link(self, endpoint: Endpoint) -> Link: ...

    def spawn(self, work: Work[None]) -> Any:
        """Runs `work` in the background. The result's `done()` says whether it has ended."""

    async def finish(self, work: Work[_T], undo: Callable[[_T], Work[None]] | None = None) -> _T:
        """Runs `work` to its end even if the caller is cancelled. `undo` then gets the result."""

    async def drain(self) -> None:
        """Waits for the work that was given to `finish`, or that `close` has cancelled."""

    async def join(self, job: Any, expires: float) -> None:
        """Waits until spawned work is done, or until `expires`."""

    async def together(self, jobs: Iterable[Awaitable[object]]) -> None:
        """Runs all the jobs, at the same time if it can."""

    async def sleep(self, seconds: float) -> None:
        """Waits in real time."""

    async def pause(self, seconds: float) -> None:
        """Waits on the clock of `now`."""

    def close(self) -> None:
        """Cancels what was spawned, if it can, but not what was given to `finish`."""
