"""Steps the core's jobs: sends their commands, and sleeps when they say so."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from . import _core
from ._core import Command, Job, Record
from ._errors import LimiterError
from ._network.endpoint import Layout
from ._network.link import Runtime
from ._network.routers import open_router

logger = logging.getLogger("redis_rl")

# A silent node may have spent a hit's deadline. The healthy ones still get this share of one.
_LEAST_SHARE = 0.2


class Runner:
    """A limiter as one process or one event loop uses it. Without a layout, it is in memory."""

    def __init__(self, core: _core.Limiter, layout: Layout | None, runtime: Runtime) -> None:
        self._core = core
        self.runtime = runtime
        self._layout = layout
        self.router: Any = layout and open_router(layout, runtime)
        self._lock = threading.Lock()
        self._held: dict[int, set[Record]] = {}
        """The records that hold slots, by the milliseconds between their renewals."""
        self._renewers: dict[int, Any] = {}
        self._closed = False
        runtime.on_late = self._take_late

    async def advance(self, job: Job, least_share: float = _LEAST_SHARE) -> Any:
        """Steps a job until it has its outcome, or gives the seconds that it must sleep."""
        step = job.step()
        if type(step) is Command:
            runtime = self.runtime
            expires = runtime.now + runtime.deadline
            while type(step := job.step(await self.router.send(step, expires))) is Command:
                expires = max(expires, runtime.now + runtime.deadline * least_share)
        self.tend()
        return step

    async def finish(self, job: Job, record: Record | None = None) -> Any:
        """Runs a job to its end, even if the caller is cancelled.

        A hit gives its `record`. After a cancellation, what that has been charged is given back.
        """
        runtime = self.runtime
        share, undo = (
            (1, None) if record is None else (_LEAST_SHARE, partial(self._undo, job, record))
        )
        while type(step := await runtime.finish(self.advance(job, share), undo)) is float:
            try:
                await runtime.sleep(step)
            except BaseException:
                job.cancel()
                await runtime.finish(self.advance(job, 1))
                raise
        return step

    async def _undo(self, job: Job, record: Record, step: object) -> None:
        job.cancel()
        with suppress(LimiterError):
            await self.advance(
                self._core.follow_up("take_back", record) if step is True else job, 1
            )

    async def follow_up(self, job: Job) -> bool:
        """Runs a settlement, refund, release or renewal. False too if it may not have run."""
        try:
            return bool(await self.finish(job))
        except LimiterError:
            return False

    def tend(self) -> None:
        """Starts the work that nobody waits for, and logs what the core has to say."""
        while (chore := self._core.chore()) is not None:
            if isinstance(chore, Job):
                self.runtime.spawn(self._work(chore, self.router))
            else:
                for is_error, text in chore:
                    logger.log(logging.ERROR if is_error else logging.WARNING, "%s", text)
            if self._closed:
                return

    async def _work(self, job: Job, router: Any) -> None:
        def is_open() -> bool:
            return router is self.router and not self._closed

        runtime = self.runtime
        step: Any = None
        try:
            while type(step) is not bool and is_open():
                if step is None:
                    step = job.step()
                elif type(step) is float:
                    await runtime.sleep(step)
                    step = None
                else:
                    sending = router.send(step, runtime.now + runtime.deadline)
                    step = job.step(await runtime.finish(sending))
        finally:
            # If its loop or its connections are gone, another runner takes up the work.
            job.cancel()
            job.step()
        if is_open():
            self.tend()

    def _take_late(self, command: Command, reply: object) -> None:
        self._core.late(command, reply)
        self.tend()

    def keep_renewed(self, record: Record) -> Callable[[], None]:
        """Renews the record's slots until the function that it returns is called."""
        if (pause_ms := record.renewal_ms) is None:
            return lambda: None
        with self._lock:
            # An application that cancels all of a loop's tasks ends the renewer too.
            is_new = pause_ms not in self._held or self._renewers[pause_ms].done()
            held = self._held.setdefault(pause_ms, set())
            held.add(record)
            if is_new:
                self._renewers[pause_ms] = self.runtime.spawn(self._renew_all(pause_ms, held))
        return lambda: held.discard(record)

    async def _renew_all(self, pause_ms: int, held: set[Record]) -> None:
        while True:
            await self.runtime.sleep(pause_ms / 1000)
            with self._lock:
                if not held or self._closed:
                    if self._held.get(pause_ms) is held:
                        del self._held[pause_ms], self._renewers[pause_ms]
                    return
            await self.runtime.together(map(self._renew, held.copy()))

    async def _renew(self, record: Record) -> None:
        with suppress(LimiterError):
            await self.advance(self._core.follow_up("renew", record), 1)

    async def settle_up(self) -> None:
        """Lets settlements finish, and tries once to send what is owed to Redis."""
        await self.runtime.drain()
        if self.router:
            await self.finish(self._core.close())

    def disconnect(self) -> None:
        """Ends the connections. Waits and renewals that are under way open new ones."""
        router, self.router = self.router, self._layout and open_router(self._layout, self.runtime)
        if router:
            router.close()
        with self._lock:
            if not any(self._held.values()):
                self._held, self._renewers = {}, {}
                self.runtime.close()

    def close(self) -> None:
        """For a limiter that nobody has any more."""
        self._closed = True
        if self.router:
            self.router.close()
        self.runtime.close()
