"""Says when a server fails and recovers, without a line for every request."""

import logging
from collections import deque
from time import monotonic

logger = logging.getLogger("redis_rl")

_LINES_PER_MINUTE = 5


class OutageLog:
    def __init__(self, server: str) -> None:
        self._server = server
        self._written_at: deque[float] = deque(maxlen=_LINES_PER_MINUTE)
        self._rejected_at: float | None = None
        self.level = 0
        """That of the line which announced the present outage, or 0."""

    def failed(self, message: str, level: int = logging.WARNING) -> None:
        if self.level >= level:
            return
        # A server at the edge of its memory fails and recovers many times a second.
        now = monotonic()
        if len(self._written_at) == _LINES_PER_MINUTE and now - self._written_at[0] < 60:
            return
        self._written_at.append(now)
        self.level = level
        logger.log(level, "Redis at %s is unavailable for rate limiting: %s", self._server, message)

    def recovered(self) -> None:
        if self.level:
            self.level = 0
            logger.warning("Redis at %s is back; rate limiting has resumed", self._server)

    def hand_over(self, successor: "OutageLog") -> None:
        """After a failover, the outage ends when the new master answers."""
        if self.level and successor is not self:
            successor.level, self.level = self.level, 0

    def rejected(self, message: str) -> None:
        """An error that concerns one command, and is no outage."""
        now = monotonic()
        if self._rejected_at is None or now - self._rejected_at >= 60:
            self._rejected_at = now
            logger.error("Redis at %s rejected a rate-limit command: %s", self._server, message)
