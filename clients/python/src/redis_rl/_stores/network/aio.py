"""The runtime of `AsyncLimiter`: one pipelined connection to each server."""

import asyncio
import contextvars
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import suppress
from time import monotonic
from typing import Any, TypeAlias, TypeVar

from ..store import Cause, Command, Failure
from .dial import dial, reader_of
from .endpoint import Endpoint
from .link import CLOSED, LATE_REPLY_WAIT, NEVER_CONNECTED, TIMED_OUT, UNSENT, failure_of

_T = TypeVar("_T")
_Call: TypeAlias = tuple["asyncio.Future[Any]", Command]

# A first hit may need this many loop turns to find its server, connect, log in and be answered.
# On an idle loop they pass in under a millisecond.
_TURNS_OF_GRACE = 100


class AsyncRuntime:
    """Belongs to one event loop.

    Its clock runs only while something waits, and nearly stops while the loop is blocked or
    swamped. A reply that the loop had no chance to read is not a silent server, and treating it
    as one would let requests through unchecked just when the load is highest.
    """

    def __init__(self, deadline: float) -> None:
        self.deadline = deadline
        self.loop = asyncio.get_running_loop()
        self._tick_length = min(max(deadline / 25, 0.002), 0.01)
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
        self.loop.call_later(self._tick_length, self._tick, context=contextvars.Context())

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
        undo: Callable[[_T], Coroutine[Any, Any, object]] | None = None,
    ) -> _T:
        async def undo_when_done() -> None:
            assert undo is not None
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
        self._unfinished.add(task)
        task.add_done_callback(self._unfinished.discard)
        return task

    async def drain(self) -> None:
        """Waits for the work that was given to `finish`."""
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

    def cancel_tasks(self) -> list["asyncio.Task[Any]"]:
        tasks = list(self._tasks)
        for task in tasks:
            task.cancel()
        return tasks


def _resolve(future: "asyncio.Future[Any]", result: object) -> None:
    if not future.done():
        future.set_result(result)


class _Link:
    """Sends the commands of one loop turn in one write, and matches replies to them in order.

    Callers only ever wait on a future, so cancelling one cannot disturb the connection.
    """

    def __init__(self, runtime: AsyncRuntime, endpoint: Endpoint) -> None:
        self._runtime = runtime
        self._endpoint = endpoint
        self.unsent: list[_Call] = []
        self._sent: deque[_Call] = deque()
        self._wakeup: asyncio.Future[None] | None = None
        self._session: asyncio.Task[None] | None = None

    def exchange(self, command: Command, expires: float) -> "asyncio.Future[Any]":
        future = self._runtime.future(expires)
        self.unsent.append((future, command))
        if self._wakeup is not None:
            self._wake()
        elif self._session is None or self._session.done():
            self._session = self._runtime.spawn(self._serve())
        return future

    def close(self) -> None:
        self._fail_unsent(UNSENT)
        if self._session is None:
            return
        if any(command.on_late for _, command in self._sent):
            for future, _ in self._sent:
                _resolve(future, CLOSED)
            self._runtime.loop.call_later(LATE_REPLY_WAIT, self._session.cancel)
        else:
            self._session.cancel()

    def _wake(self) -> None:
        if self._wakeup is not None:
            _resolve(self._wakeup, None)
            self._wakeup = None

    def _fail_unsent(self, failure: Failure) -> None:
        unsent, self.unsent = self.unsent, []
        for future, _ in unsent:
            _resolve(future, failure)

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
            try:
                await self._pump(connection)
            finally:
                with suppress(Exception):
                    await connection.disconnect(nowait=True)

    async def _pump(self, connection: Any) -> None:
        """Writes until the connection breaks."""
        sent = self._sent = deque()
        reader = self._runtime.spawn(self._read(connection, sent))
        failure = CLOSED
        try:
            while not reader.done():
                calls, self.unsent = self.unsent, []
                calls = [call for call in calls if not call[0].done()]
                if calls:
                    sent.extend(calls)
                    payload = b"".join([command.wire for _, command in calls])
                    await connection.send_packed_command(payload, check_health=False)
                if not self.unsent:
                    await self._wait_for_calls(sent)
        except Exception as error:
            failure = failure_of(Cause.LOST, error)
        finally:
            self._wakeup = None
            if not self._runtime.loop.is_closed():
                reader.cancel()
                for future, _ in sent:
                    _resolve(future, failure)

    async def _wait_for_calls(self, sent: deque[_Call]) -> None:
        idle_since = monotonic()
        self._wakeup = self._runtime.loop.create_future()
        await self._wakeup
        if not sent and monotonic() - idle_since > 0.001:
            # The server may have hung up while the loop was busy. The reader needs a few turns to
            # notice. If these hits were written first, they could not be sent again.
            for _ in range(3):
                await asyncio.sleep(0)

    async def _read(self, connection: Any, sent: deque[_Call]) -> None:
        read = reader_of(connection)
        try:
            while True:
                reply = await read()
                future, command = sent[0]
                if command.replies == 2:
                    reply = await read()
                sent.popleft()
                if not future.done():
                    future.set_result(reply)
                elif command.on_late is not None:
                    command.on_late(reply)
        except Exception as error:
            failure = failure_of(Cause.LOST, error)
            while sent:
                _resolve(sent.popleft()[0], failure)
                # Only the first command is known to have been turned away.
                failure = failure._replace(cause=Cause.LOST)
            self._wake()
