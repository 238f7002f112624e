"""What an outage served is charged when Redis is back, and never twice."""

import asyncio
import multiprocessing
import subprocess
import sys
import time
from contextlib import ExitStack, suppress

import pytest
from servers import PATIENT, PROJECT, Relay, eventually
from starlette.applications import Starlette
from starlette.testclient import TestClient

from redis_rl import AsyncLimiter, Limiter, WaitTimeoutError
from redis_rl.asgi import RateLimitMiddleware

# Its period does not end during a test.
QUOTA = f"q=1000/month quota until {int(time.time()) + 20 * 86_400}"


def used(server, identity="acme", name="q"):
    rows = server.client.execute_command("RL.USAGE", f"rl:{{id:{identity}}}")[1]
    return sum(row[2] for row in rows if row[0].startswith(f"{name}=".encode()))


def test_workers_go_on_from_what_they_saw_and_pay_for_it(own_server):
    def hits(worker, count):
        worker.stdin.write(f"{count}\n")
        return int(worker.stdout.readline())

    command = [sys.executable, PROJECT / "tests/apps/spender.py", own_server.url, QUOTA]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    own_server.client.execute_command("RL.HIT", "rl:{id:acme}", QUOTA, "COST", 897)
    with ExitStack() as stack:
        workers = [stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(3)]
        assert [hits(worker, 1) for worker in workers] == [1, 1, 1]
        with own_server.unreachable():
            assert [hits(worker, 300) for worker in workers] == [102, 101, 100]
        eventually(lambda: used(own_server) == 900 + 303)
    assert used(own_server) == 900 + 303


@pytest.mark.parametrize("fault", ["unreachable", "full", "read_only"])
def test_streams_that_end_meanwhile_are_settled_and_freed(make_limiter, own_server, fault):
    limiter, policy = make_limiter(own_server.url), f"{QUOTA}; s=3 concurrent lease 1h"
    before = [limiter.hit("acme", policy, cost=100) for _ in range(2)]
    with getattr(own_server, fault)():
        during = limiter.hit("acme", policy, cost=100)
        assert during.allowed and during.degraded
        for decision, true_cost in zip([*before, during], [10, 130, 7], strict=True):
            assert limiter.settle(decision, q=true_cost) and limiter.release(decision)
        assert limiter.charge("acme", QUOTA, cost=5)
    eventually(lambda: (used(own_server), used(own_server, name="s")) == (152, 0))


def test_hit_that_a_frozen_server_runs_late_is_not_owed(make_limiter, own_server):
    limiter = make_limiter(own_server.url, deadline=0.5)
    eventually(lambda: not limiter.peek("acme", QUOTA).degraded)
    with own_server.frozen():
        assert all(limiter.hit("acme", QUOTA) for _ in range(50))
    eventually(lambda: used(own_server) >= 50 and not limiter.peek("acme", QUOTA).degraded)
    assert used(own_server) == 50


@pytest.mark.parametrize("second_fault", ["cut", "stop"])
def test_failure_in_the_middle_of_paying_back(make_limiter, own_server, second_fault):
    callers = [f"u{number}" for number in range(60)]
    with Relay(own_server, delay=0.005) as relay:
        limiter = make_limiter(relay.url)
        with own_server.read_only():
            assert all(limiter.hit(caller, QUOTA, cost=3).degraded for caller in callers)
        eventually(lambda: own_server.client.dbsize() >= 5)
        if second_fault == "cut":
            for _ in range(5):
                relay.cut_at_next_reply = True
                eventually(lambda: not relay.cut_at_next_reply or own_server.client.dbsize() == 60)
        else:
            # This saves what the server holds as it stops, so that nothing it has run is lost.
            own_server.client.shutdown(save=True)
            own_server.stop()
            own_server.start()
        # A payment that a stopping server had been sent but never ran is not sent again.
        eventually(lambda: own_server.client.dbsize() >= (60 if second_fault == "cut" else 59))
        assert {used(own_server, caller) for caller in callers} - {0} == {3}


def test_close_sends_what_is_owed_or_says_that_it_is_dropped(own_server, caplog):
    limiter = Limiter.from_url(own_server.url, deadline=PATIENT)
    with own_server.full():
        assert limiter.hit("acme", QUOTA, cost=4).degraded
    limiter.close()
    eventually(lambda: used(own_server) == 4)
    with own_server.unreachable():
        assert limiter.hit("acme", QUOTA, cost=9).degraded
        limiter.close()
    assert "dropped" in caplog.text.lower()
    assert limiter.peek("acme", QUOTA).remaining == 996
    limiter.close()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_child_owes_nothing(own_server):
    def child():
        eventually(lambda: not limiter.peek("acme", QUOTA).degraded)
        limiter.hit("acme", QUOTA)
        limiter.close()

    with Limiter.from_url(own_server.url, deadline=PATIENT) as limiter:
        with own_server.unreachable():
            assert limiter.hit("acme", QUOTA, cost=100).degraded
            worker = multiprocessing.get_context("fork").Process(target=child)
            worker.start()
            time.sleep(0.1)
        worker.join()
        eventually(lambda: used(own_server) > 100)
    assert worker.exitcode == 0 and used(own_server) == 101


@pytest.mark.parametrize("call", ["wait", "hit"])
def test_late_hit_that_did_not_go_ahead_is_given_back(make_limiter, own_server, call):
    limiter = make_limiter(own_server.url, deadline=0.5, on_error="deny")
    eventually(lambda: not limiter.peek("acme", QUOTA).degraded)
    options = {"timeout": 0.7} if call == "wait" else {}
    with own_server.frozen(), suppress(WaitTimeoutError):
        assert not getattr(limiter, call)("acme", QUOTA, **options)
    eventually(lambda: own_server.client.info("rl")["rl_allowed"] == 1 and used(own_server) == 0)


def test_application_that_shuts_down_sends_what_it_owes(own_server):
    app, limiter = Starlette(), AsyncLimiter.from_url(own_server.url, deadline=PATIENT)
    app.add_middleware(RateLimitMiddleware, limiter=limiter, rules=QUOTA, key=lambda _: "acme")
    with TestClient(app) as client, own_server.full():
        assert [client.get("/").status_code for _ in range(7)] == [404] * 7
    assert used(own_server) == 7


@pytest.mark.parametrize("turns", range(4))
async def test_close_lets_a_payment_that_has_begun_finish(own_server, turns):
    async with AsyncLimiter.from_url(own_server.url, deadline=PATIENT) as limiter:
        await limiter.peek("acme", QUOTA)
        with own_server.full():
            assert (await limiter.hit("acme", QUOTA, cost=4)).degraded
        for _ in range(turns):
            await asyncio.sleep(0)
    eventually(lambda: used(own_server) == 4, within=5)
