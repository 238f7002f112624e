"""One server, and whether it is worth waiting for."""

import logging
import threading
from collections.abc import Callable
from time import monotonic
from typing import Any, NamedTuple

from .._core import Command
from .endpoint import Address, Endpoint
from .link import NEVER_CONNECTED, TIMED_OUT, Cause, Failure, Link, Runtime
from .outage_log import OutageLog

_PING = Command(b"PING")
_KEEP_ALIVE_INTERVAL = 10.0
_SHORTEST_PROBE_INTERVAL = 0.05
_PROBE_INTERVAL = 0.4
_PROBE_WITHOUT_DEMAND_FOR = 60

_NO_MODULE = (
    "the server does not have the rl module. Start it with `--loadmodule /path/to/librl.so`, "
    "or put `loadmodule /path/to/librl.so` in its configuration. "
    "If it is a Sentinel, write redis+sentinel://host:port/name"
)
# After these, only a new connection can help. After a failover, it reaches the new master.
_TURNED_AWAY = ("READONLY ", "NOAUTH ", "LOADING ")
_SERVER_WIDE = ("BUSY ", "MISCONF ", "NOREPLICAS ", "OOM ", "CLUSTERDOWN ", "MASTERDOWN ")


class Redirect(NamedTuple):
    """A cluster's MOVED, ASK or TRYAGAIN. The command did not run."""

    kind: str
    address: Address | None = None


def redirect_in(text: str) -> Redirect | None:
    kind = text.partition(" ")[0]
    if kind in ("MOVED", "ASK"):
        host, _, port = text.rpartition(" ")[2].rpartition(":")
        return Redirect(kind, (host, int(port)))
    return Redirect(kind) if kind == "TRYAGAIN" else None


class Node:
    """While the server is down, calls fail at once and a background job tries to reach it."""

    def __init__(
        self,
        runtime: Runtime,
        endpoint: Endpoint,
        while_down: Callable[[], object] = lambda: None,
    ) -> None:
        self.endpoint = endpoint
        self.log = OutageLog(endpoint.name)
        self._runtime = runtime
        self._while_down = while_down
        self._link = runtime.link(endpoint)
        self._lock = threading.Lock()
        self._down: Failure | None = None
        self._wanted_at = self._probed_at = float("-inf")
        self._is_kept_alive = False
        self._closed = False

    async def send(self, command: Command, expires: float, is_asking: bool = False) -> Any:
        """The reply, a `Failure` or, from a cluster's node, a `Redirect`."""
        if (down := self._down) is not None:
            self._wanted_at = monotonic()
            return down
        link = self._link
        budget = expires - self._runtime.now
        reply = await link.exchange(command, expires, is_asking)
        if type(reply) is bytes and self._is_kept_alive and not self.log.level:
            return reply
        if isinstance(reply, Failure):
            self._on_failure(link, reply, budget)
            return reply
        if not self._is_kept_alive:
            self._is_kept_alive = True
            self._runtime.spawn(self._keep_alive())
        if isinstance(reply, Exception):
            return await self._on_error(link, str(reply), command, expires)
        # The ban list can be read from a server that still can't count.
        if self.log.level and link is self._link and not command.is_background:
            self.log.recovered()
        return reply

    def close(self) -> None:
        self._closed = True
        self._link.close()

    def _on_failure(self, link: Link, failure: Failure, budget: float) -> None:
        if link is not self._link or self._closed:
            return
        # A call that had spent its deadline elsewhere says little about this server.
        if failure in (TIMED_OUT, NEVER_CONNECTED) and budget < 0.4 * self._runtime.deadline:
            return
        self.log.failed(failure.message)
        # After a broken connection, the next call finds out at no cost whether the server is gone.
        if failure.cause is not Cause.LOST:
            self._go_down(link, failure)

    async def _on_error(self, link: Link, text: str, command: Command, expires: float) -> Any:
        failure = Failure(Cause.REJECTED, text.partition(", with args")[0])
        if command.is_background:
            return failure
        if text.startswith(_TURNED_AWAY):
            failure = Failure(Cause.REFUSED, text)
            self.log.failed(text)
            self._go_down(link, failure)
        elif text.startswith("ERR unknown command") and "RL." in failure.message:
            failure = Failure(Cause.REJECTED, _NO_MODULE)
            self.log.failed(_NO_MODULE, logging.ERROR)
        elif text.startswith(_SERVER_WIDE):
            self.log.failed(text)
        elif redirect_in(text):
            self.log.rejected("the server is a cluster's node, so connect to it by host and port")
        else:
            self.log.rejected(failure.message)
        return failure

    def _go_down(self, link: Link, failure: Failure) -> None:
        with self._lock:
            if link is not self._link or self._closed:
                return
            self._down = Failure(Cause.KNOWN_DOWN, failure.message)
            self._link = self._runtime.link(self.endpoint)
        link.close()
        self._wanted_at = monotonic()
        if self._runtime.spawn(self._probe()).done():  # Perhaps no thread could be started.
            self._down = None

    async def _probe(self) -> None:
        # The first try is made at once, unless the server keeps failing right after a probe.
        pause = 0.0 if monotonic() - self._probed_at > 1 else _SHORTEST_PROBE_INTERVAL
        try:
            while not self._closed and monotonic() - self._wanted_at < _PROBE_WITHOUT_DEMAND_FOR:
                self._while_down()
                await self._runtime.sleep(pause)
                pause = min(max(2 * pause, _SHORTEST_PROBE_INTERVAL), _PROBE_INTERVAL)
                # Connecting may take longer than a deadline. Answering afterwards may not.
                deadline = self._runtime.deadline
                if await self._answers(max(1.0, deadline)) and await self._answers(deadline):
                    return
                self._link.close()
                self._link = self._runtime.link(self.endpoint)
        finally:
            self._probed_at = monotonic()
            self._down = None

    async def _keep_alive(self) -> None:
        """Holds on to a connection, because under load there may be no way to open another."""
        try:
            while not self._closed:
                await self._runtime.sleep(_KEEP_ALIVE_INTERVAL)
                # The second try opens a new connection, if the first found the old one broken.
                deadline = self._runtime.deadline
                if self._down or not (
                    await self._answers(deadline) or await self._answers(deadline)
                ):
                    return
        finally:
            self._is_kept_alive = False

    async def _answers(self, within: float) -> bool:
        if self._closed:
            return False
        # An error reply counts: an ACL may forbid PING.
        reply = await self._link.exchange(_PING, self._runtime.now + within)
        return not isinstance(reply, Failure)
