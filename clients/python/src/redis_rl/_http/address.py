"""Finds the client's address behind proxies, as docs/identities.md describes."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import NamedTuple, TypeAlias

from .. import _settings
from .._rules.identity import (
    DEFAULT_IPV6_PREFIX,
    IP,
    Identity,
    address_identity,
    address_of,
    parse_ip,
)
from .._rules.sources import header_name

logger = logging.getLogger("redis_rl")

_Network: TypeAlias = IPv4Network | IPv6Network
NetworkList: TypeAlias = str | Iterable[str | IP | _Network]

_USUAL_HEADERS = ("x-forwarded-for", "forwarded", "x-real-ip", "cf-connecting-ip")
_MAX_ENTRY_LENGTH = 80
_MAPPED = IPv6Network("::ffff:0:0/96")
_SHARED_ADDRESS_SPACE = IPv4Network("100.64.0.0/10")


class Networks:
    def __init__(self, setting: str, given: NetworkList | None) -> None:
        self._networks: list[_Network] = []
        for text in _settings.items(given):
            try:
                network = ip_network(text)
            except ValueError as error:
                raise ValueError(f"{setting} has a bad network: {error}") from None
            if isinstance(network, IPv6Network) and network.subnet_of(_MAPPED):
                first = int(network.network_address) & 0xFFFFFFFF
                network = IPv4Network((first, network.prefixlen - 96))
            self._networks.append(network)

    def __bool__(self) -> bool:
        return bool(self._networks)

    def __contains__(self, ip: IP | None) -> bool:
        return ip is not None and any(ip in network for network in self._networks)


class Client(NamedTuple):
    ip: IP | None
    address: str
    """What stands in keys: an IPv4 address, an IPv6 network or `unknown`."""
    identity: Identity
    is_proxy: bool

    @property
    def host(self) -> str:
        """The address under Starlette's name, since key callbacks often read `client.host`."""
        return self.address


_UNKNOWN = Client(None, "unknown", Identity("ip", "unknown"), is_proxy=False)
_UNIX_SOCKET = _UNKNOWN._replace(is_proxy=True)


class AddressResolver:
    def __init__(
        self,
        trusted_proxies: NetworkList | Networks | None = None,
        trusted_hops: object = None,
        ipv6_prefix: object = None,
        address_header: str | None = None,
    ) -> None:
        self._proxies = (
            trusted_proxies
            if isinstance(trusted_proxies, Networks)
            else Networks("trusted_proxies", trusted_proxies)
        )
        self._hops = _settings.count("trusted_hops", trusted_hops or 0, most=100)
        if self._hops and self._proxies:
            raise ValueError(
                "set trusted_proxies or trusted_hops, not both: trusted_hops believes every peer"
            )
        length = DEFAULT_IPV6_PREFIX if ipv6_prefix is None else ipv6_prefix
        self._ipv6_prefix = _settings.count("ipv6_prefix", length, most=128)
        self._header = header_name(address_header or _USUAL_HEADERS[0])
        self.names = frozenset({self._header, *_USUAL_HEADERS})
        self.raw_names = frozenset(name.encode() for name in self.names)
        self._parse = lru_cache(maxsize=8192)(self._parse_uncached)
        self._has_warned = self._has_named_header = False

    def parse(self, entry: str) -> Client | None:
        """One address, with or without brackets and a port."""
        return self._parse(entry) if len(entry) <= _MAX_ENTRY_LENGTH else None

    def resolve(
        self, peer: str | None, headers: Mapping[str, str], server: object = None
    ) -> Client:
        """`headers` has those in `names`, their lines joined by commas.

        `server` is this end of the socket.
        """
        client = (self.parse(peer) or _UNKNOWN) if peer else self._nameless_peer(server)
        if not headers:
            return client
        if (value := headers.get(self._header)) is None:
            if (client.is_proxy or self._hops) and not self._has_named_header:
                self._warn_of_unread_header(headers)
            return client
        entries = [entry for part in value.split(",") if (entry := part.strip())]
        if self._header == "forwarded":
            entries = [_forwarded_for(element) for element in entries]
        if self._hops:
            counted = self.parse(entries[-self._hops]) if len(entries) >= self._hops else None
            return counted or client
        if not client.is_proxy:
            self._warn_of_unnamed_proxy(client, entries)
            return client
        for entry in reversed(entries):
            hop = self.parse(entry)
            if hop is None:
                break
            client = hop
            if not hop.is_proxy:
                break
        return client

    def _nameless_peer(self, server: object) -> Client:
        """The client for a connection without a peer address.

        That is a Unix socket, which is trusted, or else a TCP client that reset the connection
        before it was accepted, which must not be. The server's own address tells them apart.
        """
        own = self.parse(str(server[0])) if isinstance(server, tuple | list) else None
        return _UNKNOWN if own and own.ip and not own.ip.is_loopback else _UNIX_SOCKET

    def _parse_uncached(self, entry: str) -> Client | None:
        if (ip := parse_ip(entry)) is None:
            return None
        address = address_of(ip, self._ipv6_prefix)
        is_proxy = ip.is_loopback or ip in self._proxies
        return Client(ip, address, address_identity("ip", address), is_proxy)

    def _warn_of_unread_header(self, headers: Mapping[str, str]) -> None:
        for name in _USUAL_HEADERS:
            if name in headers:
                self._has_named_header = True
                logger.warning(
                    "A trusted proxy sends %s but not %s, so all its clients share one quota. "
                    "If the proxy sets that header itself, set address_header=%r",
                    *(name, self._header, name),
                )
                return

    def _warn_of_unnamed_proxy(self, peer: Client, entries: Sequence[str]) -> None:
        if self._has_warned or peer.ip is None or not entries:
            return
        # A peer that is in the header was put there by uvicorn, for a proxy that it trusts.
        if peer in (self.parse(entries[0]), self.parse(entries[-1])):
            return
        if peer.ip.is_private or peer.ip in _SHARED_ADDRESS_SPACE:
            self._has_warned = True
            logger.warning(
                "Ignoring %s from %s. If that is your proxy, all its clients share "
                "one quota until you add its network to trusted_proxies "
                "(RATE_LIMIT_TRUSTED_PROXIES) or set trusted_hops (RATE_LIMIT_TRUSTED_HOPS)",
                self._header,
                peer.ip,
            )


def _forwarded_for(element: str) -> str:
    """The address in one element of `Forwarded`, or nothing.

    Quotes do not protect commas and semicolons, since a client could otherwise open a quote that
    hides what the proxy appends. What such a split has torn apart is no address.
    """
    pairs = [pair.partition("=") for pair in element.split(";")]
    values = [value for name, _, value in pairs if name.strip().lower() == "for"]
    return values[0].strip(' \t"') if len(values) == 1 and element.count('"') % 2 == 0 else ""
