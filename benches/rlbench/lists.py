"""The sections on very long lists of RL.FIXED. `NOW` supplies the hours that they take to fill."""

from bisect import bisect_left
from dataclasses import dataclass, replace

from .contenders import WINDOW
from .load import ALLOWED, DENIED, START_MS, Cost, Load
from .processes import Server, redis_server
from .run import BenchError, Run
from .tables import middle, table, with_spread

# One connection keeps the times in order, and a long pipeline keeps the server awake.
_IN_ORDER = Load(clients=1, connections=1, pipeline=512)

_EXACT_ENTRIES = 65_536
_LARGEST_LIMIT = 2**53 - 1


@dataclass
class _SteadyList:
    """A key that gets `live` evenly spaced hits in each window."""

    server: Server
    live: int
    now_ms: int = START_MS
    largest_bytes: int = 0

    @property
    def name(self) -> str:
        return f"{self.live:,}"

    def _command(self, limit: int) -> str:
        return f"RL.FIXED {self.live} {WINDOW} LIMIT {limit} NOW <now>"

    def allow(self, hits: int) -> Cost:
        load = replace(_IN_ORDER, start_ms=self.now_ms, step_ms=WINDOW * 1000 / self.live)
        cost = load.send(self.server, self._command(2 * self.live), hits, ALLOWED)
        self.now_ms += round(hits * load.step_ms)
        self.largest_bytes = max(self.largest_bytes, self.server.client.memory_usage(self.live))
        return cost

    def deny(self, hits: int) -> Cost:
        load = replace(_IN_ORDER, start_ms=self.now_ms)
        return load.send(self.server, self._command(self.live // 2), hits, DENIED)


def long_lists(run: Run) -> str:
    """One key, in long pipelines on one connection. The denials follow a halving of the limit."""
    hits = int(1_000_000 * run.scale)
    with redis_server(run) as server:
        lists = [_SteadyList(server, live) for live in (100, 50_000, 1_000_000)]
        for one in lists:
            # Two windows, in steps, because a list is at its largest as the first one ends.
            for _ in range(20):
                one.allow(one.live // 10)
        for turn in run.turns(lists):
            for one in turn:
                run.samples["list hit", one.name].append(one.allow(hits).cpu_ns_per_hit)
                run.samples["list denial", one.name].append(one.deny(hits // 4).cpu_ns_per_hit)
    rows = []
    for one in lists:
        run.samples["list MiB", one.name].append(one.largest_bytes / 2**20)
        row = [one.name]
        for measure in "list hit", "list denial":
            row.append(with_spread(run.samples[measure, one.name]))
            row.append(middle(run.ratios((measure, one.name), (measure, lists[0].name)), ".2f"))
        rows.append([*row, f"{one.largest_bytes:,}"])
    header = ["live hits", "hit, ns", "against 100", "denial, ns", "against 100", "most bytes"]
    return table(header, rows)


@dataclass(frozen=True)
class _LargestList:
    """A hit in each of 65,536 milliseconds, then one for each merged entry until a window ends."""

    name: str
    window: int
    cost: int

    @property
    def _merged_ms(self) -> int:
        return self.window * 1000 // _EXACT_ENTRIES + 1

    @property
    def entries(self) -> int:
        return _EXACT_ENTRIES + (self.window * 1000 - _EXACT_ENTRIES) // self._merged_ms

    def _time_ms(self, entry: int) -> int:
        merged = max(0, entry - _EXACT_ENTRIES + 1)
        return START_MS + entry - merged + merged * self._merged_ms

    def _arguments(self, limit: int = _LARGEST_LIMIT) -> str:
        return f"{self.window} LIMIT {limit} COST {self.cost} NOW"

    def _fill(self, server: Server, key: str, entries: int) -> int:
        server.client.delete(key)
        command = f"RL.FIXED {key} {self._arguments()} <now>"
        exact = replace(_IN_ORDER, step_ms=1)
        exact.send(server, command, _EXACT_ENTRIES, ALLOWED)
        merged = replace(_IN_ORDER, start_ms=self._time_ms(_EXACT_ENTRIES), step_ms=self._merged_ms)
        merged.send(server, command, entries - _EXACT_ENTRIES, ALLOWED)
        return int(server.client.strlen(key))

    def calls(self, server: Server) -> dict[str, tuple[str, str, list[int]]]:
        """Fills the keys. Each call is a key, the arguments, and how the reply must begin."""
        size = self._fill(server, "full", self.entries)
        # The value grows only in a rewrite, so the last rewrite is the first hit to reach `size`.
        rewritten = bisect_left(
            range(self.entries),
            size,
            lo=_EXACT_ENTRIES + 2,
            key=lambda entries: self._fill(server, "brim", entries),
        )
        self._fill(server, "brim", rewritten - 1)

        def at(now_ms: int, limit: int = _LARGEST_LIMIT) -> str:
            return f"{self._arguments(limit)} {now_ms / 1000:.3f}"

        def leaves(hits: int) -> list[int]:
            return [1, _LARGEST_LIMIT - hits * self.cost]

        last_ms = self._time_ms(self.entries - 1)
        refund = f"{at(last_ms)} REFUND AGE {(last_ms - START_MS) / 1000:.3f}"
        return {
            "an ordinary hit": ("full", at(last_ms), leaves(self.entries + 1)),
            "a denial at a lower limit": ("full", at(last_ms, 100 * self.cost), [0, 0]),
            "the largest rewrite": ("brim", at(self._time_ms(rewritten - 1)), leaves(rewritten)),
            "a hit after all have expired": ("full", at(last_ms + self.window * 1000), leaves(1)),
            "REFUND AGE of the oldest hit": ("full", refund, leaves(self.entries - 1)),
        }


def _microseconds(server: Server, key: str, arguments: str, expected: list[int]) -> int:
    server.client.copy(key, "copy", replace=True)
    reply = server.client.execute_command("RL.FIXED", "copy", *arguments.split())
    if reply[:2] != expected:
        raise BenchError(f"RL.FIXED {key} {arguments} replied {reply}, not {expected}")
    return int(server.client.slowlog_get(1)[0]["duration"])


def slowest_calls(run: Run) -> str:
    """Single calls on a list at its largest, timed by SLOWLOG."""
    shapes = [
        _LargestList("a day, cost 1", 86400, 1),
        _LargestList("366 days, cost 2^35", 366 * 86400, 2**35),
    ]
    columns = []
    for shape in shapes:
        with redis_server(run) as server:
            calls = shape.calls(server)
            server.client.config_set("slowlog-log-slower-than", 0)
            for turn in run.turns(list(calls)):
                for name in turn:
                    run.samples[shape.name, name].append(_microseconds(server, *calls[name]))
            size = server.client.strlen("full")
        times = (with_spread(run.samples[shape.name, name]) for name in calls)
        columns.append([f"{shape.entries:,}", f"{size:,}", *times])
    labels = ["entries", "bytes", *(f"{name}, µs" for name in calls)]
    return table(["list", *(shape.name for shape in shapes)], zip(labels, *columns, strict=True))
