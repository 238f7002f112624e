"""Finds the server that holds a key: a single one, a Sentinel master or a cluster node."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Iterable, Sequence
from time import monotonic
from typing import Any

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from .._commands import command
from .endpoint import Address, ClusterLayout, Endpoint, Layout, SentinelLayout
from .node import ClusterNode, Node, Redirect
from .runtime import Cause, Failure, Job, Runtime

_ASKING = command(b"ASKING")
_CLUSTER_SLOTS = command(b"CLUSTER", b"SLOTS")
_MIN_REFRESH_INTERVAL = 0.1
_SENTINEL_REFRESH_INTERVAL = 1.0
_TRY_AGAIN_PAUSE = 0.005


class Router(ABC):
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime

    def slot(self, key: bytes) -> int:
        """Keys with the same slot can be in one command."""
        return 0

    @abstractmethod
    def send(self, key: bytes, commands: Sequence[bytes], expires: float) -> Awaitable[list[Any]]:
        """Sends commands for the slot of `key` as one pipeline: a reply or a `Failure` for each."""

    @abstractmethod
    def close(self) -> None: ...


def open_router(layout: Layout, runtime: Runtime) -> Router:
    if isinstance(layout, ClusterLayout):
        return _Cluster(layout, runtime)
    if isinstance(layout, SentinelLayout):
        return _Sentinel(layout, runtime)
    return _Single(layout, runtime)


class _Single(Router):
    def __init__(self, endpoint: Endpoint, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._node = Node(runtime, endpoint)

    def send(self, key: bytes, commands: Sequence[bytes], expires: float) -> Awaitable[list[Any]]:
        return self._node.exchange(commands, expires)

    def close(self) -> None:
        self._node.close()


class _Discovering(Router):
    """Keeps a map of which server holds what, and renews it in the background."""

    _node_class = Node

    def __init__(self, template: Endpoint, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._template = template
        self._nodes: dict[Address, Node] = {}
        self._lock = threading.Lock()
        self._refresh: Job | None = None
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

    def _refresh_soon(self) -> Job | None:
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

    async def _ask(self, source: Node, commands: Sequence[bytes]) -> list[Any] | None:
        # Half a deadline, so that a request can outlast one silent source.
        replies = await source.exchange(commands, self.runtime.now() + self.runtime.deadline / 2)
        return None if any(isinstance(reply, Failure) for reply in replies) else replies

    async def _send_to_owner(
        self, key: bytes, commands: Sequence[bytes], expires: float
    ) -> tuple[Node | None, list[Any]]:
        node = self._owner(key) or await self._fresh_owner(key, expires)
        if node is None:
            return None, [Failure(Cause.REFUSED, "no master is known for the key")] * len(commands)
        replies = await node.exchange(commands, expires)
        if all(isinstance(reply, Failure) and reply.cause is Cause.REFUSED for reply in replies):
            successor = await self._fresh_owner(key, expires)
            if successor is not None and successor is not node:
                return successor, await successor.exchange(commands, expires)
        return node, replies


class _Sentinel(_Discovering):
    def __init__(self, layout: SentinelLayout, runtime: Runtime) -> None:
        super().__init__(layout.master, runtime)
        self._layout = layout
        self._sentinels = [Node(runtime, endpoint) for endpoint in layout.sentinels]
        self._master: Node | None = None

    async def send(self, key: bytes, commands: Sequence[bytes], expires: float) -> list[Any]:
        # A replaced master goes on accepting writes for some seconds, and then loses them.
        if monotonic() - self._refreshed_at > _SENTINEL_REFRESH_INTERVAL:
            self._refresh_soon()
        _, replies = await self._send_to_owner(key, commands, expires)
        return replies

    def close(self) -> None:
        super().close()
        for sentinel in self._sentinels:
            sentinel.close()

    def _owner(self, key: bytes) -> Node | None:
        return self._master

    async def _discover(self) -> None:
        layout = self._layout
        service = layout.service.encode()
        questions = [command(b"SENTINEL", b"GET-MASTER-ADDR-BY-NAME", service)]
        if layout.min_other_sentinels:
            questions.append(command(b"SENTINEL", b"SENTINELS", service))
        for sentinel in self._sentinels:
            answers = await self._ask(sentinel, questions)
            if answers is None:
                continue
            if answers[0] is None:
                sentinel.log.rejected(f"this Sentinel knows no master named {layout.service!r}")
            elif layout.min_other_sentinels and len(answers[1]) < layout.min_other_sentinels:
                sentinel.log.rejected("this Sentinel sees fewer peers than min_other_sentinels")
            else:
                host, port = answers[0]
                self._master = self._node((layout.forced_host or host.decode(), int(port)))
                return


class _Cluster(_Discovering):
    _node_class = ClusterNode

    def __init__(self, layout: ClusterLayout, runtime: Runtime) -> None:
        super().__init__(layout.node, runtime)
        self._layout = layout
        self._owners: list[Node | None] = [None] * REDIS_CLUSTER_HASH_SLOTS
        self._members: list[Address] = []

    def slot(self, key: bytes) -> int:
        return key_slot(key)

    async def send(self, key: bytes, commands: Sequence[bytes], expires: float) -> list[Any]:
        node, replies = await self._send_to_owner(key, commands, expires)
        for position, reply in enumerate(replies):
            if node is not None and isinstance(reply, Redirect):
                replies[position] = await self._follow(
                    node, reply, key, commands[position], expires
                )
        return replies

    async def _follow(
        self, node: Node, redirect: Redirect, key: bytes, request: bytes, expires: float
    ) -> Any:
        hops = 0
        while True:
            # Two nodes that disagree about a slot pass the command back and forth.
            hops += 1
            if redirect.address is None or hops > 2:
                await self.runtime.pause(_TRY_AGAIN_PAUSE)
                if self.runtime.now() >= expires:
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
            commands = (_ASKING, request) if redirect.kind == "ASK" else (request,)
            reply = (await node.exchange(commands, expires))[-1]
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
        return sorted(nodes, key=lambda node: node.log.ongoing)

    async def _discover(self) -> None:
        for source in self._sources():
            answers = await self._ask(source, [_CLUSTER_SLOTS])
            if not answers or not answers[0]:
                continue
            owners = self._owners.copy()
            members: list[Address] = []
            for first, last, *servers in answers[0]:
                addresses = [
                    self._reachable(((host or b"").decode(), port), source)
                    for host, port, *_ in servers
                ]
                owners[first : last + 1] = [self._node(addresses[0])] * (last + 1 - first)
                members += addresses
            self._owners, self._members = owners, list(dict.fromkeys(members))
            return
