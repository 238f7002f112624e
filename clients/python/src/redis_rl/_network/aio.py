"""The runtime of `AsyncLimiter`: one pipelined connection to each server."""

import asyncio
import contextvars
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import suppress
from time import monotonic
from typing import Any, TypeAlias, TypeVar

import hiredis

from .._core import Command
from .dial import dial, transport_of
from .endpoint import Endpoint
from .link import (
    ASKING,
    CLOSED,
    FRESH_FOR,
    LATE_REPLY_WAIT,
    NEVER_CONNECTED,
    TIMED_OUT,
    UNSENT,
    Cause,
    Failure,
    failure_of,
)

_T = TypeVar("_T")
_Call: TypeAlias = tuple["asyncio.Future[Any]", Command]

# A first hit may need this many loop turns to find its server, connect, log in and be answered.
# On an idle loop they pass in under a millisecond.
_TURNS_OF_GRACE = 100


def running_loop() -> asyncio.AbstractEventLoop:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        raise RuntimeError(
            "AsyncLimiter needs an asyncio event loop, and cannot run on Trio"
        ) from None


class AsyncRuntime:
    """Belongs to one event loop.

    Its clock runs only while something waits, and nearly stops while the loop is blocked or
    swamped. A reply that the loop had no chance to read is not a silent server, and treating it
    as one would let requests through unchecked just when the load is highest.
    """

    on_late: Callable[[Command, Any], None]

    def __init__(self, deadline: float) -> None:
        self.deadline = deadline
        self.loop = asyncio.get_running_loop()
        self._tick_length = min(max(deadline / 25, 0.002), 0.01)
        self.context = contextvars.Context()
        """Callbacks run in this one, so as not to keep a request's alive."""
        self.now = 0.0
        self._ticked_at = 0.0
        self._waiting: dict[float, list[asyncio.Future[Any]]] = defaultdict(list)
        """By their expiry, which all calls between two ticks share."""
        self._tasks: set[asyncio.Task[Any]] = set()
        self._unfinished: set[asyncio.Task[Any]] = set()
        self.dialling: set[_Link] = set()

    def future(self, expires: float) -> "asyncio.Future[Any]":
        """A future that resolves to `TIMED_OUT` at `expires`."""
        future = self.loop.create_future()
        if not self._waiting:
            self._schedule_tick()
        self._waiting[expires].append(future)
        return future

    def _schedule_tick(self) -> None:
        self._ticked_at = monotonic()
        self.loop.call_later(self._tick_length, self._tick, context=self.context)

    def _tick(self) -> None:
        elapsed = monotonic() - self._ticked_at
        self.now += elapsed if elapsed < 3 * self._tick_length else self._tick_length / 2
        waiting, self._waiting = self._waiting, defaultdict(list)
        for expires, futures in waiting.items():
            if pending := [future for future in futures if not future.done()]:
                if expires > self.now:
                    self._waiting[expires] = pending
                else:
                    self._time_out(pending, _TURNS_OF_GRACE)
        if self._waiting:
            self._schedule_tick()

    def _time_out(self, futures: list["asyncio.Future[Any]"], after_turns: int) -> None:
        while futures and futures[-1].done():
            futures.pop()
        if futures and after_turns:
            self.loop.call_soon(self._time_out, futures, after_turns - 1)
            return
        unsent = {future for link in self.dialling for future, _ in link.unsent}
        for future in futures:
            _resolve(future, NEVER_CONNECTED if future in unsent else TIMED_OUT)

    def link(self, endpoint: Endpoint) -> "_Link":
        return _Link(self, endpoint)

    def spawn(self, work: Coroutine[Any, Any, _T]) -> "asyncio.Task[_T]":
        # The task outlives the request that started it, and must not keep that request's context.
        # The loop's task factory is passed over: an eager one would run `work` under our locks.
        task = contextvars.Context().run(asyncio.Task, work, loop=self.loop, name="redis-rl")
        # A loop may be closed under it, which leaves its socket to the garbage collector.
        task._log_destroy_pending = False  # type: ignore[attr-defined]
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def finish(
        self,
        work: Coroutine[Any, Any, _T],
        undo: Callable[[_T], Coroutine[Any, Any, None]] | None = None,
    ) -> _T:
        async def undo_when_done() -> None:
            assert undo is not None
            with suppress(Exception):  # Then it has taken nothing.
                await undo(await task)

        task = self._spawn_to_finish(work)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            if undo is not None:
                self._spawn_to_finish(undo_when_done())
            raise

    def _spawn_to_finish(self, work: Coroutine[Any, Any, _T]) -> "asyncio.Task[_T]":
        task = self.spawn(work)
        self._see_out(task)
        return task

    def _see_out(self, task: "asyncio.Task[Any]") -> None:
        self._unfinished.add(task)
        task.add_done_callback(self._unfinished.discard)

    async def drain(self) -> None:
        while self._unfinished:
            await asyncio.wait(self._unfinished)

    async def join(self, job: "asyncio.Task[None]", expires: float) -> None:
        future = self.future(expires)
        job.add_done_callback(lambda _: _resolve(future, None))
        await future

    async def pause(self, seconds: float) -> None:
        await self.future(self.now + seconds)

    async def together(self, jobs: Iterable[Awaitable[object]]) -> None:
        await asyncio.gather(*jobs)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def close(self) -> None:
        for task in self._tasks - self._unfinished:
            task.cancel()
            self._see_out(task)


