"""The section that measures `rl serve`, against an empty axum handler."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from .processes import (
    HOST,
    MEASURED_CORE,
    SPARE_CORE,
    Server,
    cpu_seconds,
    free_port,
    output_of_load,
    redis_server,
    serving,
)
from .run import ROOT, BenchError, Run
from .tables import middle, table, with_spread

EMPTY = "empty axum handler"
ON_REDIS = "rl serve on Redis"
IN_MEMORY = "rl serve on memory://"

_FEW_CALLERS = 10_000
_SAMPLE_SECONDS = 2
# No limit is within reach, so any status but 200 means that Redis failed.
_RULES = """
on_error = "deny"
deadline = "5s"

[[limit]]
policy = "1000/second; 1000000/day quota"

[[limit]]
path = "/api/*"
policy = "10000/minute slide"
"""


@dataclass(frozen=True)
class _Contender:
    name: str
    url: str
    pid: int

    def resident_mib(self) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) / 1024


@dataclass(frozen=True)
class _Sample:
    checks: int
    seconds: float
    p99_ms: float


@contextmanager
def _empty_handler() -> Iterator[_Contender]:
    port = free_port()
    command = [ROOT / "target/release/examples/bench_server", "bare", port, "-"]
    with serving(MEASURED_CORE, port, command) as pid:
        yield _Contender(EMPTY, f"http://{HOST}:{port}/", pid)


@contextmanager
def _gateway(name: str, store: str) -> Iterator[_Contender]:
    port = free_port()
    with tempfile.NamedTemporaryFile("w") as file:
        print(f'listen = {port}\nurl = "{store}"{_RULES}', file=file, flush=True)
        with serving(MEASURED_CORE, port, [ROOT / "rl", "serve", file.name]) as pid:
            yield _Contender(name, f"http://{HOST}:{port}/check", pid)


def _wrk(redis: Server, contender: _Contender, seconds: int, callers: range) -> _Sample:
    redis.client.config_resetstat()
    script = Path(__file__).with_name("checks.lua")
    options = ["-t1", "-c64", f"-d{seconds}s", "--timeout", "30s", "-s", script]
    report = output_of_load(["wrk", *options, contender.url, callers.start, len(callers)])
    checks, failed, duration_us, p99_us = map(int, report.split()[-4:])
    if failed:
        raise BenchError(f"checks of {contender.name} failed:\n{report}")
    commands = redis.client.info("stats")["total_commands_processed"]
    if contender.name == ON_REDIS and commands < checks:
        raise BenchError(f"{contender.name} answered without asking Redis")
    return _Sample(checks, duration_us / 1e6, p99_us / 1e3)


def _meet_callers(redis: Server, contender: _Contender, count: int) -> None:
    met = 0
    while met < count:
        met += _wrk(redis, contender, 1, range(met, count)).checks


def gateway(run: Run) -> str:
    many = round(1_000_000 * run.scale)
    seconds = max(1, round(_SAMPLE_SECONDS * run.scale))
    with ExitStack() as stack:
        redis = stack.enter_context(redis_server(run, core=SPARE_CORE))
        contenders = [
            stack.enter_context(_empty_handler()),
            stack.enter_context(_gateway(ON_REDIS, f"redis://{HOST}:{redis.port}")),
            stack.enter_context(_gateway(IN_MEMORY, "memory://")),
        ]
        for contender in contenders:
            _meet_callers(redis, contender, _FEW_CALLERS)
        for turn in run.turns(contenders):
            for contender in turn:
                cpu = cpu_seconds(contender.pid)
                sample = _wrk(redis, contender, seconds, range(_FEW_CALLERS))
                cpu = cpu_seconds(contender.pid) - cpu
                run.samples["gateway", contender.name].append(sample.checks / sample.seconds)
                run.samples["gateway p99", contender.name].append(sample.p99_ms)
                run.samples["gateway cpu", contender.name].append(cpu / sample.checks * 1e6)
        for contender in contenders:
            run.samples["gateway few MiB", contender.name].append(contender.resident_mib())
            _meet_callers(redis, contender, many)
            run.samples["gateway many MiB", contender.name].append(contender.resident_mib())
    rows = (
        [
            name,
            with_spread(run.samples["gateway", name]),
            middle(run.ratios(("gateway", name), ("gateway", EMPTY)), ".2f"),
            middle(run.samples["gateway p99", name], ".2f"),
            with_spread(run.samples["gateway cpu", name], ".1f"),
            middle(run.samples["gateway few MiB", name], ".1f"),
            middle(run.samples["gateway many MiB", name], ".1f"),
        ]
        for name in (EMPTY, ON_REDIS, IN_MEMORY)
    )
    header = ["server", "checks per second", "share of empty", "p99, ms", "CPU per check, µs"]
    return table([*header, f"MiB, {_FEW_CALLERS:,} callers", f"MiB, {many:,}"], rows)
