"""Rate limiting on Redis or Valkey with the rl module."""

from ._decision import Decision, Verdict
from ._errors import LimiterError, NeverFitsError, WaitTimeoutError
from ._keys import Identity
from ._limiter import AsyncLimiter, Limiter
from ._memory import MemoryStorage
from ._responses import Refusal, envelope_refusal, json_refusal
from ._rule import Rule
from ._sources import by_header, by_ip, by_path, by_user

__all__ = [
    "AsyncLimiter",
    "Decision",
    "Identity",
    "Limiter",
    "LimiterError",
    "MemoryStorage",
    "NeverFitsError",
    "Refusal",
    "Rule",
    "Verdict",
    "WaitTimeoutError",
    "by_header",
    "by_ip",
    "by_path",
    "by_user",
    "envelope_refusal",
    "json_refusal",
]
