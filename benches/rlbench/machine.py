"""What a run was made on."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

from .processes import redis_server
from .run import Run
from .tables import table


def _versions(*packages: str) -> str:
    return ", ".join(f"{package} {version(package)}" for package in packages)


def describe(run: Run) -> str:
    with redis_server(run) as server:
        info = server.client.info()
    name = "Valkey" if "valkey_version" in info else "Redis"
    processors = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", processors)
    processor = f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores"
    length = "" if run.scale == 1 else f", at {run.scale:.0%} of the full length and keys"
    rows = [
        ("processor", processor + (", virtual" if " hypervisor" in processors else "")),
        ("system", f"Linux {platform.release().partition('-')[0]}, {platform.machine()}"),
        ("server", f"{name} {info[f'{name.lower()}_version']}, {info['mem_allocator']}"),
        ("Python", f"{platform.python_version()}, {_versions('fastapi', 'uvicorn', 'redis')}"),
        ("peers", _versions("limits", "fastapi-redis-sdk", "slowapi", "Flask-Limiter")),
        ("rounds", f"{run.rounds}{length}"),
    ]
    return table(["part", "in this run"], rows)