def _resolve(future: "asyncio.Future[Any]", result: object) -> None:
    if not future.done():
        future.set_result(result)


class _Wire(asyncio.Protocol):
    """One open connection. It matches replies to the commands that were written, in order."""

    def __init__(self, runtime: AsyncRuntime, transport: asyncio.Transport) -> None:
        self._runtime = runtime
        self.transport = transport
        self.sent: deque[_Call] = deque()
        self.used_at = monotonic()
        self.ended: asyncio.Future[None] = runtime.loop.create_future()
        self._reader = hiredis.Reader()
        transport.set_protocol(self)

    def data_received(self, data: bytes) -> None:
        self._reader.feed(data)
        self.used_at, sent, next_reply = monotonic(), self.sent, self._reader.gets
        try:
            while (reply := next_reply()) is not False:
                future, command = sent.popleft()
                if not future.done():
                    future.set_result(reply)
                elif command.wants_late_reply:
                    self._runtime.on_late(command, reply)
        except (IndexError, hiredis.ProtocolError):  # It answered what nobody asked.
            self.transport.abort()

    def connection_lost(self, error: Exception | None) -> None:
        _resolve(self.ended, None)
        self.fail_sent(failure_of(Cause.LOST, error) if error else CLOSED)

    def fail_sent(self, failure: Failure) -> None:
        for future, _ in self.sent:
            _resolve(future, failure)


class _Link:
    """Sends the commands of one loop turn in one write.

    Callers only ever wait on a future, so cancelling one cannot disturb the connection.
    """

    def __init__(self, runtime: AsyncRuntime, endpoint: Endpoint) -> None:
        self._runtime = runtime
        self._endpoint = endpoint
        self.unsent: list[_Call] = []
        self._wire: _Wire | None = None
        self._session: asyncio.Task[None] | None = None

    def exchange(
        self, command: Command, expires: float, is_asking: bool = False
    ) -> "asyncio.Future[Any]":
        runtime = self._runtime
        if not self.unsent:
            runtime.loop.call_soon(self._flush, context=runtime.context)
        future = runtime.future(expires)
        if is_asking:
            self.unsent.append((runtime.future(expires), ASKING))
        self.unsent.append((future, command))
        return future

    def close(self) -> None:
        self._fail_unsent(UNSENT)
        if self._session is None:
            return
        if self._wire is not None and any(it.wants_late_reply for _, it in self._wire.sent):
            self._wire.fail_sent(CLOSED)
            self._runtime.loop.call_later(LATE_REPLY_WAIT, self._session.cancel)
        else:
            self._session.cancel()

    def _fail_unsent(self, failure: Failure) -> None:
        unsent, self.unsent = self.unsent, []
        for future, _ in unsent:
            _resolve(future, failure)

    def _flush(self, turns_to_wait: int = 2) -> None:
        wire = self._wire
        if wire is None or wire.transport.is_closing():
            if self.unsent and (self._session is None or self._session.done()):
                self._session = self._runtime.spawn(self._serve())
        elif turns_to_wait and not wire.sent and monotonic() - wire.used_at > FRESH_FOR:
            # The server may have hung up while the loop was busy, which takes a turn or two to
            # notice. If these hits were written first, they could not be sent again.
            self._runtime.loop.call_soon(self._flush, turns_to_wait - 1)
        else:
            calls, self.unsent = [call for call in self.unsent if not call[0].done()], []
            wire.sent += calls
            wire.transport.write(b"".join([command.wire for _, command in calls]))

    async def _serve(self) -> None:
        """What a broken connection had not yet written is safe to send on the next one."""
        while self.unsent:
            self._runtime.dialling.add(self)
            try:
                connection = await dial(self._endpoint, self._runtime.deadline / 5)
            except Exception as error:
                self._fail_unsent(failure_of(Cause.REFUSED, error))
                return
            finally:
                self._runtime.dialling.discard(self)
            wire = self._wire = _Wire(self._runtime, transport_of(connection))
            try:
                if wire.transport.is_closing():
                    self._fail_unsent(UNSENT)
                    return
                self._flush(turns_to_wait=0)
                await wire.ended
            finally:
                self._wire = None
                if not self._runtime.loop.is_closed():
                    wire.fail_sent(CLOSED)
                    wire.transport.abort()
                with suppress(Exception):
                    await connection.disconnect(nowait=True)
