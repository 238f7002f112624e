"""The interface of a store: it takes one of the module's commands and gives the reply."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol, TypeVar

_T = TypeVar("_T")


class Command:
    """It packs itself, because redis-py's packer would cost more than all the rest of a hit."""

    __slots__ = ("on_late", "replies", "wire", "words")

    def __init__(self, *words: bytes) -> None:
        self.words = words
        packed = b"".join([b"$%d\r\n%b\r\n" % (len(word), word) for word in words])
        self.wire = b"*%d\r\n%b" % (len(words), packed)
        self.replies = 1
        self.on_late: Callable[[Any], object] | None = None
        """Gets the reply if that comes after the caller has been given a `Failure`."""

    def asking(self) -> "Command":
        """For the node to which its slot is moving."""
        both = Command(*self.words)
        both.wire, both.replies, both.on_late = Command(b"ASKING").wire + self.wire, 2, self.on_late
        return both

    @property
    def key(self) -> bytes:
        return self.words[1]


class Cause(Enum):
    REFUSED = auto()
    """No connection could be made, or the server turned the command away."""
    KNOWN_DOWN = auto()
    """The command was not sent, because the server is out of reach."""
    REJECTED = auto()
    """The server answered this command with an error."""
    IN_CLUSTER = auto()
    """The server turned out to be a cluster's node. From now on the store routes by slot."""
    SILENT = auto()
    """The deadline passed."""
    LOST = auto()
    """The connection broke."""


class Failure(NamedTuple):
    """Stands in the place of a reply."""

    cause: Cause
    message: str

    @property
    def may_have_run(self) -> bool:
        return self.cause in (Cause.SILENT, Cause.LOST)


class Job(Protocol):
    def done(self) -> bool: ...


class Runtime(Protocol):
    """What code that serves both limiters needs from asyncio or from threads."""

    deadline: float

    @property
    def now(self) -> float:
        """The clock that every `expires` refers to."""

    def spawn(self, work: Coroutine[Any, Any, None]) -> Job:
        """Runs `work` in the background."""

    async def finish(
        self,
        work: Coroutine[Any, Any, _T],
        undo: Callable[[_T], Coroutine[Any, Any, object]] | None = None,
    ) -> _T:
        """Runs `work` to its end even if the caller is cancelled. `undo` then gets the result."""

    async def together(self, jobs: Iterable[Awaitable[object]]) -> None:
        """Runs all the jobs, at the same time if it can."""

    async def sleep(self, seconds: float) -> None:
        """Waits in real time."""


class Store(ABC):
    """A store as one process or one event loop uses it."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime

    @abstractmethod
    def send(self, command: Command, expires: float) -> Awaitable[Any]:
        """The reply, or a `Failure`. The command is sent at most once."""

    @abstractmethod
    def close(self) -> None: ...
