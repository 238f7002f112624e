"""Runs the benchmark. `make bench` builds what it needs first."""

import argparse
import json
import os
import shutil
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path

from . import envoy, flood, gateway, hits, lists, machine, memory, plot, policies, replay, web
from .processes import LOAD_CORE, MEASURED_CORE
from .publish import PLOT, TABLES
from .run import OUT, ROOT, BenchError, Run
from .targets import targets

_SECTIONS: dict[str, tuple[str, Callable[[Run], str]]] = {
    "server": ("Allowed hits: pipelines of 32, 10,000 clients", hits.allowed),
    "denials": ("Denials", hits.denials),
    "million": ("A million clients: CPU per hit", hits.million_keys),
    "replica": ("With a replica", hits.with_replica),
    "aof": ("With the AOF", hits.with_aof),
    "threads": ("With I/O threads", hits.with_io_threads),
    "cluster": ("On a cluster: CPU per hit", hits.clusters),
    "unpipelined": ("Without pipelining", hits.unpipelined),
    "memory": ("Memory per client", memory.per_client),
    "logs": ("RL.FIXED against a sorted set", memory.logs),
    "lists": ("Long lists: CPU per hit", lists.long_lists),
    "policies": ("RL.HIT in hard cases: CPU per hit", policies.hard_cases),
    "slowest": ("The slowest single calls", lists.slowest_calls),
    "fastapi": ("A FastAPI route", web.fastapi),
    "flask": ("A Flask route", web.flask),
    "axum": ("An axum route", web.axum),
    "express": ("An Express route", web.express),
    "flood": ("A flood: one caller at 100/minute", flood.flood),
    "gateway": ("The gateway: three rules, 64 connections", gateway.gateway),
    "envoy": ("Envoy's service: two descriptors, 64 calls in flight", envoy.service),
    "replay": ("rl replay", replay.logs),
}


def _file(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text} is not a file")
    return Path(text).resolve()


def _parse() -> tuple[Run, list[str]]:
    parser = argparse.ArgumentParser(prog="rlbench", description=__doc__)
    parser.add_argument("--only", default="", help=f"some of: {', '.join(_SECTIONS)}")
    parser.add_argument("--quick", action="store_true", help="fewer and shorter samples")
    parser.add_argument("--rounds", type=int, help="7, or 2 if quick")
    parser.add_argument("--server", default="redis-server")
    parser.add_argument("--module", type=_file, default=str(ROOT / "librl.so"))
    parser.add_argument("--other-module", type=_file)
    parser.add_argument("--other-command", help="with {key} where the key goes")
    args = parser.parse_args()

    names = args.only.lower().replace(",", " ").split() or list(_SECTIONS)
    if unknown := [name for name in names if name not in _SECTIONS]:
        parser.error(f"no section {unknown[0]}: choose from {', '.join(_SECTIONS)}")
    if args.rounds is not None and args.rounds < 1:
        parser.error("the rounds must be 1 or more")
    if (args.other_module or args.other_command) and "{key}" not in (args.other_command or ""):
        parser.error("the other module needs a command with {key} in it")
    if MEASURED_CORE == LOAD_CORE:
        parser.error("the server and the load need a core each")
    server = shutil.which(os.path.expanduser(args.server))
    if server is None:
        parser.error(f"no server at {args.server}")
    run = Run(
        server=os.path.abspath(server),
        module=args.module,
        other_module=args.other_module,
        other_command=args.other_command,
        rounds=args.rounds or (2 if args.quick else 7),
        scale=0.2 if args.quick else 1,
    )
    return run, [name for name in _SECTIONS if name in names]


def main() -> None:
    run, names = _parse()
    # Unwinding is what stops the servers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir()
    # Every server of the run loads the same build, even if `make` replaces it meanwhile.
    run.module = Path(shutil.copy(run.module, OUT))

    tables = {"machine": machine.describe(run)}
    print(tables["machine"], flush=True)
    for name in names:
        title, measure = _SECTIONS[name]
        start = time.monotonic()
        tables[name] = measure(run)
        print(f"\n{title} ({name}, {time.monotonic() - start:.0f} s)\n\n{tables[name]}", flush=True)
    tables["targets"] = targets(run)
    TABLES.write_text(json.dumps(tables))
    plot.draw(run, PLOT)
    if PLOT.exists():
        print(f"\nThe plot is {PLOT.relative_to(ROOT)}.")
    if tables["targets"]:
        print(f"\nTargets\n\n{tables['targets']}")


try:
    main()
except BenchError as error:
    sys.exit(f"The benchmark stopped: {error}")
except KeyboardInterrupt:
    sys.exit(130)
