"""One server, and whether it is worth waiting for."""

import logging
import threading
from collections.abc import Callable
from time import monotonic
from typing import Any, NamedTuple

from redis import exceptions

from ..store import Cause, Command, Failure
from .endpoint import Address, Endpoint
from .link import NEVER_CONNECTED, TIMED_OUT, Link, NetworkRuntime, failure_of
from .outage_log import OutageLog

_PING = Command(b"PING")
_KEEP_ALIVE_INTERVAL = 10.0
_SHORTEST_PROBE_INTERVAL = 0.05
_PROBE_INTERVAL = 0.4
_PROBE_WITHOUT_DEMAND_FOR = 60

_NO_MODULE = (
    "the server does not have the rl module. Start it with `--loadmodule /path/to/librl.so`, "
    "or put `loadmodule /path/to/librl.so` in its configuration"
)
_SERVER_WIDE_ERRORS = (exceptions.OutOfMemoryError, exceptions.ClusterDownError)
_SERVER_WIDE_CODES = ("BUSY ", "MISCONF ", "NOREPLICAS ", "OOM ", "CLUSTERDOWN ", "MASTERDOWN ")


class Redirect(NamedTuple):
    """A cluster's MOVED, ASK or TRYAGAIN. The command did not run."""

    kind: str
    address: Address | None = None


def _redirect(error: Exception) -> Redirect | None:
    # Depending on its version, redis-py gives these a class or leaves the code in the text.
    text = str(error)
    if isinstance(error, exceptions.AskError):
        kind = "MOVED" if isinstance(error, exceptions.MovedError) else "ASK"
    elif isinstance(error, exceptions.TryAgainError):
        kind = "TRYAGAIN"
    else:
        kind = text.partition(" ")[0]
    if kind in ("MOVED", "ASK"):
        host, _, port = text.rpartition(" ")[2].rpartition(":")
        return Redirect(kind, (host, int(port)))
    return Redirect(kind) if kind == "TRYAGAIN" else None


class Node:
    """While the server is down, calls fail at once and a background job tries to reach it."""

    def __init__(
        self,
        runtime: NetworkRuntime,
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

    async def exchange(self, command: Command, expires: float) -> Any:
        """The reply, a `Failure` or, from a `ClusterNode`, a `Redirect`."""
        if (down := self._down) is not None:
            self._wanted_at = monotonic()
            return down
        link = self._link
        budget = expires - self._runtime.now
        reply = await link.exchange(command, expires)
        if isinstance(reply, Failure):
            self._on_failure(link, reply, budget)
            return reply
        if not self._is_kept_alive:
            self._is_kept_alive = True
            self._runtime.spawn(self._keep_alive())
        if isinstance(reply, Exception):
            return self._on_error(link, reply)
        if self.log.level and link is self._link:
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

    def _on_error(self, link: Link, error: Exception) -> Failure | Redirect:
        failure = failure_of(Cause.REJECTED, error)
        if isinstance(error, exceptions.ReadOnlyError):
            # After a failover, only a new connection reaches the new master.
            failure = failure_of(Cause.REFUSED, error)
            self.log.failed(failure.message)
            self._go_down(link, failure)
        elif str(error).startswith("unknown command") and "RL." in failure.message:
            failure = Failure(Cause.REJECTED, _NO_MODULE)
            self.log.failed(_NO_MODULE, logging.ERROR)
        elif isinstance(error, _SERVER_WIDE_ERRORS) or str(error).startswith(_SERVER_WIDE_CODES):
            self.log.failed(failure.message)
        elif _redirect(error):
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
        self._runtime.spawn(self._probe())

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
                if self._down is not None or not await self._answers(self._runtime.deadline):
                    return
        finally:
            self._is_kept_alive = False

    async def _answers(self, within: float) -> bool:
        if self._closed:
            return False
        # An error reply counts: an ACL may forbid PING.
        reply = await self._link.exchange(_PING, self._runtime.now + within)
        return not isinstance(reply, Failure)


class LoneNode(Node):
    """The server of a URL, which may yet turn out to be part of a cluster."""

    def __init__(
        self, runtime: NetworkRuntime, endpoint: Endpoint, in_cluster: Callable[[], None]
    ) -> None:
        super().__init__(runtime, endpoint)
        self._in_cluster = in_cluster

    def _on_error(self, link: Link, error: Exception) -> Failure | Redirect:
        if "host" in self.endpoint.settings and (_redirect(error) or "same slot" in str(error)):
            self._in_cluster()
            return failure_of(Cause.IN_CLUSTER, error)
        return super()._on_error(link, error)


class ClusterNode(Node):
    def _on_error(self, link: Link, error: Exception) -> Failure | Redirect:
        return _redirect(error) or super()._on_error(link, error)
