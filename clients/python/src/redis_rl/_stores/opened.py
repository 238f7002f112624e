"""Opens a limiter's store once for each process, or for each event loop."""

import asyncio
import os
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any

from redis.crc import key_slot

from .memory import Memory, MemoryStore
from .network.aio import AsyncRuntime
from .network.blocking import BlockingRuntime
from .network.endpoint import ClusterLayout, Layout, location_of
from .network.link import NetworkRuntime
from .network.routers import open_store
from .store import Store


def running_loop() -> asyncio.AbstractEventLoop:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        raise RuntimeError(
            "AsyncLimiter needs an asyncio event loop, and cannot run on Trio"
        ) from None


class Opened(ABC):
    def __init__(self, target: Layout | Memory, deadline: float) -> None:
        self.target = target
        self.location = target if isinstance(target, Memory) else location_of(target)
        self.is_cluster = isinstance(target, ClusterLayout)
        self._deadline = deadline

    def slot_of(self, key: bytes) -> int:
        """Keys with the same slot can be in one command."""
        return key_slot(key) if self.is_cluster else 0

    def _open(self, runtime: NetworkRuntime) -> Store:
        if isinstance(self.target, Memory):
            return MemoryStore(runtime, self.target)
        return open_store(self.target, runtime)

    @abstractmethod
    def here(self) -> Store: ...

    @abstractmethod
    def close(self) -> None: ...


class PerProcess(Opened):
    """A forked child starts afresh, without its parent's sockets, locks and threads."""

    def __init__(self, target: Layout | Memory, deadline: float) -> None:
        super().__init__(target, deadline)
        self._stores: dict[int, Store] = {}

    def here(self) -> Store:
        pid = os.getpid()
        return self._stores.get(pid) or self._stores.setdefault(
            pid, self._open(BlockingRuntime(self._deadline))
        )

    def close(self) -> None:
        if store := self._stores.pop(os.getpid(), None):
            store.close()


class PerLoop(Opened):
    """A connection works only on the loop that opened it. A forked child runs a loop of its own."""

    def __init__(self, target: Layout | Memory, deadline: float) -> None:
        super().__init__(target, deadline)
        self._stores: dict[asyncio.AbstractEventLoop, tuple[Store, AsyncRuntime]] = {}

    def here(self) -> Store:
        try:
            return self._stores[asyncio.get_running_loop()][0]
        except (KeyError, RuntimeError):
            loop = running_loop()
        for other in list(self._stores):
            if other.is_closed():
                self._stores.pop(other, None)
        runtime = AsyncRuntime(self._deadline)
        return self._stores.setdefault(loop, (self._open(runtime), runtime))[0]

    async def aclose(self) -> None:
        """Lets settlements finish, then closes the running loop's connections."""
        if opened := self._stores.get(running_loop()):
            await opened[1].drain()
        await asyncio.gather(*self._close_here(), return_exceptions=True)

    def _close_here(self) -> list["asyncio.Task[Any]"]:
        opened = self._stores.pop(running_loop(), None)
        if opened is None:
            return []
        opened[0].close()
        return opened[1].cancel_tasks()

    def close(self) -> None:
        for loop in list(self._stores):
            with suppress(RuntimeError):  # The loop is closed.
                loop.call_soon_threadsafe(self._close_here)
