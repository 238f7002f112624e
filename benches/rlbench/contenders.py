"""The commands that are compared, with their arguments as clients send them."""

from dataclasses import dataclass
from typing import Literal

from limits.storage import RedisStorage

from .load import START_MS, Expect, Load
from .processes import Server, redis_server
from .run import ROOT, Run

WINDOW = 3600
UNREACHED_LIMIT = 1_000_000
# How many hits a client has in its window.
LIVE_HITS = 20

_INDEX = START_MS // 1000 // WINDOW
_KEY = f"rl:{{user:<client>}}:{WINDOW * 1000}"
_PREVIOUS_KEY = f"{_KEY}:{_INDEX - 1}"


@dataclass(frozen=True)
class Contender:
    name: str
    family: Literal["baseline", "script or package", "other module", "rl"]
    template: str
    # The integer of the reply that is 1 or 0. Without one, the reply is a count.
    verdict: int | None = None
    script: str | None = None
    # The slower sections leave out those that aren't.
    essential: bool = True

    @property
    def keeps_log(self) -> bool:
        return "{log_window}" in self.template or "{log_limit}" in self.template

    @property
    def allowed(self) -> Expect:
        if self.family == "other module":
            return Expect()
        return Expect(0, least=1) if self.verdict is None else Expect(self.verdict, 1, 1)

    @property
    def denied(self) -> Expect:
        return Expect(self.verdict, 0, 0)

    def command(
        self, server: Server, limit: int = UNREACHED_LIMIT, log_window: float = WINDOW
    ) -> str:
        return self.template.format(
            script=self.script and f"EVALSHA {server.client.script_load(self.script)}",
            key=_KEY,
            current=f"{_KEY}:{_INDEX}",
            previous=_PREVIOUS_KEY,
            window=WINDOW,
            index=_INDEX,
            now=f"{START_MS / 1000:.3f}",
            limit=limit,
            log_window=f"{round(log_window, 3):g}",
            # `limits` keeps as many timestamps as the limit, however old they are.
            log_limit=min(limit, LIVE_HITS + 5),
        )

    def fill_previous_window(self, server: Server, load: Load) -> None:
        if "{previous}" in self.template:
            command = f"SET {_PREVIOUS_KEY} {LIVE_HITS} EX {WINDOW}"
            load.send(server, command, load.clients, Expect())


_SLIDE = "{current} {previous} {window} {index} {now}"

INCR = Contender("INCR", "baseline", "INCR {key}")
INCREX = Contender("INCREX", "baseline", "INCREX {key} BYINT 1 UBOUND {limit} EX {window} ENX", 1)
SLIDE_SCRIPT = Contender(
    "sliding-counter script",
    "script or package",
    "{script} 2 " + _SLIDE,
    script=(ROOT / "tests/lua/slide.lua").read_text(),
)
ZSET_SCRIPT = Contender(
    "sorted-set script",
    "script or package",
    "{script} 1 {key} {log_window}",
    script=(ROOT / "tests/lua/zset.lua").read_text(),
)
SLIDE = Contender("RL.SLIDE", "rl", "RL.SLIDE " + _SLIDE, essential=False)
FIXED = Contender("RL.FIXED", "rl", "RL.FIXED {key} {log_window}", essential=False)
BUCKET = Contender("RL.BUCKET", "rl", "RL.BUCKET {key} {window} LIMIT {limit}", 0)
QUOTA = Contender("RL.QUOTA", "rl", "RL.QUOTA {key} {window} LIMIT {limit}", 0)
FIXED_LIMIT = Contender("RL.FIXED with LIMIT", "rl", FIXED.template + " LIMIT {limit}", 0)
ALL_THREE = Contender(
    "RL.ALL, three rules",
    "rl",
    "RL.ALL {key}:b BUCKET {window} LIMIT {limit} AND {key}:f FIXED {log_window} LIMIT {limit}"
    " AND {key}:q QUOTA {window} LIMIT {limit}",
    verdict=0,
)
# The rules have names, so that they keep their counts when a section lowers the limit.
_LOG = "f={limit}/{log_window}s"
_THREE = f"b={{limit}}/{{window}}s bucket; {_LOG}; q={{limit}}/month quota".replace(" ", "<space>")
_ONE_RULE, _THREE_RULES = "RL.HIT {key} " + _LOG, "RL.HIT {key} " + _THREE
# The clients and the gateway send PACKED.
HIT_ONE = Contender("RL.HIT, one rule", "rl", _ONE_RULE + " PACKED", 0)
HIT_THREE = Contender("RL.HIT, three rules", "rl", _THREE_RULES + " PACKED", 0)
PLAIN_ONE = Contender("RL.HIT, one rule, plain reply", "rl", _ONE_RULE, 0, essential=False)
EACH_ONE = Contender("RL.HIT, one rule, EACH", "rl", _ONE_RULE + " EACH", 0, essential=False)
EACH_THREE = Contender(
    "RL.HIT, three rules, EACH", "rl", _THREE_RULES + " EACH", 0, essential=False
)

_ALL = [
    INCR,
    INCREX,
    BUCKET,
    QUOTA,
    Contender(
        "limits: fixed window",
        "script or package",
        "{script} 1 {key} {window} 1",
        script=RedisStorage.SCRIPT_INCR_EXPIRE.decode(),
        essential=False,
    ),
    SLIDE,
    Contender("RL.SLIDE with LIMIT", "rl", SLIDE.template + " LIMIT {limit}", 0),
    SLIDE_SCRIPT,
    Contender(
        "limits: sliding counter",
        "script or package",
        "{script} 2 {previous} {current} {limit} {window} 1",
        verdict=0,
        script=RedisStorage.SCRIPT_ACQUIRE_SLIDING_WINDOW.decode(),
        essential=False,
    ),
    FIXED,
    FIXED_LIMIT,
    ZSET_SCRIPT,
    Contender(
        "limits: moving window",
        "script or package",
        # Python prints a time with seven decimals.
        "{script} 1 {key} <now>1234 {log_limit} {window} 1",
        verdict=0,
        script=RedisStorage.SCRIPT_ACQUIRE_MOVING_WINDOW.decode(),
        essential=False,
    ),
    ALL_THREE,
    HIT_ONE,
    HIT_THREE,
    PLAIN_ONE,
    EACH_ONE,
    EACH_THREE,
]


def everyone(run: Run) -> list[Contender]:
    with redis_server(run) as server:
        has_increx = "increx" in server.client.command()
    found = [contender for contender in _ALL if has_increx or contender is not INCREX]
    if run.other_command:
        found.append(Contender(run.other_command.split()[0], "other module", run.other_command))
    return found


def essential(run: Run) -> list[Contender]:
    return [contender for contender in everyone(run) if contender.essential]
