"""The section that measures `rl serve`, against an empty handler."""

import base64
import hmac
import json
import re
import tempfile
import time
import urllib.request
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
    resident_mib,
    serving,
)
from .run import ROOT, BenchError, Run
from .tables import middle, table, with_spread

EMPTY = "empty handler"
ON_REDIS = "rl serve on Redis"
IN_MEMORY = "rl serve on memory://"
MANY_LIMITS = "on Redis, 1,000 limits"
TOKEN_UNREAD = "on Redis, a token that no limit reads"
TOKEN_CACHED = "on Redis, by a cached token's claim"

FEW_CALLERS = 10_000
_SAMPLE_SECONDS = 2
_SECRET = b"known to the benchmark alone"
# No limit is within reach, so any status but 200 means that Redis failed.
_RULES = """
on_error = "deny"
deadline = "5s"
jwt = {{ keys = "jwks.json", issuer = "bench", audience = "api" }}

[[limit]]
by = "{by}"
policy = "1000/second"

[[limit]]
by = "{by}"
policy = "1000000/day quota"

[[limit]]
path = "/api/*"
by = "{by}"
policy = "10000/minute slide"
"""
# Limits that the checks come close to matching.
_NEAR_MISSES = [
    'path = "/api/orders{}"',
    'path = "/api/{{id}}/items{}"',
    'path = "/api/o{}*"',
    'host = "app{}.example"',
]


@dataclass(frozen=True)
class _Contender:
    name: str
    port: int
    pid: int
    tokens: Path | None = None


@dataclass(frozen=True)
class _Sample:
    checks: int
    seconds: float
    p99_ms: float


def _base64(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def _write_tokens(folder: Path) -> Path:
    """Each has about 700 bytes, as one signed with RSA has. Once cached, its algorithm is moot."""
    keys = {"keys": [{"kty": "oct", "k": _base64(_SECRET)}]}
    (folder / "jwks.json").write_text(json.dumps(keys))
    claims = {"iss": "bench", "aud": "api", "exp": int(time.time()) + 86400, "more": "x" * 380}
    with (folder / "tokens").open("w") as file:
        for caller in range(FEW_CALLERS):
            parts = [{"alg": "HS256"}, {"sub": f"user-{caller}", **claims}]
            message = ".".join(_base64(json.dumps(part).encode()) for part in parts)
            print(
                f"{message}.{_base64(hmac.digest(_SECRET, message.encode(), 'sha256'))}", file=file
            )
    return folder / "tokens"


@contextmanager
def _empty_handler() -> Iterator[_Contender]:
    port = free_port()
    command = [ROOT / "target/release/examples/empty_handler", port]
    with serving(MEASURED_CORE, port, command) as pid:
        yield _Contender(EMPTY, port, pid)


@contextmanager
def _gateway(name: str, store: str, tokens: Path) -> Iterator[_Contender]:
    port = free_port()
    rules = _RULES.format(by="jwt:sub" if name == TOKEN_CACHED else "ip")
    for n in range(997 if name == MANY_LIMITS else 0):
        condition = _NEAR_MISSES[n % len(_NEAR_MISSES)].format(n)
        rules += f'[[limit]]\n{condition}\npolicy = "10/minute"\n'
    file = tokens.with_name(f"{port}.toml")
    file.write_text(f'listen = {port}\nurl = "{store}"\nprefix = "{port}:"{rules}')
    with serving(MEASURED_CORE, port, [ROOT / "rl", "serve", file]) as pid:
        yield _Contender(name, port, pid, tokens if name in (TOKEN_UNREAD, TOKEN_CACHED) else None)


def _require_cached_tokens(contender: _Contender) -> None:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{HOST}:{contender.port}/metrics") as response:
        counts = dict(re.findall(r'tokens_total\{result="(\w+)"\} (\d+)', response.read().decode()))
    if counts["rejected"] != "0" or int(counts["verified"]) > 1.1 * FEW_CALLERS:
        raise BenchError(f"the tokens were not cached: {counts}")


def _wrk(redis: Server, contender: _Contender, seconds: int, callers: range) -> _Sample:
    redis.client.config_resetstat()
    script = Path(__file__).with_name("checks.lua")
    options = ["-t1", "-c64", f"-d{seconds}s", "--timeout", "30s", "-s", script]
    arguments = [callers.start, len(callers), *filter(None, [contender.tokens])]
    report = output_of_load(["wrk", *options, f"http://{HOST}:{contender.port}/check", *arguments])
    checks, failed, duration_us, p99_us = map(int, report.split()[-4:])
    if failed:
        raise BenchError(f"checks of {contender.name} failed:\n{report}")
    commands = redis.client.info("stats")["total_commands_processed"]
    if contender.name not in (EMPTY, IN_MEMORY) and commands < checks:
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
        tokens = _write_tokens(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        contenders = [stack.enter_context(_empty_handler())]
        for name in (ON_REDIS, IN_MEMORY, MANY_LIMITS, TOKEN_UNREAD, TOKEN_CACHED):
            store = "memory://" if name == IN_MEMORY else f"redis://{HOST}:{redis.port}"
            contenders.append(stack.enter_context(_gateway(name, store, tokens)))
        for contender in contenders:
            _meet_callers(redis, contender, FEW_CALLERS)
        for turn in run.turns(contenders):
            for contender in turn:
                cpu = cpu_seconds(contender.pid)
                sample = _wrk(redis, contender, seconds, range(FEW_CALLERS))
                cpu = cpu_seconds(contender.pid) - cpu
                run.samples["gateway", contender.name].append(sample.checks / sample.seconds)
                run.samples["gateway p99", contender.name].append(sample.p99_ms)
                run.samples["gateway cpu", contender.name].append(cpu / sample.checks * 1e6)
        _require_cached_tokens(contenders[-1])
        for contender in contenders:
            run.samples["gateway few MiB", contender.name].append(resident_mib(contender.pid))
        for contender in contenders[:3]:
            _meet_callers(redis, contender, many)
            run.samples["gateway many MiB", contender.name].append(resident_mib(contender.pid))
    return against_empty(run, "gateway", "check", [it.name for it in contenders], many)


def against_empty(run: Run, measure: str, unit: str, names: list[str], many: int) -> str:
    """The table of servers that answer a `unit`, of which the first is the empty handler."""
    rows = (
        [
            name,
            with_spread(run.samples[measure, name]),
            middle(run.ratios((measure, name), (measure, names[0])), ".2f"),
            middle(run.samples[f"{measure} p99", name], ".2f"),
            with_spread(run.samples[f"{measure} cpu", name], ".1f"),
            middle(run.samples[f"{measure} few MiB", name], ".1f"),
            "".join(f"{mib:.1f}" for mib in run.samples[f"{measure} many MiB", name]),
        ]
        for name in names
    )
    header = ["server", f"{unit}s per second", "share of empty", "p99, ms", f"CPU per {unit}, µs"]
    return table([*header, f"MiB, {FEW_CALLERS:,} callers", f"MiB, {many:,}"], rows)
