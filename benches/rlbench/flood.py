"""What one caller who is far over the limit costs Redis, behind each middleware."""

import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from operator import sub

from . import web
from .processes import (
    HOST,
    MEASURED_CORE,
    PATIENCE_SECONDS,
    SPARE_CORE,
    Server,
    free_port,
    output_of_load,
    redis_server,
    serving,
)
from .run import BenchError, Run
from .tables import middle, table

_LIMIT = 100
_SAMPLE_SECONDS = 3

_Command = Callable[[str, int, str], Sequence[object]]
_OURS: dict[str, tuple[_Command, str]] = {
    "redis-rl, FastAPI": (web.uvicorn, "rl"),
    "redis-rl, Flask": (web.gunicorn, "rl_flask"),
    "redis-rl, Express": (web.node, f"{web.NODE_CLIENT} 1"),
}
_PEERS: dict[str, tuple[_Command, str]] = {
    web.REDIS_SDK: (web.uvicorn, "redis_sdk"),
    "slowapi": (web.uvicorn, "slowapi"),
    web.FLASK_LIMITER: (web.gunicorn, "flask_limiter"),
    **{name: (web.node, f"{name} 1") for name in web.NODE_PEERS},
}


def _spent(redis: Server) -> tuple[float, int]:
    """Its CPU time in seconds, and its commands."""
    info = redis.client.info()
    return info["used_cpu_sys"] + info["used_cpu_user"], info["total_commands_processed"]


def _since(redis: Server, before: tuple[float, int]) -> list[float]:
    return [*map(sub, _spent(redis), before)]


def _is_served(port: int) -> bool:
    with closing(HTTPConnection(HOST, port, timeout=PATIENCE_SECONDS)) as connection:
        connection.request("GET", "/")
        return connection.getresponse().status == 200


def _refusals(name: str, port: int, seconds: int) -> int:
    options = ["-t1", "-c64", f"-d{seconds}s", "--timeout", "30s"]
    report = output_of_load(["wrk", *options, f"http://{HOST}:{port}/"])
    found = re.search(r"Non-2xx or 3xx responses: (\d+)", report)
    if not found or "Socket errors" in report:
        raise BenchError(f"{name} refused nothing, or failed:\n{report}")
    return int(found[1])


def flood(run: Run) -> str:
    seconds = max(1, round(_SAMPLE_SECONDS * run.scale))
    with ExitStack() as stack:
        # What this one spends meanwhile is upkeep, which no request has caused.
        idle = stack.enter_context(redis_server(run, core=SPARE_CORE))
        servers = []
        for name, (command, variant) in {**_OURS, **_PEERS}.items():
            # A Redis for each, so that a limiter's later reports count against it alone.
            redis = stack.enter_context(redis_server(run, core=SPARE_CORE))
            port, url = free_port(), f"redis://{HOST}:{redis.port}"
            env = {**web.environment(url), "LIMIT": str(_LIMIT)}
            stack.enter_context(serving(MEASURED_CORE, port, command(variant, port, url), env))
            # A fixed window may end meanwhile.
            if not _LIMIT <= sum(_is_served(port) for _ in range(2 * _LIMIT + 1)) <= 2 * _LIMIT:
                raise BenchError(f"{name} did not keep to its limit")
            servers.append((name, port, redis))
        for turn in run.turns(servers):
            for name, port, redis in turn:
                # The limit is used up again, if its minute is over, and the flood is under way.
                _refusals(name, port, 1)
                before, idle_before = _spent(redis), _spent(idle)
                refused = _refusals(name, port, seconds)
                cpu, commands = map(sub, _since(redis, before), _since(idle, idle_before))
                # Two servers' upkeep differs by more than a few commands cost.
                run.samples["flood", name].append(max(cpu, 0) / refused * 1e6)
                run.samples["flood commands", name].append(commands / refused)
                run.samples["flood rate", name].append(refused / seconds)
    rows = (
        [
            name,
            middle(run.samples["flood rate", name]),
            middle(run.samples["flood commands", name], ".3f"),
            middle(run.samples["flood", name], ".1f"),
        ]
        for name, _, _ in servers
    )
    header = ["middleware", "refusals per second", "commands for each", "Redis's CPU for each, µs"]
    return table(header, rows)


def share_of_best_peer(run: Run) -> list[float]:
    """Round by round, the dearest of ours against the cheapest of theirs."""
    ours, peers = ([run.samples["flood", name] for name in it] for it in (_OURS, _PEERS))
    rounds = zip(zip(*ours, strict=True), zip(*peers, strict=True), strict=True)
    return [max(own) / min(theirs) for own, theirs in rounds]
