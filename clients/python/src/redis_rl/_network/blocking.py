"""The runtime of `Limiter`: blocking sockets, and threads for background work."""

import ssl
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, TypeVar, cast

import hiredis

from .._core import Command
from .dial import dial_blocking
from .endpoint import Endpoint
from .link import (
    ASKING,
    CLOSED,
    FRESH_FOR,
    LATE_REPLY_WAIT,
    TIMED_OUT,
    UNSENT,
    Cause,
    Failure,
    failure_of,
)

_T = TypeVar("_T")

_MAX_CONNECTIONS = 32
_GROWTH_PAUSE = 1.0
_JOIN_STEP = 0.005

# How long this thread has waited for Redis. Time spent behind other threads is load. Unlike a
# thread's local, a context variable is each greenlet's own whenever gevent patches.
_waited = ContextVar("redis_rl.waited", default=0.0)


def run(work: Coroutine[Any, Any, _T]) -> _T:
    """Runs a coroutine that only awaits the blocking runtime, and so finishes in one step."""
    try:
        work.send(None)
    except StopIteration as finished:
        return cast(_T, finished.value)
    work.close()
    raise RuntimeError("blocking code cannot wait for an async callback")


class _Wire:
    """One open connection."""

    def __init__(self, endpoint: Endpoint, timeout: float) -> None:
        self._connection, self._socket = dial_blocking(endpoint, timeout)
        self._reader = hiredis.Reader()
        self.used_at = time.monotonic()

    def is_alive(self) -> bool:
        """Checked before a write, since a hit written to a closed connection can't be resent."""
        if time.monotonic() - self.used_at < FRESH_FOR:
            return True
        try:
            self._socket.settimeout(0)
            self._socket.recv(1)
        except OSError as error:
            return isinstance(error, BlockingIOError | ssl.SSLWantReadError)
        return False

    def converse(self, words: bytes, seconds: float) -> Any:
        """Writes, and then reads one reply."""
        sock, reader = self._socket, self._reader
        try:
            if sock.gettimeout() != seconds:
                sock.settimeout(seconds)
            if words:
                sock.sendall(words)
            while (reply := reader.gets()) is False:
                if not (data := sock.recv(16_384)):
                    return CLOSED
                reader.feed(data)
            return reply
        except TimeoutError:
            return TIMED_OUT
        except (OSError, hiredis.ProtocolError) as error:
            return failure_of(Cause.LOST, error)

    def read_late(self, command: Command, on_late: Callable[[Command, Any], None]) -> None:
        reply = self.converse(b"", LATE_REPLY_WAIT)
        self.close()
        if not isinstance(reply, Failure):
            on_late(command, reply)

    def close(self) -> None:
        self._connection.disconnect()


class _Pool:
    """Opens one connection at a time, and queues for those that work if another cannot be had."""

    def __init__(self, endpoint: Endpoint, runtime: "BlockingRuntime") -> None:
        self._endpoint = endpoint
        self._runtime = runtime
        self._deadline = runtime.deadline
        self._changed = threading.Condition(threading.Lock())
        self._idle: list[_Wire] = []
        """Threads push and pop without the lock, which only those who have to queue take."""
        self._open = self._queued = 0
        self._is_dialling = False
        self._grows_at = 0.0
        self._last_refusal: Failure | None = None
        self._closed = False

    async def exchange(self, command: Command, expires: float, is_asking: bool = False) -> Any:
        wire = self._idle_wire() or self._queue()
        if isinstance(wire, Failure):
            return wire
        started, waited, reply = time.monotonic(), _waited.get(), UNSENT
        try:
            seconds = round(max(expires - waited, self._deadline / 5), 3) or 0.001
            if is_asking and isinstance(wire.converse(ASKING.wire, seconds), Failure):
                return reply
            reply = wire.converse(command.wire, seconds)
            return reply
        finally:
            wire.used_at = time.monotonic()
            _waited.set(waited + wire.used_at - started)
            if not isinstance(reply, Failure):
                self._give_back(wire)
            elif reply is TIMED_OUT and command.wants_late_reply:
                late = command, self._runtime.on_late
                _Thread(target=wire.read_late, args=late, daemon=True).start()
                self._count_out()
            else:
                wire.close()
                self._count_out()

    def _idle_wire(self) -> _Wire | None:
        try:
            while not (wire := self._idle.pop()).is_alive():
                wire.close()
                self._count_out()
        except IndexError:
            return None
        return wire

    def _queue(self) -> _Wire | Failure:
        """If the server is silent, the pool is soon closed, which ends the wait."""
        earlier_refusal = self._last_refusal
        while True:
            with self._changed:
                self._queued += 1
                try:
                    self._changed.wait_for(lambda: self._closed or self._idle or self._may_dial())
                finally:
                    self._queued -= 1
                if self._closed:
                    return UNSENT
                refusal = self._last_refusal
                if refusal and refusal is not earlier_refusal and not self._open:
                    return refusal
                must_dial = not self._idle and self._may_dial()
                self._is_dialling |= must_dial
            if wire := self._dial() if must_dial else self._idle_wire():
                return wire

    def _may_dial(self) -> bool:
        if self._is_dialling or self._open >= _MAX_CONNECTIONS:
            return False
        return not self._open or time.monotonic() >= self._grows_at

    def _dial(self) -> _Wire | None:
        opened = refusal = None
        try:
            opened = _Wire(self._endpoint, self._deadline)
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

    def _give_back(self, wire: _Wire) -> None:
        self._idle.append(wire)
        if self._closed:
            self.close()
        elif self._queued:
            with self._changed:
                self._changed.notify()

    def _count_out(self) -> None:
        with self._changed:
            self._open -= 1
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        with suppress(IndexError):
            while True:
                self._idle.pop().close()


class _Thread(threading.Thread):
    def done(self) -> bool:
        return not self.is_alive()


class BlockingRuntime:
    on_late: Callable[[Command, Any], None]

    def __init__(self, deadline: float) -> None:
        self.deadline = deadline

    @property
    def now(self) -> float:
        return _waited.get()

    def link(self, endpoint: Endpoint) -> _Pool:
        return _Pool(endpoint, self)

    def spawn(self, work: Coroutine[Any, Any, object]) -> _Thread:
        thread = _Thread(target=run, args=(work,), name="redis-rl", daemon=True)
        try:
            thread.start()
        except RuntimeError:  # The process is exiting, or may have no more threads.
            work.close()
        return thread

    async def finish(self, work: Coroutine[Any, Any, _T], undo: object = None) -> _T:
        return await work

    async def drain(self) -> None:
        """`finish` leaves nothing behind."""

    def close(self) -> None:
        """Its threads end by themselves once their links are closed."""

    async def join(self, job: _Thread, expires: float) -> None:
        # Each step adds only its nominal length to the clock. So when busy threads delay the job,
        # they delay the deadline as well.
        while job.is_alive() and self.now < expires:
            job.join(_JOIN_STEP)
            _waited.set(self.now + _JOIN_STEP)

    async def pause(self, seconds: float) -> None:
        time.sleep(seconds)
        _waited.set(self.now + seconds)

    async def together(self, jobs: Iterable[Awaitable[object]]) -> None:
        for job in jobs:
            await job

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)
