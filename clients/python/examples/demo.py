"""Starts Redis with the module and the metered API, until Ctrl-C."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

HERE = Path(__file__).resolve().parent
SERVER = os.environ.get("RL_SERVER", "redis-server")
MODULE = Path(os.environ.get("RL_MODULE", HERE.parents[2] / "librl.so")).resolve()


def free_port(preferred: int = 0) -> int:
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", preferred))
        except OSError:
            probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def start(stack: ExitStack, command: list[str], port: int, **variables: str) -> subprocess.Popen:
    try:
        process = stack.enter_context(subprocess.Popen(command, env={**os.environ, **variables}))
    except FileNotFoundError:
        sys.exit(f"{command[0]} is not installed. Install it, or set RL_SERVER to its path.")
    stack.callback(process.terminate)
    while process.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return process
        time.sleep(0.05)
    sys.exit(f"{command[0]} did not start.")


def main() -> None:
    if not MODULE.exists():
        sys.exit(f"{MODULE} is missing. Run `make` at the top of the repository.")
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, lambda *_: sys.exit())
    with ExitStack() as stack:
        redis_port, port = free_port(), free_port(8000)
        redis = [SERVER, "--bind", "127.0.0.1", "--port", str(redis_port), "--save", ""]
        redis += ["--dir", stack.enter_context(tempfile.TemporaryDirectory())]
        start(stack, [*redis, "--loglevel", "warning", "--loadmodule", str(MODULE)], redis_port)
        uvicorn = [sys.executable, "-m", "uvicorn", "metered_api:app", "--app-dir", str(HERE)]
        url = f"redis://127.0.0.1:{redis_port}"
        web = start(stack, [*uvicorn, "--port", str(port)], port, REDIS_URL=url)
        key = "-H 'X-API-Key: free-key'"
        body = """-H 'Content-Type: application/json' -d '{"prompt": "limit your rate"}'"""
        chat = f"curl -s -w '%{{http_code}}\\n' {key} {body} 127.0.0.1:{port}/chat"
        print(
            "\nThe free plan allows 5 requests a minute. Run this in another terminal:\n\n"
            f"  for i in 1 2 3 4 5 6; do {chat}; done\n"
            f"  curl -s {key} 127.0.0.1:{port}/usage\n\n"
            f"Redis is at {url}. Ctrl-C stops both.\n",
            flush=True,
        )
        web.wait()


if __name__ == "__main__":
    main()
