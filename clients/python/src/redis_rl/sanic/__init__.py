"""Rate limiting for Sanic: `RateLimiter`, or the list in `app.config.REQUEST_LIMITERS`."""

from .._memory_storage import MemoryStorage
from ._adapter import RateLimiter
from ._limiters import (
    BaseRateLimit,
    HeaderRateLimit,
    IPRateLimit,
    PathRateLimit,
    RedisStorage,
    UserRateLimit,
    install,
    throttle_rate,
)

__all__ = [
    "BaseRateLimit",
    "HeaderRateLimit",
    "IPRateLimit",
    "MemoryStorage",
    "PathRateLimit",
    "RateLimiter",
    "RedisStorage",
    "UserRateLimit",
    "install",
    "throttle_rate",
]
