"""The section that measures Envoy's rate limit service, against an empty gRPC handler."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from .gateway import FEW_CALLERS, against_empty
from .processes import (
    HOST,
    MEASURED_CORE,
    SPARE_CORE,
    Server,
    cpu_seconds,
    free_port,
    output_of_load,
    redis_server,
    resident_mib,
    serving,
)
from .run import ROOT, BenchError, Run

EMPTY = "empty gRPC handler"
RATE_LIMITS = "two rate_limits"
POLICIES = "two policies, with a receipt"

_SAMPLE_CALLS = 200_000
# No limit is within reach, so any answer but OK means that Redis failed.
_LIMITS = {
    RATE_LIMITS: "rate_limit: {unit: minute, requests_per_unit: 10000}",
    POLICIES: "policy: 1000/second; daily=1000000/day quota",
}


@dataclass(frozen=True)
class _Contender:
    name: str
    port: int
    pid: int


@contextmanager
def _empty_handler() -> Iterator[_Contender]:
    port = free_port()
    with serving(MEASURED_CORE, port, [ROOT / "target/release/examples/empty_grpc", port]) as pid:
        yield _Contender(EMPTY, port, pid)


@contextmanager
def _service(name: str, redis: Server) -> Iterator[_Contender]:
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        nodes = (f"- key: {key}\n  {_LIMITS[name]}\n" for key in ("remote_address", "api_key"))
        Path(folder, "edge.yaml").write_text(f"domain: edge\ndescriptors:\n{''.join(nodes)}")
        rules = Path(folder, "rl.toml")
        rules.write_text(
            f'listen = 0\nurl = "redis://{HOST}:{redis.port}"\non_error = "deny"\ndeadline = "5s"\n'
            f'[envoy]\nlisten = {port}\nconfig = "edge.yaml"\n'
        )
        with serving(MEASURED_CORE, port, [ROOT / "rl", "serve", rules]) as pid:
            yield _Contender(name, port, pid)


def _call(redis: Server, contender: _Contender, calls: int, callers: int) -> tuple[float, float]:
    """Returns the calls per second, and the p99 in milliseconds."""
    before = redis.client.info("rl")["rl_allowed"]
    report = output_of_load([ROOT / "target/release/grpc_load", contender.port, calls, callers])
    if contender.name != EMPTY and redis.client.info("rl")["rl_allowed"] - before < calls:
        raise BenchError(f"{contender.name} answered without asking Redis")
    duration_us, p99_us = map(int, report.split())
    return calls / duration_us * 1e6, p99_us / 1e3


def service(run: Run) -> str:
    many, calls = round(1_000_000 * run.scale), round(_SAMPLE_CALLS * run.scale)
    with ExitStack() as stack:
        redis = stack.enter_context(redis_server(run, core=SPARE_CORE))
        contenders = [stack.enter_context(_empty_handler())]
        contenders += [stack.enter_context(_service(name, redis)) for name in _LIMITS]
        for contender in contenders:
            _call(redis, contender, FEW_CALLERS, FEW_CALLERS)
        for turn in run.turns(contenders):
            for contender in turn:
                cpu = cpu_seconds(contender.pid)
                rate, p99_ms = _call(redis, contender, calls, FEW_CALLERS)
                cpu = cpu_seconds(contender.pid) - cpu
                run.samples["envoy", contender.name].append(rate)
                run.samples["envoy p99", contender.name].append(p99_ms)
                run.samples["envoy cpu", contender.name].append(cpu / calls * 1e6)
        for contender in contenders:
            run.samples["envoy few MiB", contender.name].append(resident_mib(contender.pid))
            redis.client.flushall()
            _call(redis, contender, many, many)
            run.samples["envoy many MiB", contender.name].append(resident_mib(contender.pid))
    return against_empty(run, "envoy", "call", [it.name for it in contenders], many)
