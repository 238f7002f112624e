"""Servers on loopback, each pinned to a core and stopped by its process id."""

import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import redis

from .run import BenchError, Run

HOST = "127.0.0.1"
PATIENCE_SECONDS = 120

_CORES = sorted(os.sched_getaffinity(0))
MEASURED_CORE = _CORES[0]
LOAD_CORE = _CORES[-1]
# For a replica, or Redis behind a web server. With two cores it is the load's.
SPARE_CORE = _CORES[min(1, len(_CORES) - 1)]

# One core, or a list of them as taskset takes it.
Cores = int | str

_SLOTS = range(16384)


def _pinned(core: Cores, command: Sequence[object]) -> list[str]:
    return ["taskset", "--cpu-list", str(core), *map(str, command)]


def output_of_load(command: Sequence[object]) -> str:
    done = subprocess.run(
        _pinned(LOAD_CORE, command), capture_output=True, text=True, timeout=PATIENCE_SECONDS
    )
    if done.returncode:
        raise BenchError(f"{' '.join(map(str, command))}\n{done.stderr}")
    return done.stdout


def cpu_seconds(pid: int) -> float:
    """Of a server and its workers."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    workers = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    own = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    return own + sum(cpu_seconds(int(worker)) for worker in workers)


def resident_mib(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) / 1024


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@contextmanager
def serving(
    core: Cores, port: int, command: Sequence[object], env: Mapping[str, str] | None = None
) -> Iterator[int]:
    """Runs `command` in a temporary directory. Yields its process id once it listens."""
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            _pinned(core, command), cwd=directory, env=env, stdout=log, stderr=log
        )
        try:
            deadline = time.monotonic() + PATIENCE_SECONDS
            while not _listens(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise BenchError(f"{command[0]} did not start")
                time.sleep(0.02)
            yield process.pid
        except Exception:
            log.seek(0)
            print(f"{command[0]}, exit code {process.poll()}:\n{log.read()}", file=sys.stderr)
            raise
        finally:
            process.kill()
            process.wait()


@dataclass(frozen=True)
class Server:
    port: int
    client: Any
    slots: range = _SLOTS


@contextmanager
def redis_server(run: Run, *options: object, core: Cores = MEASURED_CORE) -> Iterator[Server]:
    port = free_port()
    command = [run.server, "--bind", HOST, "--port", port, "--save", "", *options]
    for module in filter(None, (run.module, run.other_module)):
        command += ["--loadmodule", module]
    with (
        serving(core, port, command),
        redis.Redis(HOST, port, protocol=2, socket_timeout=PATIENCE_SECONDS) as client,
    ):
        yield Server(port, client)


@contextmanager
def server_with_aof(run: Run) -> Iterator[Server]:
    with redis_server(run, "--appendonly", "yes", "--auto-aof-rewrite-percentage", 0) as server:
        yield server


@contextmanager
def server_with_io_threads(run: Run) -> Iterator[Server]:
    with redis_server(run, "--io-threads", 2, core=f"{MEASURED_CORE},{SPARE_CORE}") as server:
        yield server


@contextmanager
def cluster(run: Run, size: int) -> Iterator[list[Server]]:
    """Primaries with equal shares of the slots. They share a core, so load one at a time."""
    with ExitStack() as stack:
        nodes: list[Server] = []
        for number in range(size):
            bus = free_port()
            node = stack.enter_context(
                redis_server(run, "--cluster-enabled", "yes", "--cluster-port", bus)
            )
            slots = _SLOTS[number * len(_SLOTS) // size : (number + 1) * len(_SLOTS) // size]
            node.client.execute_command("CLUSTER", "ADDSLOTSRANGE", slots[0], slots[-1])
            for other in nodes:
                other.client.execute_command("CLUSTER", "MEET", HOST, node.port, bus)
            nodes.append(replace(node, slots=slots))
        deadline = time.monotonic() + PATIENCE_SECONDS
        while any(node.client.cluster("info")["cluster_state"] != "ok" for node in nodes):
            if time.monotonic() > deadline:
                raise BenchError("the cluster did not form")
            time.sleep(0.05)
        yield nodes


@contextmanager
def server_with_replica(run: Run) -> Iterator[Server]:
    with (
        redis_server(run, "--repl-diskless-sync-delay", 0) as primary,
        redis_server(run, "--replicaof", HOST, primary.port, core=SPARE_CORE),
    ):
        primary.client.set("replicated", 1)
        if primary.client.wait(1, 30_000) != 1:
            raise BenchError("the replica did not attach")
        yield primary
        if primary.client.info("stats")["sync_full"] != 1 or primary.client.wait(1, 30_000) != 1:
            raise BenchError("the replica did not stay attached")
