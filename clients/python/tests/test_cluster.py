import asyncio
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count

import pytest
import redis.asyncio
import uvloop
from redis.crc import key_slot
from servers import HOST, PATIENT, Authority, Redis, eventually, free_port
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from web import get, hello

from redis_rl import AsyncLimiter, Identity, Limiter, LimiterError, Rule, by_header
from redis_rl.asgi import RateLimitMiddleware
from redis_rl.starlette import rate_limit_middleware, sliding_window_incr

OPTIONS = "--cluster-enabled", "yes", "--cluster-require-full-coverage", "no"


def slot_of(identity):
    return key_slot(Identity("id", identity).encode())


class Cluster:
    def __init__(self, nodes):
        self.nodes = nodes
        self.owners = [nodes[slot * 3 // 16384] for slot in range(16384)]
        for epoch, node in enumerate(nodes, 1):
            slots = [slot for slot, owner in enumerate(self.owners) if owner is node]
            node.client.execute_command("CLUSTER", "ADDSLOTS", *slots)
            node.client.execute_command("CLUSTER", "SET-CONFIG-EPOCH", epoch)
        for node, other in zip(nodes, nodes[1:] + nodes[:1], strict=True):
            node.client.execute_command("CLUSTER", "MEET", HOST, other.port)

    def agrees(self):
        def view(node):
            rows = node.client.execute_command("CLUSTER", "SLOTS")
            return {slot: row[2][1] for row in rows for slot in range(row[0], row[1] + 1)}

        expected = {slot: owner.port for slot, owner in enumerate(self.owners)}
        return all(
            b"cluster_state:ok" in node.client.execute_command("CLUSTER", "INFO")
            and view(node) == expected
            for node in self.nodes
        )

    def client(self, api):
        return api.RedisCluster(host=HOST, port=self.nodes[0].port)

    def identity_on(self, node):
        return next(f"u{n}" for n in count() if self.owners[slot_of(f"u{n}")] is node)

    def move(self, slot, meanwhile):
        """Migrates a slot key by key, and calls `meanwhile` between the steps."""
        source = self.owners[slot]
        target = self.nodes[(self.nodes.index(source) + 1) % 3]
        source_id, target_id = (
            n.client.execute_command("CLUSTER", "MYID") for n in (source, target)
        )
        target.client.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", source_id)
        source.client.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
        meanwhile()
        while keys := source.client.execute_command("CLUSTER", "GETKEYSINSLOT", slot, 1):
            source.client.execute_command("MIGRATE", HOST, target.port, keys[0], 0, 20_000)
            meanwhile()
        for node in dict.fromkeys([target, source, *self.nodes]):
            node.client.execute_command("CLUSTER", "SETSLOT", slot, "NODE", target_id)
        self.owners[slot] = target


@pytest.fixture(scope="module")
def running_cluster(tmp_path_factory):
    with ExitStack() as stack:
        directory = tmp_path_factory.mktemp("cluster")
        yield Cluster([stack.enter_context(Redis(directory, *OPTIONS)) for _ in range(3)])


@pytest.fixture
def cluster(running_cluster):
    eventually(running_cluster.agrees, within=60)
    for node in running_cluster.nodes:
        node.client.flushall()
        node.client.config_resetstat()
    return running_cluster


def test_every_algorithm_without_crossslot_or_getkeys(make_limiter, cluster):
    limiter = make_limiter(cluster.client(make_limiter.api))
    rules = [Rule("2/year", algorithm=name, ban=60) for name in ("log", "slide", "bucket", "quota")]
    for identity in ["a}b", "{}", "", *map(cluster.identity_on, cluster.nodes)]:
        assert [bool(limiter.hit(identity, *rules)) for _ in range(3)] == [True, True, False]
        limiter.reset(identity, *rules)
        assert limiter.hit(identity, Rule("2/year", algorithm="slide")).remaining == 1
    for node in cluster.nodes:
        assert node.calls("command|getkeys") == 0
        assert not node.client.info("errorstats").keys() & {"errorstat_MOVED"}


def test_resharding_under_traffic_admits_exactly_the_limit(make_limiter, cluster):
    limiter = make_limiter(cluster.client(make_limiter.api))
    limit = 1500
    rules = {
        "one-key": [f"{limit}/year"],
        "two-rules": [f"{limit}/year", Rule(f"{2 * limit}/year", algorithm="slide", ban=60)],
    }
    moved = threading.Event()

    def traffic(identity):
        decisions = []
        # Each worker keeps some of the quota for after the move.
        while not moved.is_set() and len(decisions) < limit // 3:
            decisions.append(limiter.hit(identity, *rules[identity]))
            time.sleep(0.01)
        moved.wait()
        while not decisions or decisions[-1]:
            decisions.append(limiter.hit(identity, *rules[identity]))
        return decisions

    with ThreadPoolExecutor(4) as pool:
        workers = {identity: [pool.submit(traffic, identity) for _ in "ab"] for identity in rules}
        try:
            eventually(lambda: sum(len(node.stored_keys()) for node in cluster.nodes) >= 2)
            for identity in [*rules, *rules]:
                cluster.move(slot_of(identity), lambda: time.sleep(0.15))
        finally:
            moved.set()
    for pair in workers.values():
        decisions = [decision for worker in pair for decision in worker.result()]
        assert not any(decision.degraded for decision in decisions)
        assert sum(map(bool, decisions)) == limit
    seen = {name for node in cluster.nodes for name in node.client.info("errorstats")}
    assert "errorstat_MOVED" in seen


def test_hit_reaches_the_node_that_is_importing_its_key(make_limiter, cluster):
    limiter = make_limiter(cluster.client(make_limiter.api))
    decisions = [limiter.hit("moving", "9/hour")]
    cluster.move(slot_of("moving"), lambda: decisions.append(limiter.hit("moving", "9/hour")))
    decisions.append(limiter.hit("moving", "9/hour"))
    assert [decision.remaining for decision in decisions] == [8, 7, 6, 5]


async def test_slot_stuck_in_migration_meets_the_deadline(cluster, monkeypatch):
    def count_hit():
        with pytest.raises(LimiterError, match=r"still moving|within the deadline"):
            asyncio.run(sliding_window_incr(client, *arguments))

    monkeypatch.setenv("RATE_LIMIT_DEADLINE_SECONDS", "0.3")
    client, slot = cluster.client(redis.asyncio), key_slot(b"stuck")
    arguments = "{stuck}:1", "{stuck}:0", 3600, 1, 3600
    cluster.owners[slot].client.set("{stuck}:1", 5)
    # One key is on the source and the other nowhere, so neither node will run the command.
    await asyncio.to_thread(cluster.move, slot, count_hit)
    assert cluster.owners[slot].client.get("{stuck}:1") == b"5"


@pytest.mark.parametrize("fault", ["frozen", "stopped"])
def test_outage_of_one_node_leaves_the_others_limiting(make_limiter, cluster, fault):
    deadline = 2 if fault == "frozen" else PATIENT
    limiter = make_limiter(cluster.client(make_limiter.api), deadline=deadline)
    lost, *others = map(cluster.identity_on, cluster.nodes)
    # The node that fails is the only one that the client was told about.
    eventually(lambda: not limiter.peek(lost, "2/hour").degraded)
    with getattr(cluster.nodes[0], fault)():
        for expected in (True, True, False):
            assert limiter.hit(lost, "2/hour").degraded
            for identity in others:
                decision = limiter.hit(identity, "2/hour")
                assert (decision.allowed, decision.degraded) == (expected, False)
    eventually(lambda: not limiter.peek(lost, "2/hour").degraded)


def test_first_hits_on_a_busy_loop_are_no_outage(cluster):
    """Finding a node and connecting takes more of these turns than fit into a deadline."""

    async def main():
        limiter = AsyncLimiter(cluster.client(redis.asyncio), deadline=0.25)
        hits = asyncio.gather(*(limiter.hit("u", "5/hour") for _ in range(20)))
        while not hits.done():
            time.sleep(0.025)
            await asyncio.sleep(0)
        return hits.result()

    assert sum(map(bool, uvloop.run(main()))) == 5


def test_first_hit_among_busy_threads_is_no_outage(cluster):
    """The search for the nodes keeps the interpreter busy for longer than a deadline."""
    busy_until = 0

    def remap(address):
        while time.monotonic() < busy_until:
            pass
        return address

    client = redis.RedisCluster(host=HOST, port=cluster.nodes[0].port, address_remap=remap)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(0.2)
    try:
        busy_until = time.monotonic() + 2.6
        with Limiter(client, deadline=2) as limiter:
            assert not limiter.hit("u", "5/hour").degraded
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("first", ["hit", "several", "usage"])
def test_url_of_one_node_finds_the_cluster(make_limiter, cluster, caplog, first):
    limiter = make_limiter(cluster.nodes[0].url)
    names = [cluster.identity_on(node) for node in cluster.nodes]
    if first == "hit":
        assert not limiter.hit(names[1], "9/day").degraded
    elif first == "usage":
        assert limiter.usage(names[1]).rules == []
    decisions = [limiter.hit(dict.fromkeys(names, "2/hour")) for _ in range(3)]
    assert [(d.allowed, d.degraded) for d in decisions] == [(True, False)] * 2 + [(False, False)]
    assert limiter.refund(decisions[0])
    assert [limiter.peek(name, "2/hour").remaining for name in names] == [1, 1, 1]
    assert not caplog.records


async def test_denial_in_a_later_slot_refunds_the_earlier_and_spares_the_rest(cluster):
    async with AsyncLimiter(cluster.client(redis.asyncio), deadline=PATIENT) as limiter:
        rules = ["9/hour", Rule("2/hour", key=by_header("K")), Rule("7/day", key=lambda _: "last")]
        app = RateLimitMiddleware(hello, limiter=limiter, rules=rules)
        statuses = [(await get(app, headers={"K": "k"})).status_code for _ in range(5)]
        assert statuses == [200, 200, 429, 429, 429]
        assert (await limiter.peek(Identity("ip", "203.0.113.7"), "9/hour")).remaining == 7
        assert (await limiter.peek("last", "7/day")).remaining == 5


async def test_environment_middleware_tags_its_keys(cluster, monkeypatch):
    monkeypatch.setenv("RATE_LIMIT_ENABLED", "on")
    monkeypatch.setenv("RATE_LIMIT_LIMIT", "1")
    monkeypatch.setenv("RATE_LIMIT_DEADLINE_SECONDS", str(PATIENT))
    app = Starlette(middleware=[Middleware(BaseHTTPMiddleware, dispatch=rate_limit_middleware)])
    app.mount("", hello)
    app.state.redis = cluster.client(redis.asyncio)
    assert (await get(app)).text == "hello"
    assert (await get(app)).json()["ok"] is False
    (key,) = [key for node in cluster.nodes for key in node.stored_keys()]
    assert key.startswith("rl:{203.0.113.7}:")


def test_identities_on_several_nodes_are_settled_and_released(make_limiter, cluster):
    limiter = make_limiter(cluster.client(make_limiter.api))
    first, second, _ = map(cluster.identity_on, cluster.nodes)
    policies = {first: "tokens=100/hour", second: "9/hour; 1 concurrent"}
    with limiter.acquire(policies, cost={"tokens": 40}) as decision:
        assert not limiter.hit(policies, cost={"tokens": 40})
        assert limiter.settle(decision, tokens=10)
    assert [verdict.remaining for verdict in limiter.peek(policies).verdicts] == [90, 8, 1]


@pytest.mark.skipif(sys.version_info < (3, 12), reason="eager tasks came with Python 3.12")
def test_eager_tasks_and_a_connect_that_fails_at_once_are_no_deadlock(monkeypatch):
    async def refuse(*_, **__):
        raise OSError("no route to host")

    async def main():
        asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
        client = redis.asyncio.RedisCluster(host=HOST, port=free_port())
        async with AsyncLimiter(client) as limiter:
            decisions.append(await limiter.hit("u", "5/hour"))

    monkeypatch.setattr(asyncio, "open_connection", refuse)
    decisions = []
    thread = threading.Thread(target=asyncio.run, args=(main(),), daemon=True)
    thread.start()
    thread.join(PATIENT)
    assert [decision.degraded for decision in decisions] == [True]


def test_dead_seed_over_tls(make_limiter, tmp_path, caplog):
    authority = Authority(tmp_path)
    with Redis(tmp_path, *OPTIONS, authority=authority) as node:
        node.client.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        eventually(lambda: b"state:ok" in node.client.execute_command("CLUSTER", "INFO"))
        seeds = f"rediss://{HOST}:{free_port()},{HOST}:{node.port}"
        limiter = make_limiter(f"{seeds}?{authority.query}")
        decisions = [limiter.hit({"u": "1/hour", "v": "9/hour"}) for _ in range(2)]
        assert [(it.allowed, it.degraded) for it in decisions] == [(True, False), (False, False)]
        without_certificate = f"{seeds}?ssl_ca_certs={authority.settings['ssl_ca_certs']}"
        assert make_limiter(without_certificate).hit("u", "1/hour").degraded


def test_node_that_is_back_is_paid_and_holds_up_no_other(make_limiter, cluster):
    limiter, quota = (
        make_limiter(cluster.nodes[0].url),
        f"9/day quota until {int(time.time()) + 9000}",
    )
    names = [cluster.identity_on(node) for node in cluster.nodes]
    assert not limiter.hit(dict.fromkeys(names, quota)).degraded
    with cluster.nodes[1].unreachable():
        with cluster.nodes[2].unreachable():
            assert all(limiter.hit(dict.fromkeys(names, quota)) for _ in range(3))
        eventually(lambda: limiter.usage(names[2]).rules[0].used == 4)
    eventually(lambda: [limiter.usage(name).rules[0].used for name in names] == [4, 4, 4])
    for node in cluster.nodes:
        (node.directory / "dump.rdb").unlink(missing_ok=True)
