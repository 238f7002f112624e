"""Finds the server that holds a key: a single one, a Sentinel master or a cluster node."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable
from time import monotonic
from typing import Any

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from .._core import Command
from .endpoint import Address, ClusterLayout, Endpoint, Layout, SentinelLayout
from .link import Cause, Failure, Link, Runtime
from .node import Node, Redirect, redirect_in

_CLUSTER_SLOTS = Command(b"CLUSTER", b"SLOTS")
_MIN_REFRESH_INTERVAL = 0.1
_SENTINEL_REFRESH_INTERVAL = 1.0
_TRY_AGAIN_PAUSE = 0.005


def open_router(layout: Layout, runtime: Runtime) -> "_Single | _Discovering":
    """Its `send` gives the reply or a `Failure`, and sends a command at most once."""
    if isinstance(layout, ClusterLayout):
        return _Cluster(layout, runtime)
    if isinstance(layout, SentinelLayout):
        return _Sentinel(layout, runtime)
    return _Single(layout, runtime)


class _Single(Node):
    """The server of a URL, which may yet turn out to be part of a cluster."""

    def __init__(self, endpoint: Endpoint, runtime: Runtime) -> None:
        super().__init__(runtime, endpoint)
        self._cluster: _Cluster | None = None

    async def _on_error(self, link: Link, text: str, command: Command, expires: float) -> Any:
        settings = self.endpoint.settings
        if "host" not in settings or not (redirect_in(text) or text.startswith("CROSSSLOT")):
            return await super()._on_error(link, text, command, expires)
        with self._lock:
            if self._cluster is None:
                seed = settings["host"], int(settings.get("port", 6379))
                self._cluster = _Cluster(ClusterLayout(self.endpoint, [seed], None), self._runtime)
                self.send = self._cluster.send  # type: ignore[assignment]
        if redirect_in(text):
            return await self._cluster.send(command, expires)
        return Failure(Cause.REJECTED, text)

    def close(self) -> None:
        super().close()
        if self._cluster is not None:
            self._cluster.close()


class _ClusterNode(Node):
    async def _on_error(self, link: Link, text: str, command: Command, expires: float) -> Any:
        if text.startswith("CROSSSLOT"):  # The core learns from this to send one key at a time.
            return Failure(Cause.REJECTED, text)
        return redirect_in(text) or await super()._on_error(link, text, command, expires)


class _Discovering(ABC):
    """Keeps a map of which server holds what, and renews it in the background."""

    _node_class = Node

    def __init__(self, template: Endpoint, runtime: Runtime) -> None:
        self.runtime = runtime
        self._template = template
        self._nodes: dict[Address, Node] = {}
        self._lock = threading.Lock()
        self._refresh: Any = None
        self._refreshed_at = float("-inf")
        self._closed = False

    @abstractmethod
    def _owner(self, key: bytes) -> Node | None: ...

    @abstractmethod
    async def _discover(self) -> None: ...

    def close(self) -> None:
        self._closed = True
        for node in list(self._nodes.values()):
            node.close()

    def _node(self, address: Address) -> Node:
        return self._nodes.get(address) or self._nodes.setdefault(
            address, self._node_class(self.runtime, self._template.at(address), self._refresh_soon)
        )

    def _refresh_soon(self) -> Any:
        """The refresh under way, which all callers share."""
        with self._lock:
            if self._refresh is None or self._refresh.done():
                if self._closed or monotonic() - self._refreshed_at < _MIN_REFRESH_INTERVAL:
                    return None
                self._refreshed_at = monotonic()
                self._refresh = self.runtime.spawn(self._discover())
            return self._refresh

    async def _fresh_owner(self, key: bytes, expires: float) -> Node | None:
        if job := self._refresh_soon():
            await self.runtime.join(job, expires)
        return self._owner(key)

    async def _ask(self, source: Node, command: Command) -> Any:
        # Half a deadline, so that a request can outlast one silent source.
        return await source.send(command, self.runtime.now + self.runtime.deadline / 2)

    async def _send_to_owner(self, command: Command, expires: float) -> tuple[Node | None, Any]:
        key = command.key
        node = self._owner(key) or await self._fresh_owner(key, expires)
        if node is None:
            return None, Failure(Cause.REFUSED, "no master is known for the key")
        reply = await node.send(command, expires)
        if isinstance(reply, Failure) and reply.cause is Cause.REFUSED:
            successor = await self._fresh_owner(key, expires)
            if successor is not None and successor is not node:
                return successor, await successor.send(command, expires)
        return node, reply


class _Sentinel(_Discovering):
    def __init__(self, layout: SentinelLayout, runtime: Runtime) -> None:
        super().__init__(layout.master, runtime)
        self._layout = layout
        self._sentinels = [Node(runtime, endpoint) for endpoint in layout.sentinels]
        self._master: Node | None = None

    async def send(self, command: Command, expires: float) -> Any:
        # A replaced master goes on accepting writes for some seconds, and then loses them.
        if monotonic() - self._refreshed_at > _SENTINEL_REFRESH_INTERVAL:
            self._refresh_soon()
        _, reply = await self._send_to_owner(command, expires)
        return reply

    def close(self) -> None:
        super().close()
        for sentinel in self._sentinels:
            sentinel.close()

    def _owner(self, key: bytes) -> Node | None:
        return self._master

    async def _discover(self) -> None:
        layout = self._layout
        service = layout.service.encode()
        for sentinel in self._sentinels:
            master = await self._ask(
                sentinel, Command(b"SENTINEL", b"GET-MASTER-ADDR-BY-NAME", service)
            )
            if master is None:
                sentinel.log.rejected(f"this Sentinel knows no master named {layout.service!r}")
            elif not isinstance(master, Failure) and await self._has_enough_peers(sentinel):
                host, port = master
                self._master = self._node((layout.forced_host or host.decode(), int(port)))
                for former in list(self._nodes.values()):
                    former.log.hand_over(self._master.log)
                return

    async def _has_enough_peers(self, sentinel: Node) -> bool:
        layout = self._layout
        if not layout.min_other_sentinels:
            return True
        peers = await self._ask(
            sentinel, Command(b"SENTINEL", b"SENTINELS", layout.service.encode())
        )
        if isinstance(peers, Failure):
            return False
        if len(peers) < layout.min_other_sentinels:
            sentinel.log.rejected("this Sentinel sees fewer peers than min_other_sentinels")
        return len(peers) >= layout.min_other_sentinels


class _Cluster(_Discovering):
    _node_class = _ClusterNode

    def __init__(self, layout: ClusterLayout, runtime: Runtime) -> None:
        super().__init__(layout.node, runtime)
        self._layout = layout
        self._owners: list[Node | None] = [None] * REDIS_CLUSTER_HASH_SLOTS
        self._members: list[Address] = []

    async def send(self, command: Command, expires: float) -> Any:
        node, reply = await self._send_to_owner(command, expires)
        if node is not None and isinstance(reply, Redirect):
            return await self._follow(node, reply, command, expires)
        return reply

    async def _follow(
        self, node: Node, redirect: Redirect, command: Command, expires: float
    ) -> Any:
        key, hops = command.key, 0
        while True:
            # Two nodes that disagree about a slot pass the command back and forth.
            hops += 1
            if redirect.address is None or hops > 2:
                await self.runtime.pause(_TRY_AGAIN_PAUSE)
                if self.runtime.now >= expires:
                    message = f"a slot was still moving at the deadline ({redirect.kind})"
                    node.log.rejected(message)
                    return Failure(Cause.REJECTED, message)
            if redirect.address is None:
                node = self._owner(key) or node
            else:
                node = self._node(self._reachable(redirect.address, node))
            if redirect.kind == "MOVED":
                self._owners[key_slot(key)] = node
                self._refresh_soon()
            reply = await node.send(command, expires, is_asking=redirect.kind == "ASK")
            if not isinstance(reply, Redirect):
                return reply
            redirect = reply

    def _owner(self, key: bytes) -> Node | None:
        return self._owners[key_slot(key)]

    def _reachable(self, announced: Address, source: Node) -> Address:
        """A node that does not know its own host name announces an empty one."""
        address = (announced[0] or source.endpoint.settings["host"], announced[1])
        return self._layout.remap(address) if self._layout.remap else address

    def _sources(self) -> Iterable[Node]:
        nodes = map(self._node, dict.fromkeys([*self._members, *self._layout.seeds]))
        return sorted(nodes, key=lambda node: node.log.level)

    async def _discover(self) -> None:
        for source in self._sources():
            ranges = await self._ask(source, _CLUSTER_SLOTS)
            if isinstance(ranges, Failure) or not ranges:
                continue
            owners = self._owners.copy()
            members: list[Address] = []
            for first, last, *servers in ranges:
                addresses = [
                    self._reachable(((host or b"").decode(), port), source)
                    for host, port, *_ in servers
                ]
                owners[first : last + 1] = [self._node(addresses[0])] * (last + 1 - first)
                members += addresses
            for former, owner in set(zip(self._owners, owners, strict=True)):
                if former is not None and owner is not None:
                    former.log.hand_over(owner.log)
            self._owners, self._members = owners, list(dict.fromkeys(members))
            return
