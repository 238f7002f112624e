"""The figures that the project holds itself to."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import ge, le
from statistics import median
from typing import Literal

from . import envoy, flood
from .contenders import (
    ALL_THREE,
    BUCKET,
    EACH_ONE,
    EACH_THREE,
    FIXED,
    FIXED_LIMIT,
    HIT_ONE,
    HIT_THREE,
    INCR,
    INCREX,
    QUOTA,
    SLIDE,
    SLIDE_SCRIPT,
    ZSET_SCRIPT,
    Contender,
)
from .gateway import EMPTY, MANY_LIMITS, ON_REDIS, TOKEN_CACHED, TOKEN_UNREAD
from .run import Run
from .tables import table, with_spread
from .web import (
    BARE,
    FLASK_ADAPTER,
    FLASK_LIMITER,
    LAYER,
    MIDDLEWARE,
    NODE_CLIENT,
    NODE_PEERS,
    REDIS_SDK,
    SCRIPT,
    THREE_RULES,
)


@dataclass(frozen=True)
class _Target:
    measure: str
    values: Sequence[float]
    sign: Literal["≥", "≤"]
    must: float | None
    goal: float | None

    def row(self) -> list[str]:
        meets = ge if self.sign == "≥" else le
        value = median(self.values)
        row = [self.measure, with_spread(self.values, "#.3g")]
        for bound in self.must, self.goal:
            if bound is None:
                row += ["-", "-"]
            else:
                row += [f"{self.sign} {bound:g}", "yes" if meets(value, bound) else "NO"]
        return row


def targets(run: Run) -> str:
    """Those that the run has measured."""

    def cpu(above: Contender, below: Contender) -> list[float]:
        return run.ratios(("server", above.name), ("server", below.name))

    def ratio(measure: str, above: str, below: str) -> list[float]:
        return run.ratios((measure, above), (measure, below))

    small, large, million = "100 per minute", "10,000 per hour", "1,000,000"
    share = "share of sorted set"
    memory = ratio("bytes per client", HIT_THREE.name, ALL_THREE.name)
    gateway_growth = run.ratios(("gateway many MiB", ON_REDIS), ("gateway few MiB", ON_REDIS))
    envoy_growth = run.ratios(("envoy many MiB", envoy.POLICIES), ("envoy few MiB", envoy.POLICIES))
    token_cost = ratio("gateway cpu", TOKEN_CACHED, TOKEN_UNREAD)
    limits_cost = ratio("gateway cpu", MANY_LIMITS, ON_REDIS)
    slowest_replay = [rate / 1e6 for rate in sorted(run.samples["replay", "lines a second"])[:1]]
    everything = [
        _Target("RL.HIT: one rule against RL.FIXED", cpu(HIT_ONE, FIXED_LIMIT), "≤", 1.1, 1),
        _Target("RL.HIT: three rules against one", cpu(HIT_THREE, HIT_ONE), "≤", 1.3, 1.15),
        _Target("PACKED against EACH: one rule", cpu(HIT_ONE, EACH_ONE), "≤", 0.95, None),
        _Target("the same with three rules", cpu(HIT_THREE, EACH_THREE), "≤", 0.88, None),
        _Target("RL.HIT: three rules against RL.ALL", cpu(HIT_THREE, ALL_THREE), "≤", 0.65, 0.45),
        _Target("their memory against RL.ALL", memory, "≤", 0.8, 0.5),
        _Target("RL.SLIDE: times as fast as its script", cpu(SLIDE_SCRIPT, SLIDE), "≥", 2.5, 3.2),
        _Target("RL.SLIDE: cost in INCRs", cpu(SLIDE, INCR), "≤", None, 1.5),
        _Target("RL.FIXED: times as fast as its script", cpu(ZSET_SCRIPT, FIXED), "≥", 3.5, 6),
        _Target("RL.BUCKET: cost in INCREXs", cpu(BUCKET, INCREX), "≤", 1.4, 1),
        _Target("RL.QUOTA: cost in INCREXs", cpu(QUOTA, INCREX), "≤", 1.15, 1),
        _Target("100 hits: memory against a sorted set", run.samples[share, small], "≤", 0.5, 0.3),
        _Target("10,000 hits: the same", run.samples[share, large], "≤", 0.1, None),
        _Target("10,000 hits: bytes per hit", run.samples["bytes per hit", large], "≤", None, 4),
        _Target("a million hits: time against 100", ratio("list hit", million, "100"), "≤", 3, 1.5),
        _Target("the same for denials", ratio("list denial", million, "100"), "≤", 3, 1.5),
        _Target("a million hits: MiB", run.samples["list MiB", million], "≤", 4, None),
        _Target("FastAPI: share of bare", ratio("fastapi", MIDDLEWARE, BARE), "≥", 0.65, 0.9),
        _Target(
            f"FastAPI: against {REDIS_SDK}", ratio("fastapi", MIDDLEWARE, REDIS_SDK), "≥", 2, 2.5
        ),
        _Target(
            "FastAPI: three rules against one",
            ratio("fastapi", THREE_RULES, MIDDLEWARE),
            "≥",
            0.9,
            None,
        ),
        _Target(
            f"Flask: against {FLASK_LIMITER}",
            ratio("flask", FLASK_ADAPTER, FLASK_LIMITER),
            "≥",
            1,
            1.8,
        ),
        _Target("flood: against the best peer", flood.share_of_best_peer(run), "≤", 0.05, None),
        _Target("axum: the layer against the script", ratio("axum", LAYER, SCRIPT), "≥", 1, None),
        _Target("the same on one connection", ratio("axum alone", LAYER, SCRIPT), "≥", None, 1),
        *(
            _Target(f"Express{rules}: against {peer}", ratio(name, NODE_CLIENT, peer), "≥", 1, 1.3)
            for rules, name in (("", "express 1"), (", three rules", "express 3"))
            for peer in NODE_PEERS
        ),
        _Target("gateway: share of empty", ratio("gateway", ON_REDIS, EMPTY), "≥", 0.5, 0.65),
        _Target("gateway: CPU with a cached token", token_cost, "≤", 1.1, None),
        _Target("gateway: CPU with 1,000 limits against 3", limits_cost, "≤", 2, None),
        _Target("gateway: memory for many callers over few", gateway_growth, "≤", 1.2, None),
        *(
            _Target(f"Envoy, {name}: share", ratio("envoy", name, envoy.EMPTY), "≥", 0.5, 0.7)
            for name in (envoy.RATE_LIMITS, envoy.POLICIES)
        ),
        _Target("Envoy: memory for many callers over few", envoy_growth, "≤", 1.2, None),
        _Target("replay: the fewest million lines a second", slowest_replay, "≥", 0.5, None),
    ]
    rows = [target.row() for target in everything if target.values]
    return table(["measure", "value", "must", "met", "goal", "met"], rows) if rows else ""
