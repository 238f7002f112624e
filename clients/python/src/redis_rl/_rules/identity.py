"""Who is limited, in one spelling, as docs/identities.md describes."""

import re
from contextlib import suppress
from hashlib import sha256
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address, ip_network
from typing import TypeAlias
from uuid import UUID

IdentityValue: TypeAlias = str | bytes | int | UUID
IP: TypeAlias = IPv4Address | IPv6Address

DEFAULT_IPV6_PREFIX = 56

_READABLE = re.compile(rb"[A-Za-z0-9_.:/@-]{0,64}")
_KIND = re.compile(r"[^:{}\s]+")
_WITH_PORT = re.compile(r"(?:\[([^\]]+)\]|([0-9.]+))(?::(?:[0-9]+|_[\w.-]+))?")
_CREDENTIALS = re.compile(rb"([^ \t]+)[ \t]+(.*)", re.DOTALL)


def encode(text: str) -> bytes:
    # Lone surrogates reach applications through JSON and file names, and must not raise.
    return text.encode("utf-8", "surrogatepass")


def parse_ip(text: str) -> IP | None:
    """One address, with or without brackets and a port."""
    match = _WITH_PORT.fullmatch(text)
    try:
        ip = ip_address((match[1] or match[2]) if match else text)
    except ValueError:
        return None
    if isinstance(ip, IPv6Address):
        return ip.ipv4_mapped or IPv6Address(int(ip))  # The integer has no zone.
    return ip


def address_of(ip: IP, ipv6_prefix: int) -> str:
    """What stands in keys: an IPv4 address, or the network of an IPv6 one."""
    return str(ip if ip.version == 4 else IPv6Network((int(ip), ipv6_prefix), strict=False))


def _normal_address(text: str) -> str:
    if (ip := parse_ip(text)) is not None:
        return address_of(ip, DEFAULT_IPV6_PREFIX)
    with suppress(ValueError):
        network = ip_network(text, strict=False)
        return str(network).removesuffix("/32") if network.version == 4 else str(network)
    return "unknown"


def _normal_path(path: bytes) -> bytes:
    segments: list[bytes] = []
    for segment in path.split(b"/"):
        if segment == b"..":
            del segments[-1:]
        elif segment not in (b"", b"."):
            segments.append(segment)
    return b"/" + b"/".join(segments)


def _normal(kind: str, value: bytes) -> bytes:
    if kind == "ip" or (value and kind.startswith("no-")):
        return _normal_address(value.decode("latin-1").strip()).encode()
    if kind == "path":
        return _normal_path(value)
    if kind.startswith("header."):
        value = value.strip(b" \t")
        has_scheme = kind in ("header.authorization", "header.proxy-authorization")
        if has_scheme and (match := _CREDENTIALS.fullmatch(value)):
            return match[1].capitalize() + b" " + match[2]
    return value


class Identity(str):
    """Who is limited, as it stands in a key.

    Plain text given to a limiter has the kind `id`. Name another kind to reach the keys that a
    middleware uses, as in `Identity("ip", "203.0.113.7")`, or `secret` to have the value hashed.
    """

    __slots__ = ()

    def __new__(cls, kind: str, value: IdentityValue) -> "Identity":
        if not _KIND.fullmatch(kind):
            raise ValueError(f"an identity's kind cannot be empty or hold ':' or braces: {kind!r}")
        if isinstance(value, str):
            raw = encode(value)
        elif isinstance(value, bytes):
            raw = value
        elif isinstance(value, int | UUID):
            raw = str(value).encode()
        else:
            raise TypeError(f"an identity is a str, bytes, int or UUID, not {type(value).__name__}")
        kind = kind.lower()
        raw = _normal(kind, raw)
        if kind == "secret" or kind.startswith("header.") or not _READABLE.fullmatch(raw):
            return super().__new__(cls, f"{kind}:#{sha256(raw).hexdigest()[:32]}")
        return super().__new__(cls, f"{kind}:{raw.decode()}")

    def __reduce__(self) -> tuple[object, ...]:
        return str.__new__, (Identity, str(self))


def as_identity(value: IdentityValue, kind: str = "id") -> Identity:
    return value if isinstance(value, Identity) else Identity(kind, value)


def address_identity(kind: str, address: str) -> Identity:
    """For the result of `address_of`, which need not be parsed again."""
    return str.__new__(Identity, f"{kind}:{address}")


def checked_prefix(prefix: str) -> bytes:
    if not isinstance(prefix, str) or "{" in prefix or "}" in prefix:
        raise ValueError(f"prefix must be text without braces, which set the slot, not {prefix!r}")
    return encode(prefix)
