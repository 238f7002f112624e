"""The sections that measure memory. It doesn't vary, so they have no rounds."""

import time
from statistics import mean

from .contenders import FIXED, INCR, LIVE_HITS, ZSET_SCRIPT, Contender, everyone
from .load import START_MS, Load
from .processes import Server, redis_server
from .run import BenchError, Run
from .tables import table

_WINDOWS = {"minute": 60, "hour": 3600, "day": 86400}


def _bytes_per_client(server: Server, contender: Contender, load: Load, hits: int) -> float:
    """What deleting the keys frees. Unlike MEMORY USAGE, it includes the server's hash tables."""
    load.send(server, contender.command(server), hits * load.clients, contender.allowed)
    # A growing hash table has two arrays, until the server finishes moving it in its idle time.
    time.sleep(0.4)
    full = _used_memory(server)
    server.client.flushall()
    return (full - _used_memory(server)) / load.clients


def _used_memory(server: Server) -> int:
    server.client.client_kill_filter(_type="normal", skipme=True)
    return int(server.client.info("memory")["used_memory"])


def per_client(run: Run) -> str:
    rows, load = [], Load()
    with redis_server(run) as server:
        # The server allocates statistics for each command at its first use.
        _bytes_per_client(server, INCR, load, 1)
        for contender in everyone(run):
            new = _bytes_per_client(server, contender, load, 1)
            contender.fill_previous_window(server, load)
            regular = _bytes_per_client(server, contender, load, LIVE_HITS)
            run.samples["bytes per client", contender.name].append(regular)
            rows.append([contender.name, f"{new:,.0f}", f"{regular:,.0f}"])
    return table(["command", "bytes after one hit", f"bytes at {LIVE_HITS} hits a window"], rows)


def _steady_bytes(server: Server, command: str, live: int, window: int) -> float:
    """The mean size of the key `log` over three windows, after one that fills it."""
    server.client.flushall()
    counts, sizes, stride = set(), [], live // 100
    for first in range(0, 4 * live, stride):
        pipeline = server.client.pipeline(transaction=False)
        for hit in range(first, first + stride):
            now_ms = START_MS + hit * window * 1000 // live
            pipeline.execute_command(*command.split(), f"{now_ms / 1000:.3f}")
        *_, count, size = pipeline.memory_usage("log", samples=0).execute()
        if first >= live:
            counts.add(count)
            sizes.append(size)
    if counts != {live}:
        raise BenchError(f"{command} counted {counts}, not {live}")
    return float(mean(sizes))


def logs(run: Run) -> str:
    """One log of evenly spaced hits, by MEMORY USAGE, averaged over three windows."""
    rows = []
    with redis_server(run) as server:
        script = server.client.script_load(ZSET_SCRIPT.script)
        for live, period in (100, "minute"), (10_000, "hour"), (10_000, "day"):
            name, window = f"{live:,} per {period}", _WINDOWS[period]
            ours = _steady_bytes(server, f"RL.FIXED log {window} NOW", live, window)
            theirs = _steady_bytes(server, f"EVALSHA {script} 1 log {window}", live, window)
            run.samples["share of sorted set", name].append(ours / theirs)
            run.samples["bytes per hit", name].append(ours / live)
            figures = f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.3f}", f"{ours / live:.2f}"
            rows.append([name, *figures])
    header = ["live hits", f"{FIXED.name}, bytes", "sorted set, bytes", "share", "bytes per hit"]
    return table(header, rows)
