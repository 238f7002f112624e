"""The sections that measure what a hit costs the server."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from statistics import median

from .contenders import (
    ALL_THREE,
    HIT_ONE,
    HIT_THREE,
    INCR,
    LIVE_HITS,
    WINDOW,
    Contender,
    essential,
    everyone,
)
from .load import Cost, Expect, Load
from .processes import (
    Server,
    cluster,
    redis_server,
    server_with_aof,
    server_with_io_threads,
    server_with_replica,
)
from .run import Run
from .tables import middle, table, with_spread

_SAMPLE_SECONDS = 0.3


def _record(run: Run, measure: str, contender: Contender, cost: Cost) -> None:
    for suffix, value in {
        "": cost.cpu_ns_per_hit,
        " rate": cost.hits_per_second,
        " busy": cost.cpu_seconds / cost.seconds,
        " p99": cost.p99_seconds * 1e6,
        " bytes": cost.replicated_bytes / cost.hits,
    }.items():
        run.samples[measure + suffix, contender.name].append(value)


def _allow(run: Run, measure: str, server: Server, contender: Contender, load: Load) -> None:
    """Takes one sample of allowed hits in the steady state.

    A log must drop an old hit for each new one, and hold as many as its rivals do, whatever its
    speed. So its window is the time in which it serves `LIVE_HITS` to every client.
    """
    hits_per_window = LIVE_HITS * load.clients
    load = replace(load, step_ms=WINDOW * 1000 / hits_per_window)

    def start_afresh() -> None:
        server.client.flushall()
        contender.fill_previous_window(server, replace(load, pipeline=Load.pipeline))

    rates = run.samples[f"{measure} rate", contender.name]
    if not rates:
        start_afresh()
        command = contender.command(server)
        probe = load.send(server, command, 3 * load.clients, contender.allowed, load.clients)
        rates = [probe.hits_per_second]
    rate = median(rates)

    start_afresh()
    command = contender.command(server, log_window=hits_per_window / rate)
    warm_up = hits_per_window * 3 // 2 if contender.keeps_log else 2 * load.clients
    hits = int(rate * _SAMPLE_SECONDS * run.scale)
    _record(run, measure, contender, load.send(server, command, hits, contender.allowed, warm_up))


def _allow_in_rounds(
    run: Run,
    measure: str,
    contenders: Sequence[Contender],
    load: Load,
    start: Callable[[Run], AbstractContextManager[Server]] = redis_server,
) -> None:
    for turn in run.turns(contenders):
        # A server for each round bounds the AOF, and evens out the luck of a memory layout.
        with start(run) as server:
            for contender in turn:
                _allow(run, measure, server, contender, load)


def _table(
    run: Run, contenders: Sequence[Contender], columns: dict[str, Callable[[str], str]]
) -> str:
    rows = ([one.name, *(cell(one.name) for cell in columns.values())] for one in contenders)
    return table(["command", *columns], rows)


def _spread(run: Run, measure: str) -> Callable[[str], str]:
    return lambda name: with_spread(run.samples[measure, name])


def _busy(run: Run, measure: str) -> Callable[[str], str]:
    return lambda name: middle(run.samples[f"{measure} busy", name], ".0%")


def _cpu_columns(run: Run, measure: str) -> dict[str, Callable[[str], str]]:
    return {
        "CPU per hit, ns": _spread(run, measure),
        "in INCRs": lambda name: middle(run.ratios((measure, name), (measure, INCR.name)), ".2f"),
        "hits per second": _spread(run, f"{measure} rate"),
        "server busy": _busy(run, measure),
    }


def allowed(run: Run) -> str:
    contenders = everyone(run)
    _allow_in_rounds(run, "server", contenders, Load())
    if median(run.samples["server busy", INCR.name]) < 0.9:
        print("\nThe server was often kept waiting. Is something else running?", file=sys.stderr)
    return _table(run, contenders, _cpu_columns(run, "server"))


def with_replica(run: Run) -> str:
    contenders = essential(run)
    _allow_in_rounds(run, "replica", contenders, Load(), server_with_replica)
    replicated = {"bytes replicated per hit": _spread(run, "replica bytes")}
    return _table(run, contenders, _cpu_columns(run, "replica") | replicated)


def with_aof(run: Run) -> str:
    """The AOF is synced every second, as by default, and is not rewritten."""
    contenders = essential(run)
    _allow_in_rounds(run, "aof", contenders, Load(), server_with_aof)
    return _table(run, contenders, _cpu_columns(run, "aof"))


def with_io_threads(run: Run) -> str:
    """The CPU is that of all the server's threads, which on two cores compete with the load."""
    contenders = [INCR, ALL_THREE, HIT_ONE, HIT_THREE]
    _allow_in_rounds(run, "threads", contenders, Load(), server_with_io_threads)
    return _table(run, contenders, _cpu_columns(run, "threads"))


