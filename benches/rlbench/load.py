"""Runs the load generator."""

import json
from dataclasses import asdict, dataclass

from .processes import Server, output_of_load
from .run import ROOT

_PROGRAM = ROOT / "target/release/load"

# The middle of an hour, so that a sliding counter weighs its previous window.
START_MS = 1_740_000_600_250


@dataclass(frozen=True)
class Expect:
    """No reply is an error, and its integer number `field`, if given, is within these bounds."""

    field: int | None = None
    least: int = 0
    most: int = 2**63 - 1


ALLOWED = Expect(0, 1, 1)
DENIED = Expect(0, 0, 0)


@dataclass(frozen=True)
class Cost:
    hits: int
    seconds: float
    cpu_seconds: float
    replicated_bytes: float
    p99_seconds: float

    @property
    def cpu_ns_per_hit(self) -> float:
        return self.cpu_seconds / self.hits * 1e9

    @property
    def hits_per_second(self) -> float:
        return self.hits / self.seconds


@dataclass(frozen=True)
class Load:
    """How to send a command.

    `<client>` in the command becomes one of `clients` numbers from `first_client` on, each once per
    pass. `<now>` becomes a time in seconds, which starts at `start_ms` and gains `step_ms` a hit.
    `<space>` is a space inside an argument. Only clients in the server's slots are used.
    """

    clients: int = 10_000
    first_client: int = 0
    connections: int = 32
    pipeline: int = 32
    database: int = 0
    start_ms: int = START_MS
    step_ms: float = 0

    def send(
        self, server: Server, command: str, hits: int, expect: Expect, warm_up: int = 0
    ) -> Cost:
        """Measures `hits`, which follow `warm_up` others without a pause."""
        options = asdict(self) | asdict(expect)
        options |= {"port": server.port, "command": command, "hits": hits, "warm_up": warm_up}
        options |= {"first_slot": server.slots[0], "last_slot": server.slots[-1]}
        words: list[object] = [_PROGRAM]
        for name, value in options.items():
            if value is not None:
                words += [f"--{name.replace('_', '-')}", value]
        return Cost(**json.loads(output_of_load(words)))
