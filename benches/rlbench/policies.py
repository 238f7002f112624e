"""The section on RL.HIT where a key is crowded, or a policy is never the same twice."""

from dataclasses import replace

from .load import ALLOWED, START_MS, Load
from .processes import Server, redis_server
from .run import Run
from .tables import middle, table, with_spread

# One connection keeps the times in order. Hits come at just under the limit of ten a second.
_IN_ORDER = Load(clients=1, connections=1, pipeline=512, step_ms=101)

_ALONE = "alone"
_CASES = {
    _ALONE: "RL.HIT alone n=10/second",
    "beside a log of 60,000 hits": "RL.HIT log n=10/second",
    "among 100 rules": "RL.HIT hundred n=10/second",
    "among 1,000 rules": "RL.HIT thousand n=10/second",
    "a new policy each time": "RL.HIT flood n=1<client>/second",
}


def _add_neighbours(server: Server) -> None:
    """They last for a year, and so through every sample."""
    _IN_ORDER.send(server, "RL.HIT log 60000/year NOW <now>", 60_000, ALLOWED)
    for key, rules in ("hundred", 100), ("thousand", 1000):
        command = f"RL.HIT {key} 9/year<space>on<space>GET/<client> NOW <now>"
        replace(_IN_ORDER, clients=rules).send(server, command, rules, ALLOWED)


def hard_cases(run: Run) -> str:
    """One caller on one connection. The rule that is measured is the last in its key."""
    hits = int(100_000 * run.scale)
    load = replace(_IN_ORDER, clients=hits, start_ms=START_MS + 86_400_000)
    for turn in run.turns(list(_CASES)):
        with redis_server(run) as server:
            _add_neighbours(server)
            for name in turn:
                cost = load.send(server, _CASES[name] + " PACKED NOW <now>", hits, ALLOWED)
                run.samples["policy hit", name].append(cost.cpu_ns_per_hit)
    rows = (
        [
            name,
            with_spread(run.samples["policy hit", name]),
            middle(run.ratios(("policy hit", name), ("policy hit", _ALONE)), ".2f"),
        ]
        for name in _CASES
    )
    return table(["a rule of 10/second", "CPU per hit, ns", "against alone"], rows)
