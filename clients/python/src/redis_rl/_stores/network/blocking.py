"""The runtime of `Limiter`: blocking sockets, and threads for background work."""

import threading
import time
from collections.abc import Awaitable, Coroutine, Iterable
from contextlib import suppress
from typing import Any, TypeVar, cast

from redis import exceptions

from ..store import Cause, Command, Failure
from .endpoint import Endpoint
from .link import LATE_REPLY_WAIT, TIMED_OUT, UNSENT, failure_of

_T = TypeVar("_T")

_MAX_CONNECTIONS = 32
_GROWTH_PAUSE = 1.0
_JOIN_STEP = 0.005


def run(work: Coroutine[Any, Any, _T]) -> _T:
    """Runs a coroutine that only awaits the blocking runtime, and so finishes in one step."""
    try:
        work.send(None)
    except StopIteration as finished:
        return cast(_T, finished.value)
    work.close()
    raise RuntimeError("blocking code cannot wait for an async callback")


class _Clock(threading.local):
    """How long this thread has waited for Redis. Time spent behind other threads is load."""

    now = 0.0


class _Pool:
    """Opens one connection at a time, and queues for those that work if another cannot be had."""

    def __init__(self, endpoint: Endpoint, deadline: float, clock: _Clock) -> None:
        self._endpoint = endpoint
        self._deadline = deadline
        self._clock = clock
        self._changed = threading.Condition(threading.Lock())
        self._idle: list[Any] = []
        self._open = 0
        self._is_dialling = False
        self._grows_at = 0.0
        self._last_refusal: Failure | None = None
        self._closed = False

    async def exchange(self, command: Command, expires: float) -> Any:
        connection = self._take()
        if isinstance(connection, Failure):
            return connection
        started = time.monotonic()
        reply = TIMED_OUT
        try:
            budget = max(expires - self._clock.now, self._deadline / 5)
            reply = _converse(connection, command, budget)
            if reply is TIMED_OUT and command.on_late is not None:
                _Thread(target=_read_late, args=(connection, command), daemon=True).start()
                connection = None
        finally:
            self._give_back(connection, works=not isinstance(reply, Failure))
        self._clock.now += time.monotonic() - started
        return reply

    def _take(self) -> Any:
        """A connection, or a `Failure`. If the server is silent, the pool is soon closed."""
        earlier_refusal = self._last_refusal
        while True:
            with self._changed:
                while not (self._closed or self._idle or self._may_dial()):
                    self._changed.wait()
                if self._closed:
                    return UNSENT
                if self._last_refusal is not earlier_refusal and not self._open:
                    return self._last_refusal
                connection = self._idle.pop() if self._idle else None
                self._is_dialling |= connection is None
            if connection is None:
                if (connection := self._dial()) is not None:
                    return connection
            elif _is_alive(connection):
                return connection
            else:
                self._give_back(connection, works=False)

    def _may_dial(self) -> bool:
        if self._is_dialling or self._open >= _MAX_CONNECTIONS:
            return False
        return not self._open or time.monotonic() >= self._grows_at

    def _dial(self) -> Any:
        opened = refusal = None
        try:
            opened = _connect(self._endpoint, self._deadline)
        except Exception as error:
            refusal = failure_of(Cause.REFUSED, error)
        finally:
            with self._changed:
                self._is_dialling = False
                if opened is not None:
                    self._open += 1
                elif self._open:
                    self._grows_at = time.monotonic() + _GROWTH_PAUSE
                elif refusal is not None:
                    self._last_refusal = refusal
                self._changed.notify_all()
        return opened

    def _give_back(self, connection: Any, works: bool) -> None:
        with self._changed:
            if works and not self._closed:
                self._idle.append(connection)
                self._changed.notify()
            else:
                if connection is not None:
                    connection.disconnect()
                self._open -= 1
                self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            while self._idle:
                self._idle.pop().disconnect()
            self._changed.notify_all()


def _connect(endpoint: Endpoint, timeout: float) -> Any:
    connection = endpoint.connection(timeout)
    connection.connect()
    # A server at `maxclients` accepts a connection and then hangs up. This first command finds that
    # out, so that no hit is lost to it.
    name = endpoint.client_name
    connection.send_command(*(("CLIENT", "SETNAME", name) if name else ("PING",)))
    with suppress(exceptions.ResponseError):
        connection.read_response()
    return connection


def _is_alive(connection: Any) -> bool:
    """Checked before a write, since a hit written to a closed connection can't be resent."""
    try:
        return not connection.can_read(0)
    except (exceptions.RedisError, OSError):
        return False


def _converse(connection: Any, command: Command, budget: float, is_sent: bool = False) -> Any:
    try:
        if not is_sent:
            connection.send_packed_command([command.wire], check_health=False)
        if not connection.can_read(budget):
            return TIMED_OUT
        if command.replies == 2:
            with suppress(exceptions.ResponseError):
                connection.read_response()
        return connection.read_response()
    except exceptions.ResponseError as error:
        return error.with_traceback(None)
    except exceptions.TimeoutError:
        return TIMED_OUT
    except (exceptions.RedisError, OSError) as error:
        return failure_of(Cause.LOST, error)


def _read_late(connection: Any, command: Command) -> None:
    reply = _converse(connection, command, LATE_REPLY_WAIT, is_sent=True)
    connection.disconnect()
    if command.on_late is not None:
        command.on_late(reply)


class _Thread(threading.Thread):
    def done(self) -> bool:
        return not self.is_alive()


class BlockingRuntime:
    def __init__(self, deadline: float) -> None:
        self.deadline = deadline
        self._clock = _Clock()

    @property
    def now(self) -> float:
        return self._clock.now

    def link(self, endpoint: Endpoint) -> _Pool:
        return _Pool(endpoint, self.deadline, self._clock)

    def spawn(self, work: Coroutine[Any, Any, object]) -> _Thread:
        thread = _Thread(target=run, args=(work,), name="redis-rl", daemon=True)
        thread.start()
        return thread

    async def finish(self, work: Coroutine[Any, Any, _T], undo: object = None) -> _T:
        return await work

    async def join(self, job: _Thread, expires: float) -> None:
        # Each step adds only its nominal length to the clock. So when busy threads delay the job,
        # they delay the deadline as well.
        while job.is_alive() and self._clock.now < expires:
            job.join(_JOIN_STEP)
            self._clock.now += _JOIN_STEP

    async def pause(self, seconds: float) -> None:
        time.sleep(seconds)
        self._clock.now += seconds

    async def together(self, jobs: Iterable[Awaitable[object]]) -> None:
        for job in jobs:
            await job

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)
