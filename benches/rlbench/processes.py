"""Servers on loopback, each pinned to a core and stopped by its process id."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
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


def _pinned(core: int, command: Sequence[object]) -> list[str]:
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


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@contextmanager
def serving(
    core: int, port: int, command: Sequence[object], env: Mapping[str, str] | None = None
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


@contextmanager
def redis_server(run: Run, *options: object, core: int = MEASURED_CORE) -> Iterator[Server]:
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
