"""Finds the client's address behind proxies, as docs/proxies.md describes."""

import logging
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import NamedTuple, TypeAlias

from . import _settings
from ._keys import Identity

logger = logging.getLogger("redis_rl")

_IP: TypeAlias = IPv4Address | IPv6Address
_Network: TypeAlias = IPv4Network | IPv6Network
NetworkList: TypeAlias = str | Iterable[str | _IP | _Network]

DEFAULT_IPV6_PREFIX = 56
_MAX_ENTRY_LENGTH = 80
_WITH_PORT = re.compile(r"\[([^\]]+)\](?::[0-9]+)?|([0-9.]+):[0-9]+")
_MAPPED = IPv6Network("::ffff:0:0/96")
_SHARED_ADDRESS_SPACE = IPv4Network("100.64.0.0/10")


class Networks:
    def __init__(self, setting: str, given: NetworkList | None) -> None:
        entries = given.split(",") if isinstance(given, str) else given or ()
        self._networks: list[_Network] = []
        for text in filter(None, (str(entry).strip() for entry in entries)):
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

    def __contains__(self, ip: _IP | None) -> bool:
        return ip is not None and any(ip in network for network in self._networks)


class Client(NamedTuple):
    ip: _IP | None
    address: str
    """What stands in keys: an IPv4 address, an IPv6 network or `unknown`."""
    identity: Identity
    is_proxy: bool

    @property
    def host(self) -> str:
        """Starlette's name for it, which key callbacks often use."""
        return self.address


_UNKNOWN = Client(None, "unknown", Identity("ip", "unknown"), is_proxy=False)
_UNIX_SOCKET = _UNKNOWN._replace(is_proxy=True)


class AddressResolver:
    def __init__(
        self,
        trusted_proxies: NetworkList | Networks | None = None,
        trusted_hops: object = None,
        ipv6_prefix: object = DEFAULT_IPV6_PREFIX,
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
        self._ipv6_prefix = _settings.count("ipv6_prefix", ipv6_prefix, most=128)
        self._parse = lru_cache(maxsize=8192)(self._parse_uncached)
        self._has_warned = False

    def parse(self, entry: str) -> Client | None:
        """One address, with or without brackets and a port."""
        return self._parse(entry) if len(entry) <= _MAX_ENTRY_LENGTH else None

    def resolve(
        self, peer: str | None, forwarded_for: Sequence[str], server: object = None
    ) -> Client:
        """`forwarded_for` has the header's lines, and `server` is this end of the socket."""
        client = (self.parse(peer) or _UNKNOWN) if peer else self._nameless_peer(server)
        if not forwarded_for:
            return client
        entries = [entry for part in ",".join(forwarded_for).split(",") if (entry := part.strip())]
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
        """A Unix socket has no peer address, but nor has a TCP client that resets in time."""
        own = self.parse(str(server[0])) if isinstance(server, tuple | list) else None
        return _UNKNOWN if own and own.ip and not own.ip.is_loopback else _UNIX_SOCKET

    def _parse_uncached(self, entry: str) -> Client | None:
        match = _WITH_PORT.fullmatch(entry)
        try:
            ip = ip_address((match[1] or match[2]) if match else entry)
        except ValueError:
            return None
        if isinstance(ip, IPv6Address):
            ip = ip.ipv4_mapped or IPv6Address(int(ip))  # The integer has no zone.
        group = ip if ip.version == 4 else IPv6Network((int(ip), self._ipv6_prefix), strict=False)
        is_proxy = ip.is_loopback or ip in self._proxies
        return Client(ip, str(group), Identity("ip", str(group)), is_proxy)

    def _warn_of_unnamed_proxy(self, peer: Client, entries: Sequence[str]) -> None:
        if self._has_warned or peer.ip is None or not entries:
            return
        # A peer that is in the header was put there by uvicorn, for a proxy that it trusts.
        if peer in (self.parse(entries[0]), self.parse(entries[-1])):
            return
        if peer.ip.is_private or peer.ip in _SHARED_ADDRESS_SPACE:
            self._has_warned = True
            logger.warning(
                "Ignoring X-Forwarded-For from %s. If that is your proxy, all its clients share "
                "one quota until you add its network to trusted_proxies "
                "(RATE_LIMIT_TRUSTED_PROXIES) or set trusted_hops (RATE_LIMIT_TRUSTED_HOPS)",
                peer.ip,
            )
