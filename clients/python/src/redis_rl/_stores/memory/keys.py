"""The keys of the memory store, and which of them go when it is full."""

from collections import OrderedDict

from .record import Record

MAX_RECORDS = 1024

# Long logs and keys with many rules count against this allowance for each key, in records.
_SIZE_PER_KEY = 4
_LEAST_SIZE = 50_000


class Key:
    __slots__ = ("ban_end", "expiry", "is_guarded", "records", "size")

    def __init__(self) -> None:
        self.records: dict[object, Record] = {}
        self.ban_end = self.expiry = self.size = 0
        self.is_guarded = False

    def drop_ended(self, now: int) -> None:
        self.records = {rule: each for rule, each in self.records.items() if each.end > now}


class Keys:
    """It forgets the key that was used longest ago.

    Keys that have been denied, banned or overridden go last, while they take no more than half.
    """

    def __init__(self, max_keys: int) -> None:
        self.now = 0
        self._max_keys = max_keys
        self._max_size = max(max_keys * _SIZE_PER_KEY, _LEAST_SIZE)
        # The ordinary keys and the guarded ones, each in the order of their last use.
        self._tables: tuple[OrderedDict[bytes, Key], ...] = OrderedDict(), OrderedDict()
        self._sizes = [0, 0]
        self._next_sweep = 64

    def __len__(self) -> int:
        return len(self._tables[0]) + len(self._tables[1])

    def get(self, name: bytes) -> Key:
        key = self._tables[0].get(name) or self._tables[1].get(name)
        return key if key is not None and key.expiry > self.now else Key()

    def put(self, name: bytes, key: Key, guards: bool) -> None:
        """After a command has used the key."""
        self._remove(name)
        end = max([key.ban_end, *(record.kept_until for record in key.records.values())])
        if end > self.now:
            key.expiry = end
            key.is_guarded |= guards
            key.size = sum(record.size for record in key.records.values())
            self._tables[key.is_guarded][name] = key
            self._sizes[key.is_guarded] += key.size

    def _remove(self, name: bytes) -> None:
        for is_guarded, table in enumerate(self._tables):
            if (key := table.pop(name, None)) is not None:
                self._sizes[is_guarded] -= key.size

    def make_room(self) -> None:
        if len(self) > self._next_sweep:
            self.drop_expired()
        ordinary, guarded = self._tables
        while len(self) > self._max_keys or sum(self._sizes) > self._max_size:
            is_over_half = (
                len(guarded) > (self._max_keys + 1) // 2 or self._sizes[1] > self._max_size // 2
            )
            self._remove(next(iter(guarded if is_over_half or not ordinary else ordinary)))

    def drop_expired(self) -> None:
        for table in self._tables:
            for name in [name for name, key in table.items() if key.expiry <= self.now]:
                self._remove(name)
        self._next_sweep = 2 * len(self) + 64
