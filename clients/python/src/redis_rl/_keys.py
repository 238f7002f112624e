"""The key scheme that docs/keys.md describes."""

import re
from hashlib import sha256
from typing import TypeAlias
from uuid import UUID

_READABLE = re.compile(rb"[A-Za-z0-9_.:/@-]{0,64}")
_KIND = re.compile(r"[^:{}\s]+")

IdentityValue: TypeAlias = str | bytes | int | UUID


def encode(text: str) -> bytes:
    # Lone surrogates reach applications through JSON and file names, and must not raise.
    return text.encode("utf-8", "surrogatepass")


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
        if kind == "secret" or kind.startswith("header.") or not _READABLE.fullmatch(raw):
            return super().__new__(cls, f"{kind}:#{sha256(raw).hexdigest()[:32]}")
        return super().__new__(cls, f"{kind}:{raw.decode()}")

    def __reduce__(self) -> tuple[object, ...]:
        return str.__new__, (Identity, str(self))


def as_identity(value: IdentityValue, kind: str = "id") -> Identity:
    return value if isinstance(value, Identity) else Identity(kind, value)


def checked_prefix(prefix: str) -> bytes:
    if not isinstance(prefix, str) or "{" in prefix or "}" in prefix:
        raise ValueError(f"prefix must be text without braces, which set the slot, not {prefix!r}")
    return encode(prefix)


def field(label: str, text: str | None) -> bytes:
    """An optional, labelled part of a key."""
    if not text:
        return b""
    return encode(f":{label}={text.replace('%', '%25').replace(':', '%3A')}")
