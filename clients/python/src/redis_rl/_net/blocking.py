"""The runtime of `Limiter`: blocking sockets, and threads for background work."""

import threading
import time
from collections import deque
from collections.abc import Coroutine, Sequence
from typing import Any, TypeVar, cast

from redis import exceptions

from .endpoint import Endpoint
from .runtime import CLOSED, TIMED_OUT, Cause, Failure

_T = TypeVar("_T")

_MAX_CONNECTIONS = 32
_JOIN_STEP = 0.005


def run(work: Coroutine[Any, Any, _T]) -> _T:
    """Runs a coroutine that only awaits the blocking runtime, and so finishes in one step."""
    try:
        work.send(None)
    except StopIteration as finished:
        return cast(_T, finished.value)
    raise RuntimeError("a blocking call was suspended")


class _Clock(threading.local):
    """How long this thread has waited for Redis. Time spent behind other threads is load."""

    now = 0.0


class _Pool:
    def __init__(self, endpoint: Endpoint, deadline: float, clock: _Clock) -> None:
        self._endpoint = endpoint
        self._deadline = deadline
        self._clock = clock
        self._idle: deque[Any] = deque()
        self._turns = threading.Semaphore(_MAX_CONNECTIONS)
        self._closed = False

    async def exchange(self, commands: Sequence[bytes], expires: float) -> list[Any] | Failure:
        # If the server is silent, the threads ahead time out and the pool is closed.
        with self._turns:
            if self._closed:
                return CLOSED
            started = time.monotonic()
            replies = self._exchange(commands, max(expires - self._clock.now, self._deadline / 5))
            self._clock.now += time.monotonic() - started
            return replies

    def _exchange(self, commands: Sequence[bytes], budget: float) -> list[Any] | Failure:
        try:
            connection = self._open_connection()
        except Exception as error:
            return Failure.of(Cause.REFUSED, error)
        replies: list[Any] | Failure = TIMED_OUT
        try:
            replies = _converse(connection, commands, budget)
        finally:
            if isinstance(replies, Failure) or self._closed:
                connection.disconnect()
            else:
                self._idle.append(connection)
        return replies

    def _open_connection(self) -> Any:
        while (connection := self._take_idle()) is not None:
            # Found out before the write, a connection that the server has closed costs no hit.
            try:
                if not connection.can_read(0):
                    return connection
            except (exceptions.RedisError, OSError):
                pass
            connection.disconnect()
        connection = self._endpoint.connection(self._deadline)
        connection.connect()
        return connection

    def _take_idle(self) -> Any:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def close(self) -> None:
        self._closed = True
        while (connection := self._take_idle()) is not None:
            connection.disconnect()


def _converse(connection: Any, commands: Sequence[bytes], budget: float) -> list[Any] | Failure:
    replies = []
    try:
        connection.send_packed_command([b"".join(commands)], check_health=False)
        if not connection.can_read(budget):
            return TIMED_OUT
        for _ in commands:
            try:
                replies.append(connection.read_response())
            except exceptions.ResponseError as error:
                replies.append(error.with_traceback(None))
    except exceptions.TimeoutError:
        return TIMED_OUT
    except (exceptions.RedisError, OSError) as error:
        return Failure.of(Cause.LOST, error)
    return replies


class _Thread(threading.Thread):
    def done(self) -> bool:
        return not self.is_alive()


class BlockingRuntime:
    def __init__(self, deadline: float) -> None:
        self.deadline = deadline
        self._clock = _Clock()

    def now(self) -> float:
        return self._clock.now

    def link(self, endpoint: Endpoint) -> _Pool:
        return _Pool(endpoint, self.deadline, self._clock)

    def spawn(self, work: Coroutine[Any, Any, None]) -> _Thread:
        thread = _Thread(target=run, args=(work,), name="redis-rl", daemon=True)
        thread.start()
        return thread

    async def join(self, job: _Thread, expires: float) -> None:
        # Busy threads hold up the job as they hold up these steps, which count at face value.
        while job.is_alive() and self._clock.now < expires:
            job.join(_JOIN_STEP)
            self._clock.now += _JOIN_STEP

    async def pause(self, seconds: float) -> None:
        time.sleep(seconds)
        self._clock.now += seconds

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)
