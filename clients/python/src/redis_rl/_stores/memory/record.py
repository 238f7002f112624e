"""What a key holds for one rule."""

from typing import Any

from ..._rules.policy import Terms


class Record:
    """Times are Unix milliseconds. A booking, ban or override whose time has passed is over."""

    __slots__ = (
        "ban_end",
        "booked",
        "end",
        "generation",
        "kept_until",
        "limit",
        "override_end",
        "override_limit",
        "size",
        "terms",
        "use",
        "use_time",
        "written",
    )

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self.limit = 0
        """The limit that the last charge asked for, or else the rate's."""
        self.generation = 0
        """Changes whenever use starts from nothing, so that older receipts give nothing back."""
        self.use: Any = None
        """The algorithm's own state, as of `use_time`."""
        self.use_time = self.written = 0
        self.booked = 0
        """The moment of the last hit in the queue."""
        self.ban_end = self.override_limit = self.override_end = 0
        self.end = self.kept_until = 0
        """From `end` on it holds nothing, unless a bucket's limit is lowered."""
        self.size = 1

    @property
    def last_write(self) -> int:
        # The use's time is that of the last write, unless the hit was queued: then it is the moment
        # that was booked, which may be still to come.
        is_past = self.use is not None and self.use_time > self.booked
        return max(self.use_time, self.written) if is_past else self.written

    def afresh(self) -> "Record":
        """A new record that keeps only this one's override."""
        fresh = Record(self.terms)
        fresh.limit = self.limit
        fresh.override_limit, fresh.override_end = self.override_limit, self.override_end
        return fresh