def clusters(run: Run) -> str:
    """Each node holds 10,000 clients and takes the load in turn."""
    contenders = [INCR, HIT_ONE, HIT_THREE]
    with cluster(run, 1) as [only], cluster(run, 3) as nodes:
        for number, turn in enumerate(run.turns(contenders)):
            for contender in turn:
                _allow(run, "one node", only, contender, Load())
                _allow(run, "three nodes", nodes[number % len(nodes)], contender, Load())
    columns = {
        "one node, ns": _spread(run, "one node"),
        "three nodes, ns": _spread(run, "three nodes"),
        "three / one": lambda name: middle(
            run.ratios(("three nodes", name), ("one node", name)), ".2f"
        ),
    }
    return _table(run, contenders, columns)


def unpipelined(run: Run) -> str:
    contenders = essential(run)
    # Fewer clients, because filling the logs one hit at a time is slow.
    _allow_in_rounds(run, "unpipelined", contenders, Load(clients=2000, pipeline=1))
    latency = {"p99, µs": _spread(run, "unpipelined p99")}
    return _table(run, contenders, _cpu_columns(run, "unpipelined") | latency)


def denials(run: Run) -> str:
    """Each client has used up its limit. INCR is there as the unit."""
    contenders = [INCR, *(one for one in everyone(run) if one.verdict is not None)]
    load, limit = Load(), 10
    hits = int(100_000 * run.scale)
    for turn in run.turns(contenders):
        with redis_server(run) as server:
            for contender in turn:
                server.client.flushall()
                contender.fill_previous_window(server, load)
                command = contender.command(server, limit)
                load.send(server, command, limit * load.clients, Expect())
                expect = INCR.allowed if contender is INCR else contender.denied
                _record(run, "denials", contender, load.send(server, command, hits, expect))
    return _table(run, contenders, _cpu_columns(run, "denials"))


def million_keys(run: Run) -> str:
    """The keys don't fit in the processor's caches, and the denials are RL.TOP's worst case."""
    contenders = essential(run)
    share = -(-int(1_000_000 * run.scale) // run.rounds)
    hits = int(80_000 * run.scale)
    # A database each: all have the same keys, and are filled only once.
    loads = {one: Load(share * run.rounds, database=n) for n, one in enumerate(contenders)}
    with redis_server(run) as server:
        for contender, load in loads.items():
            contender.fill_previous_window(server, load)
        for number, turn in enumerate(run.turns(contenders)):
            for one in turn:
                newcomers = replace(loads[one], clients=share, first_client=number * share)
                cost = newcomers.send(server, one.command(server), share, one.allowed)
                _record(run, "million first", one, cost)
        for turn in run.turns(contenders):
            for one in turn:
                cost = loads[one].send(server, one.command(server), hits, one.allowed)
                _record(run, "million allowed", one, cost)
                if one.verdict is not None:
                    cost = loads[one].send(server, one.command(server, limit=1), hits, one.denied)
                    _record(run, "million denied", one, cost)
    columns = {
        "first hit, ns": _spread(run, "million first"),
        "later hit, ns": _spread(run, "million allowed"),
        "denial, ns": _spread(run, "million denied"),
        "denial / later hit": lambda name: middle(
            run.ratios(("million denied", name), ("million allowed", name)), ".2f"
        ),
        "server busy": _busy(run, "million allowed"),
    }
    return _table(run, contenders, columns)
