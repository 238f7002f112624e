"""Where the servers are: from a URL, or from the settings of an application's redis-py client."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, TypeAlias
from urllib.parse import urlencode

Address: TypeAlias = tuple[str, int]

# Settings that resend commands, change replies, or tie a connection to the application's pool.
_NOT_INHERITED = (
    "cache",
    "client_name",
    "connection_class",
    "connection_pool",
    "decode_responses",
    "driver_info",
    "health_check_interval",
    "himport_",
    "lib_",
    "maint",
    "max_connections",
    "orig_",
    "oss_cluster_",
    "response_callbacks",
    "retry",
    "socket_connect_timeout",
    "socket_timeout",
)


@dataclass(frozen=True, repr=False)
class Endpoint:
    """How to connect to one server."""

    connection_class: Any
    settings: Mapping[str, Any]
    client_name: str | None
    """Set by the limiter, since redis-py drops a connection if an ACL forbids naming it."""

    @property
    def name(self) -> str:
        host, port = self.settings.get("host", "localhost"), self.settings.get("port", 6379)
        return str(self.settings.get("path") or f"{host}:{port}")

    def at(self, address: Address) -> "Endpoint":
        host, port = address
        return replace(self, settings={**self.settings, "host": host, "port": port})

    def connection(self, timeout: float | None) -> Any:
        return self.connection_class(
            **self.settings, socket_timeout=timeout, socket_connect_timeout=timeout
        )


@dataclass(frozen=True)
class SentinelLayout:
    master: Endpoint
    service: str
    sentinels: list[Endpoint]
    min_other_sentinels: int
    forced_host: str | None


@dataclass(frozen=True)
class ClusterLayout:
    node: Endpoint
    seeds: list[Address]
    remap: Callable[[Address], Address] | None


Layout: TypeAlias = Endpoint | SentinelLayout | ClusterLayout


def location_of(layout: Layout) -> object:
    """Equal for two layouts that name the same database."""
    if isinstance(layout, Endpoint):
        return layout.name, layout.settings.get("db", 0)
    if isinstance(layout, SentinelLayout):
        return layout.service, layout.sentinels[0].name, layout.master.settings.get("db", 0)
    return layout.seeds[0]


def layout_of(client: Any, api: ModuleType) -> Layout:
    """`api` is `redis` or `redis.asyncio`, whichever `client` has to come from."""
    if isinstance(client, api.RedisCluster):
        return _cluster(client, api)
    if not isinstance(client, api.Redis):
        given = f"{type(client).__module__}.{type(client).__name__}"
        raise TypeError(
            f"expected a {api.__name__}.Redis or {api.__name__}.RedisCluster client, not {given}"
        )
    pool = client.connection_pool
    if isinstance(pool, api.SentinelConnectionPool):
        return _sentinel(pool, api)
    return _endpoint(pool.connection_class, pool.connection_kwargs, api)


def layout_of_url(url: Mapping[str, Any], api: ModuleType) -> Layout:
    """From the parts that the core has read. redis-py reads the options that only it knows."""
    settings, hosts = url["settings"], url.get("hosts", [])
    own = api.connection.parse_url("redis://?" + urlencode(url["options"]))
    kind = api.SSLConnection if "ssl_cert_reqs" in settings else api.Connection
    if not hosts:
        kind, own["path"] = api.UnixDomainSocketConnection, url["path"]
    server = _endpoint(kind, {**own, **settings, "db": url["db"]}, api)
    if "service" in url:
        sentinel = _endpoint(kind, {**own, **url["sentinel_settings"]}, api)
        return SentinelLayout(server, url["service"], [*map(sentinel.at, hosts)], 0, None)
    if len(hosts) > 1:
        return ClusterLayout(server, hosts, None)
    return server.at(hosts[0]) if hosts else server


def _endpoint(connection_class: Any, given: Mapping[str, Any], api: ModuleType) -> Endpoint:
    settings = {name: value for name, value in given.items() if not name.startswith(_NOT_INHERITED)}
    # Without HELLO and CLIENT SETINFO, a new connection spends little of a request's deadline.
    settings["protocol"] = 2
    if "driver_info" in inspect.signature(api.connection.AbstractConnection).parameters:
        settings["driver_info"] = None
    else:
        settings.update(lib_name=None, lib_version=None)
    endpoint = Endpoint(connection_class, settings, given.get("client_name"))
    # This connects to nothing, but a mistyped option fails here and not as an endless outage.
    endpoint.connection(None)
    return endpoint


def _sentinel(pool: Any, api: ModuleType) -> SentinelLayout:
    if not pool.is_master:
        raise ValueError("a limiter writes, so it needs Sentinel.master_for(), not a replica")
    uses_tls = issubclass(pool.connection_class, api.SSLConnection)
    manager = pool.sentinel_manager
    pools = [sentinel.connection_pool for sentinel in manager.sentinels]
    return SentinelLayout(
        _endpoint(api.SSLConnection if uses_tls else api.Connection, pool.connection_kwargs, api),
        pool.service_name,
        [_endpoint(each.connection_class, each.connection_kwargs, api) for each in pools],
        manager.min_other_sentinels,
        getattr(manager, "_force_master_ip", None),
    )


def _cluster(client: Any, api: ModuleType) -> ClusterLayout:
    manager = client.nodes_manager
    nodes = [*manager.startup_nodes.values(), *manager.nodes_cache.values()]
    if api.__name__ == "redis":
        pool = next(n.redis_connection for n in nodes if n.redis_connection).connection_pool
        connection_class, settings = pool.connection_class, pool.connection_kwargs
    else:
        connection_class, settings = nodes[0].connection_class, nodes[0].connection_kwargs
    # The cluster client wraps the application's own hook in one that prepares for replica reads.
    hook = getattr(client, "user_on_connect_func", None)
    return ClusterLayout(
        _endpoint(connection_class, {**settings, "redis_connect_func": hook}, api),
        list(dict.fromkeys((node.host, int(node.port)) for node in nodes)),
        manager.address_remap,
    )
