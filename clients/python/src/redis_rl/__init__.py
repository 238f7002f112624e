"""Rate limiting on Redis or Valkey with the rl module."""

from ._core import VERSION as __version__
from ._decision import Decision, RuleUsage, Usage, Verdict
from ._errors import LimiterError, NeverFitsError, WaitTimeoutError
from ._http.responses import Refusal, envelope_refusal, json_refusal
from ._identity import Identity
from ._limiter import AsyncLimiter, Limiter
from ._memory_storage import MemoryStorage
from ._rule import UNLIMITED, Rule
from ._sources import by_header, by_ip, by_path, by_user

__all__ = [
    "UNLIMITED",
    "AsyncLimiter",
    "Decision",
    "Identity",
    "Limiter",
    "LimiterError",
    "MemoryStorage",
    "NeverFitsError",
    "Refusal",
    "Rule",
    "RuleUsage",
    "Usage",
    "Verdict",
    "WaitTimeoutError",
    "__version__",
    "by_header",
    "by_ip",
    "by_path",
    "by_user",
    "envelope_refusal",
    "json_refusal",
]
