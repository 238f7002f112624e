"""The section that measures `rl replay`, on made-up logs that are piped into it."""

import json
import os
import random
import re
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from .run import ROOT, BenchError, Run
from .tables import table

_CALLERS = 10_000
_LINES_PER_SECOND = 100
_START = 1_772_323_200
_AGENT = "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0"

# The text of a line before and after its time, for an address.
_Format = Callable[[str], tuple[str, str]]


def _combined(address: str) -> tuple[str, str]:
    return f"{address} - - [", f'] "GET /api/items?page=2 HTTP/1.1" 200 512 "-" "{_AGENT}"\n'


def _caddy(address: str) -> tuple[str, str]:
    headers = {"User-Agent": [_AGENT], "Accept": ["*/*"], "Accept-Encoding": ["gzip, br"]}
    request = {"remote_ip": address, "remote_port": "41342", "client_ip": address}
    request |= {"proto": "HTTP/2.0", "method": "GET", "host": "a.example", "uri": "/api/items"}
    rest = {
        "logger": "http.log.access",
        "msg": "handled request",
        "request": {**request, "headers": headers},
        "user_id": "",
        "duration": 0.000929675,
        "size": 512,
        "status": 200,
        "resp_headers": {"Server": ["Caddy"], "Content-Type": ["application/json"]},
    }
    return '{"level":"info","ts":', f",{json.dumps(rest, separators=(',', ':'))[1:]}\n"


def _log(form: _Format, lines: int) -> Iterator[bytes]:
    """A second at a time. The nth busiest caller sends a share in proportion to 1/n."""
    callers = [form(f"10.0.{n // 256}.{n % 256}") for n in range(_CALLERS)]
    weights = [1 / rank for rank in range(1, _CALLERS + 1)]
    draws = random.Random(1).choices(callers, weights, k=1_000_000)
    for first in range(0, lines, _LINES_PER_SECOND):
        second, start = _START + first // _LINES_PER_SECOND, first % len(draws)
        stamp = time.strftime("%d/%b/%Y:%H:%M:%S +0000", time.gmtime(second))
        yield "".join(
            f"{head}{stamp if form is _combined else f'{second}.{n:02}'}{tail}"
            for n, (head, tail) in enumerate(draws[start : start + _LINES_PER_SECOND])
        ).encode()


def _measure(form: _Format, lines: int, options: list[str]) -> tuple[float, float, float]:
    """The seconds that passed, the CPU seconds and the most MiB."""
    command = [str(ROOT / "rl"), "replay", "--json", *options]
    pipe, size = subprocess.PIPE, 1 << 20
    with subprocess.Popen(command, size, stdin=pipe, stdout=pipe, pipesize=size) as process:
        assert process.stdin and process.stdout
        log = _log(form, lines)
        process.stdin.write(next(log))
        start = time.monotonic()
        process.stdin.writelines(log)
        # The figure that wait4 gives would include this process, from which that one was forked.
        status = Path(f"/proc/{process.pid}/status").read_text()
        process.stdin.close()
        report = json.load(process.stdout)
        seconds = time.monotonic() - start
        *_, usage = os.wait4(process.pid, 0)
    if report["requests"] != lines:
        raise BenchError(f"rl replay counted {report['requests']} of {lines} lines")
    kib = int(re.findall(r"VmHWM:\s*(\d+)", status)[0])
    return seconds, usage.ru_utime + usage.ru_stime, kib / 1024


def logs(run: Run) -> str:
    """10,000 callers and 100 requests a second. The log's writer shares the two cores."""
    rows = []
    for name, form in ("combined", _combined), ("Caddy", _caddy):
        for job, options in ("peaks", []), ("one policy", ["--policy", "10/second; 100/minute"]):
            for full_size in 1_000_000, 10_000_000:
                lines = int(full_size * run.scale**2) // _LINES_PER_SECOND * _LINES_PER_SECOND
                seconds, cpu, mib = _measure(form, lines, options)
                run.samples["replay", "lines a second"].append(lines / seconds)
                figures = f"{lines:,}", f"{seconds:.2f}", f"{cpu:.2f}", f"{lines / seconds:,.0f}"
                rows.append([f"{name}, {job}", *figures, f"{mib:.0f}"])
    return table(["log and job", "lines", "seconds", "CPU seconds", "lines a second", "MiB"], rows)
