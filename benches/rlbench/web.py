"""The sections that measure a web route, bare and behind a limiter."""

import os
import re
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from http.client import HTTPConnection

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

BARE = "bare"
MIDDLEWARE = "RateLimitMiddleware"
THREE_RULES = "RateLimitMiddleware, three rules"
FLASK_ADAPTER = "RateLimiter"
FLASK_LIMITER = "Flask-Limiter"
REDIS_SDK = "fastapi-redis-sdk"
LAYER = "RateLimitLayer"
SCRIPT = "sliding-counter script"
NODE_CLIENT = "redis-rl"
NODE_PEERS = ("express-rate-limit", "rate-limiter-flexible")

_SAMPLE_SECONDS = 2
# Node compiles code once it has run often. Its first requests cost three times as much.
_NODE_WARM_REQUESTS = 30_000


def environment(url: str) -> dict[str, str]:
    """The SDK takes its settings from REDIS_*, so none of the user's may reach it."""
    inherited = {name: it for name, it in os.environ.items() if not name.startswith("REDIS_")}
    return {**inherited, "REDIS_URL": url, "LIMIT": "1000000000"}


def _check_headers(name: str, port: int) -> None:
    with closing(HTTPConnection(HOST, port, timeout=10)) as connection:
        connection.request("GET", "/")
        response = connection.getresponse()
    if response.status != 200 or ("x-ratelimit-remaining" in response.headers) == (name == BARE):
        raise BenchError(f"{name} answered {response.status}\n{response.headers}")


def _wrk(redis: Server, name: str, port: int, seconds: int, connections: int = 64) -> float:
    """Requests per second. Every request must succeed, and have asked Redis if it is limited."""
    redis.client.config_resetstat()
    # A limiter that blocks the event loop can keep a connection waiting for seconds.
    options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s"]
    report = output_of_load(["wrk", *options, f"http://{HOST}:{port}/"])
    found = re.search(r"(\d+) requests in.*Requests/sec: *([\d.]+)", report, re.DOTALL)
    if not found or "Non-2xx" in report or "Socket errors" in report:
        raise BenchError(f"requests to {name} failed:\n{report}")
    if name != BARE and redis.client.info("stats")["total_commands_processed"] < int(found[1]):
        raise BenchError(f"{name} let requests through without asking Redis")
    return float(found[2])


def _compare(
    run: Run,
    measure: str,
    variants: Mapping[str, str],
    command: Callable[[str, int, str], Sequence[object]],
    connections: int = 64,
    warm_requests: int = 1,
) -> str:
    with ExitStack() as stack:
        redis = stack.enter_context(redis_server(run, core=SPARE_CORE))
        url = f"redis://{HOST}:{redis.port}"
        env = environment(url)
        servers = []
        for name, variant in variants.items():
            port = free_port()
            pid = stack.enter_context(
                serving(MEASURED_CORE, port, command(variant, port, url), env)
            )
            _check_headers(name, port)
            served = 0.0
            while served < warm_requests:
                served += _wrk(redis, name, port, 1, connections)
            servers.append((name, port, pid))
        for turn in run.turns(servers):
            for name, port, pid in turn:
                cpu, start = cpu_seconds(pid), time.monotonic()
                seconds = max(1, round(_SAMPLE_SECONDS * run.scale))
                rate = _wrk(redis, name, port, seconds, connections)
                busy = (cpu_seconds(pid) - cpu) / (time.monotonic() - start)
                run.samples[measure, name].append(rate)
                run.samples[f"{measure} busy", name].append(busy)
                run.samples[f"{measure} cpu", name].append(busy / rate * 1e6)
    rows = (
        [
            name,
            with_spread(run.samples[measure, name]),
            middle(run.ratios((measure, name), (measure, BARE)), ".2f"),
            with_spread(run.samples[f"{measure} cpu", name], ",.1f"),
            middle(run.samples[f"{measure} busy", name], ".0%"),
        ]
        for name in variants
    )
    header = ["route", "requests per second", "share of bare", "CPU per request, µs", "server busy"]
    return table(header, rows)


def uvicorn(factory: str, port: int, _url: str) -> list[object]:
    return [
        *(sys.executable, "-m", "uvicorn", "--factory", f"rlbench.apps:{factory}"),
        *("--app-dir", ROOT / "benches", "--host", HOST, "--port", port, "--workers", 1),
        *("--loop", "uvloop", "--http", "httptools", "--no-access-log"),
    ]


def fastapi(run: Run) -> str:
    variants = {
        BARE: "bare",
        MIDDLEWARE: "rl",
        THREE_RULES: "rl_three_rules",
        REDIS_SDK: "redis_sdk",
        "slowapi": "slowapi",
    }
    return _compare(run, "fastapi", variants, uvicorn)


def gunicorn(factory: str, port: int, _url: str) -> list[object]:
    return [
        *(sys.executable, "-m", "gunicorn", f"rlbench.apps:{factory}()"),
        *("--pythonpath", ROOT / "benches", "--bind", f"{HOST}:{port}", "--threads", 4),
    ]


def flask(run: Run) -> str:
    variants = {BARE: "bare_flask", FLASK_ADAPTER: "rl_flask", FLASK_LIMITER: "flask_limiter"}
    return _compare(run, "flask", variants, gunicorn)


def axum(run: Run) -> str:
    def example(mode: str, port: int, url: str) -> list[object]:
        program = ROOT / "target/release/examples/bench_server"
        return [program, mode, port, url, ROOT / "tests/lua/slide.lua"]

    variants = {BARE: "bare", LAYER: "layer", SCRIPT: "script"}
    many = _compare(run, "axum", variants, example)
    one = _compare(run, "axum alone", variants, example, connections=1)
    return f"{many}\n\nWith one connection, so that each hit is alone:\n\n{one}"


def node(variant: str, port: int, url: str) -> list[object]:
    return ["node", ROOT / "benches/node/server.mjs", *variant.split(), port, url]


def express(run: Run) -> str:
    warm_requests = round(_NODE_WARM_REQUESTS * run.scale)

    def with_rules(count: int) -> str:
        variants = {name: f"{name} {count}" for name in (BARE, NODE_CLIENT, *NODE_PEERS)}
        return _compare(run, f"express {count}", variants, node, warm_requests=warm_requests)

    return f"{with_rules(1)}\n\nWith three rules:\n\n{with_rules(3)}"
