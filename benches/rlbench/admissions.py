"""Draws what each algorithm admits from the same bursty traffic, for docs/algorithms.md."""

import os
import random
from bisect import bisect_right
from typing import Any

import redis
from matplotlib.figure import Figure

from .processes import HOST, MEASURED_CORE, free_port, serving
from .run import ROOT

LIMIT = 20
WINDOW_MS = 10_000
# Start, end (both in milliseconds) and number of requests.
BURSTS = [(500, 8_000, 3), (8_500, 11_500, 60), (18_000, 22_000, 30), (33_000, 50_000, 120)]


def traffic() -> list[int]:
    generator = random.Random(1)
    return sorted(generator.randrange(start, end) for start, end, n in BURSTS for _ in range(n))


def commands(time_ms: int) -> dict[str, tuple[object, ...]]:
    idx, now, window = time_ms // WINDOW_MS, time_ms / 1000, WINDOW_MS / 1000
    return {
        "RL.FIXED": ("list", window, "NOW", now),
        "RL.SLIDE": (f"slide:{idx}", f"slide:{idx - 1}", window, idx, now),
        "RL.BUCKET": ("bucket", window, "NOW", now),
        "RL.QUOTA": (f"quota:{idx}", window),
    }


def admitted(times: list[int]) -> dict[str, list[int]]:
    port = free_port()
    server = [os.environ.get("RL_SERVER", "redis-server"), "--bind", HOST, "--port", port]
    passed: dict[str, list[int]] = {}
    with (
        serving(MEASURED_CORE, port, [*server, "--loadmodule", ROOT / "librl.so"]),
        redis.Redis(HOST, port) as connection,
    ):
        client: Any = connection
        for time_ms in times:
            for name, arguments in commands(time_ms).items():
                if client.execute_command(name, *arguments, "LIMIT", LIMIT)[0]:
                    passed.setdefault(name, []).append(time_ms)
    return passed


def in_last_window(hits: list[int], time_ms: int) -> int:
    return bisect_right(hits, time_ms) - bisect_right(hits, time_ms - WINDOW_MS)


def main() -> None:
    times = traffic()
    passed = admitted(times)
    figure = Figure((8, 7), layout="constrained")
    panels = figure.subplots(len(passed), sharex=True, sharey=True)
    grid = range(0, times[-1], 20)
    for axes, (name, hits) in zip(panels, passed.items(), strict=True):
        denied = [time_ms for time_ms in times if time_ms not in hits]
        axes.plot(
            [time_ms / 1000 for time_ms in grid],
            [in_last_window(hits, time_ms) for time_ms in grid],
            color="#333333",
            label="admitted in the last 10 s",
        )
        axes.axhline(LIMIT, color="#999999", linestyle=":", label="limit")
        for marks, height, colour, label in (
            (hits, -5, "#0072b2", "admitted"),
            (denied, -12, "#e69f00", "denied"),
        ):
            seconds = [time_ms / 1000 for time_ms in marks]
            axes.plot(seconds, [height] * len(marks), "|", color=colour, label=label)
        peak = max(in_last_window(hits, time_ms) for time_ms in hits)
        title = f"{name}: {len(hits)} of {len(times)} admitted, at most {peak} in 10 s"
        axes.set_title(title, loc="left", fontsize=11, fontweight="bold")
        axes.set(yticks=[0, LIMIT, 2 * LIMIT], ylim=(-17, 44))
        axes.spines[["top", "right"]].set_visible(False)
    panels[-1].set_xlabel("seconds")
    legend = panels[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(ROOT / "docs/images/algorithms.png", dpi=110)


if __name__ == "__main__":
    main()
