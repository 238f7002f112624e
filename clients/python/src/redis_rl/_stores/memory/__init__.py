"""The module's commands on keys in this process, for `memory://` and for `on_error="local"`.

It is a port of the core crate's behaviour, and clients/vectors/policies.json holds it to that.
"""

import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from ... import _settings
from ..store import Command, Runtime, Store
from . import commands
from .keys import Keys

MAX_KEYS = 100_000

# One lock for all, so that a process is never forked in the middle of a command.
_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


class Memory:
    """Threads and event loops may share it. Without a `clock` it follows `time.time`."""

    def __init__(
        self, max_keys: object = MAX_KEYS, clock: Callable[[], float] | None = None
    ) -> None:
        self._max_keys = _settings.count("max_keys", max_keys)
        if not self._max_keys:
            raise ValueError("max_keys must be at least 1")
        self._clock = clock
        self._keys = Keys(self._max_keys)

    def __len__(self) -> int:
        return len(self._keys)

    def execute(self, words: Sequence[bytes]) -> Any:
        """The reply. What the module answers with an error raises `ValueError`."""
        with _lock:
            self._keys.now = self._now()
            reply = commands.run(self._keys, words)
            self._keys.make_room()
            return reply

    def drop_expired(self) -> None:
        with _lock:
            self._keys.now = self._now()
            self._keys.drop_expired()

    def clear(self) -> None:
        with _lock:
            self._keys = Keys(self._max_keys)

    def _now(self) -> int:
        return round((self._clock or time.time)() * 1000)


class MemoryStore(Store):
    def __init__(self, runtime: Runtime, memory: Memory) -> None:
        super().__init__(runtime)
        self._memory = memory

    async def send(self, command: Command, expires: float) -> Any:
        return self._memory.execute(command.words)

    def close(self) -> None:
        """The counts stay, as they would in Redis."""
