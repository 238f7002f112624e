"""The exceptions that the package raises, besides `ValueError` and `TypeError` for bad input."""

from redis.exceptions import RedisError


class LimiterError(RedisError):
    """Redis failed a call that has no outage policy: an operator's, or a bare count."""


class WaitTimeoutError(TimeoutError):
    """`wait` was not granted the hit within its timeout."""


class NeverFitsError(ValueError):
    """No wait would make room for the hit."""
