"""Who is limited."""

from typing import TypeAlias
from uuid import UUID

from . import _core

IdentityValue: TypeAlias = str | bytes | int | float | UUID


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
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if not isinstance(value, str | bytes | int | UUID):
            raise TypeError(
                f"an identity is text, bytes, a whole number or a UUID, not {type(value).__name__}"
            )
        raw = value if isinstance(value, bytes) else encode(_text(value))
        return str.__new__(cls, _core.identity(kind, raw))

    def __reduce__(self) -> tuple[object, ...]:
        return str.__new__, (Identity, str(self))


def _text(value: object) -> str:
    """The `str` of an enumeration's member is its name, even where the member is text."""
    return value if isinstance(value, str) else str(value)


def as_identity(value: IdentityValue, kind: str = "id") -> Identity:
    return value if isinstance(value, Identity) else Identity(kind, value)


def ready_identity(text: str) -> Identity:
    """For one that the core has spelt."""
    return str.__new__(Identity, text)
