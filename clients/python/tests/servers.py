"""Real servers on loopback, each stopped by its process id."""

import os
import random
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlencode

import redis

PROJECT = Path(__file__).resolve().parents[1]
SERVER = os.environ.get("RL_SERVER", "redis-server")
MODULE = Path(os.environ.get("RL_MODULE", PROJECT.parents[1] / "librl.so")).resolve()
HOST = "127.0.0.1"

# A deadline that a busy machine cannot miss, for the tests that are not about deadlines.
PATIENT = 20

_ports = iter(random.SystemRandom().sample(range(11_000, 21_000), 5000))


def free_port():
    """Below the ephemeral range, as is its cluster bus port, so no outgoing connection takes it."""
    for port in _ports:
        with suppress(OSError), socket.socket() as own, socket.socket() as bus:
            own.bind((HOST, port))
            bus.bind((HOST, port + 10_000))
            return port
    raise RuntimeError("no free port")


def eventually(condition, within=30):
    give_up = time.monotonic() + within
    while True:
        with suppress(redis.RedisError, OSError):
            if result := condition():
                return result
        assert time.monotonic() < give_up, "the condition never came true"
        time.sleep(0.02)


class Process:
    def __init__(self, directory):
        self.port = free_port()
        self.directory = Path(directory) / str(self.port)
        self.directory.mkdir()
        self.process = None

    @property
    def log(self):
        return (self.directory / "log").read_text(errors="replace")

    def launch(self, command, **variables):
        with open(self.directory / "log", "ab") as log:
            self.process = subprocess.Popen(
                [str(word) for word in command],
                cwd=self.directory,
                env={**os.environ, **variables},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def wait_until_listening(self):
        def listening():
            assert self.process.poll() is None, self.log
            socket.create_connection((HOST, self.port)).close()
            return True

        eventually(listening, within=60)

    def stop(self):
        """Kills the process and its workers, which are alone in their group."""
        if self.process is not None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self.process = None

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()


class Authority:
    """A private one. Its servers speak only TLS, and ask for a client's certificate."""

    def __init__(self, directory):
        def certify(name, *options):
            request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
            files = "-keyout", f"{name}.key", "-out", f"{name}.pem", "-subj", f"/CN={name}"
            command = [*request.split(), *files, *options]
            subprocess.run(command, cwd=directory, check=True, capture_output=True)

        certify("ca", "-addext", "keyUsage=keyCertSign")
        signed = "-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"
        certify("server", *signed, "-addext", f"subjectAltName=IP:{HOST}")
        certify("app", *signed)
        self._directory = directory
        files = {"ssl_ca_certs": "ca.pem", "ssl_certfile": "app.pem", "ssl_keyfile": "app.key"}
        files = {name: str(directory / file) for name, file in files.items()}
        self.settings, self.query = {"ssl": True, **files}, urlencode(files)

    def options(self, port):
        files = {"ca-cert": "ca.pem", "cert": "server.pem", "key": "server.key"}
        words = [
            "--port",
            0,
            "--tls-port",
            port,
            "--tls-replication",
            "yes",
            "--tls-cluster",
            "yes",
        ]
        for name, file in files.items():
            words += [f"--tls-{name}-file", self._directory / file]
        return words


class Redis(Process):
    def __init__(self, directory, *options, authority=None):
        super().__init__(directory)
        self.options = (*options, *authority.options(self.port)) if authority else options
        self.url = f"redis://{HOST}:{self.port}"
        if authority:
            self.url = f"rediss://{HOST}:{self.port}?{authority.query}"
        self.client = redis.Redis.from_url(self.url, socket_timeout=PATIENT, protocol=2)
        self.start()

    def start(self):
        assert MODULE.exists(), f"{MODULE} is missing: run make at the top of the repository"
        self.start_with("--loadmodule", MODULE)

    def start_with(self, *options):
        basics = ["--bind", HOST, "--port", self.port, "--save", "", "--tcp-backlog", 2048]
        self.launch([SERVER, *basics, *self.options, *options])
        self.wait_until_listening()

    def stop(self):
        self.client.connection_pool.disconnect()
        super().stop()

    def stored_keys(self):
        return sorted(key.decode() for key in self.client.keys("*"))

    def stored_rules(self):
        """Each key, with the text of each rule that has use in it."""
        return [
            f"{key} {row[0].decode()}"
            for key in self.stored_keys()
            for row in sorted(self.client.execute_command("RL.USAGE", key)[1])
        ]

    def calls(self, command):
        """How often the server has run a command."""
        stats = {name.lower(): row for name, row in self.client.info("commandstats").items()}
        return stats.get(f"cmdstat_{command}", {"calls": 0})["calls"]

    @contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    @contextmanager
    def stopped(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def unreachable(self):
        """Stopped, and then started again with what it held."""
        self.client.save()
        with self.stopped():
            time.sleep(0.05)  # For the news to reach the limiter's idle connection.
            yield

    @contextmanager
    def full(self):
        self.client.config_set("maxmemory", 1)
        try:
            yield
        finally:
            self.client.config_set("maxmemory", 0)

    @contextmanager
    def asking_for_a_password(self):
        with self._restarted_with("--loadmodule", MODULE, "--requirepass", "unknown-to-clients"):
            yield

    @contextmanager
    def without_the_module(self):
        with self._restarted_with():
            yield

    @contextmanager
    def read_only(self):
        with socket.socket() as absent_master:
            absent_master.bind((HOST, 0))
            self.client.execute_command("REPLICAOF", *absent_master.getsockname())
            try:
                yield
            finally:
                self.client.execute_command("REPLICAOF", "NO", "ONE")

    @contextmanager
    def _restarted_with(self, *options):
        with self.stopped():
            self.start_with(*options)
            try:
                yield
            finally:
                self.stop()


FAULTS = ["frozen", "stopped", "full", "asking_for_a_password", "without_the_module", "read_only"]


class Sentinel(Process):
    def __init__(self, directory, master, authority=None):
        super().__init__(directory)
        config = self.directory / "sentinel.conf"
        config.write_text(
            f"bind {HOST}\nport {self.port}\n"
            f"sentinel monitor main {HOST} {master.port} 1\n"
            "sentinel down-after-milliseconds main 60000\n"
            "sentinel failover-timeout main 3000\n"
        )
        self.launch(
            [SERVER, config, "--sentinel", *(authority.options(self.port) if authority else ())]
        )
        self.wait_until_listening()
        self.client = redis.Redis(
            HOST, self.port, protocol=2, **(authority.settings if authority else {})
        )


class Web(Process):
    """uvicorn, gunicorn, Daphne or Sanic, serving an application from `source`."""

    def __init__(self, directory, server, app, *options, source="tests/apps", **variables):
        super().__init__(directory)
        self.url = f"http://{HOST}:{self.port}"
        address = {
            "gunicorn": ["--bind", f"{HOST}:{self.port}"],
            "daphne": ["--bind", HOST, "--port", self.port],
        }.get(server, ["--host", HOST, "--port", self.port])
        self.launch(
            [sys.executable, "-m", server, app, *address, *options],
            PYTHONPATH=str(PROJECT / source),
            **variables,
        )

    def __enter__(self):
        try:
            self.wait_until_listening()
        except BaseException:
            self.stop()
            raise
        return self


class Relay:
    """Stands between a limiter and Redis, and can delay, hold back or lose replies."""

    def __init__(self, target, delay=0):
        self._delay = delay
        self.replies_flow = threading.Event()
        self.replies_flow.set()
        self.cut_at_next_reply = False
        self._target = (HOST, target.port)
        self._listener = socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        self.url = f"redis://{HOST}:{self.port}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                try:
                    far = socket.create_connection(self._target)
                except OSError:
                    near.close()
                    continue
                for route in ((near, far, lambda: True), (far, near, self._passes_reply)):
                    threading.Thread(target=self._copy, args=route, daemon=True).start()

    def _passes_reply(self):
        self.replies_flow.wait()
        time.sleep(self._delay)
        cut, self.cut_at_next_reply = self.cut_at_next_reply, False
        return not cut

    @staticmethod
    def _copy(source, sink, passes):
        with source:
            with suppress(OSError):
                while (data := source.recv(65536)) and passes():
                    sink.sendall(data)
            with suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.replies_flow.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
