"""`wait` and `acquire`."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
from servers import PATIENT, Relay, eventually

from redis_rl import AsyncLimiter, Limiter, NeverFitsError, WaitTimeoutError


def test_wait_books_its_turn(any_limiter):
    started = time.monotonic()
    for _ in range(3):
        assert any_limiter.wait("u", "1/50ms", timeout=30).retry_after == 0
    assert time.monotonic() - started >= 0.098


@pytest.mark.parametrize("who", [("u", "1/hour"), ({"u": "1/hour", "v": "9/hour"},)])
def test_wait_that_cannot_succeed_fails_at_once(any_limiter, who):
    any_limiter.hit(*who)
    # Either would hang this test for half an hour if it slept first.
    with pytest.raises(WaitTimeoutError, match="1/hour"):
        any_limiter.wait(*who, timeout=1800)
    with pytest.raises(NeverFitsError):
        any_limiter.wait(*who, cost=2)


def test_wait_for_several_identities_asks_again(any_limiter):
    policies = {"u": "1/50ms", "v": "9/hour"}
    assert [any_limiter.wait(policies, timeout=30).verdicts[1].remaining for _ in range(3)] == [
        8,
        7,
        6,
    ]


def test_wait_outlasts_a_ban(any_limiter):
    any_limiter.ban("u", 0.1)
    assert any_limiter.wait("u", "9/hour", timeout=30).remaining == 8


async def test_many_waiters_are_served_in_order_without_polling(async_limiter, server):
    async def wait(number):
        decision = await async_limiter.wait("u", "500/second burst 1")
        served.append(number)
        return decision.decided_at

    served = []
    turns = await asyncio.gather(*map(wait, range(500)))
    # One command books the turn, and one asks on waking whether a ban has come since.
    assert server.calls("rl.hit") <= 1000
    assert served[0] == 0 and max(turns) - min(turns) > 0.5
    # A pause of this process between two replies can only swap neighbours in time.
    assert served.index(10) < served.index(490)


async def test_large_waiter_is_served_in_its_turn(async_limiter):
    async def small():
        while True:
            await async_limiter.wait("u", "10/200ms")

    loops = [asyncio.create_task(small()) for _ in range(2)]
    while (await async_limiter.peek("u", "10/200ms")).allowed:
        await asyncio.sleep(0.01)
    assert await async_limiter.wait("u", "10/200ms", cost=5, timeout=0.6)
    for loop in loops:
        loop.cancel()


@pytest.mark.parametrize("moment", ["asleep", "asking"])
async def test_cancelled_wait_is_refunded(server, moment):
    with Relay(server) as relay:
        limiter = AsyncLimiter.from_url(relay.url, deadline=PATIENT)
        await limiter.hit("u", "1/50s")
        if moment == "asking":
            relay.replies_flow.clear()
        waiting = asyncio.create_task(limiter.wait("u", "1/50s; month=9/month; 1 concurrent"))
        await asyncio.to_thread(eventually, lambda: server.calls("rl.hit") == 2)
        if moment == "asleep":
            await limiter.usage("u")
            await asyncio.sleep(0.01)
        waiting.cancel()
        await asyncio.wait([waiting])
        relay.replies_flow.set()
        await limiter.aclose()
        left = await limiter.peek("u", "month=9/month; 1 concurrent")
        assert [verdict.allowed for verdict in left.verdicts] == [False, True]  # The booking stays.
        assert not any(rule.name for rule in (await limiter.usage("u")).rules)
        await limiter.aclose()


def test_acquire_admits_only_so_many_at_once(any_limiter):
    lock, inside, most = threading.Lock(), set(), []

    def work(number):
        with any_limiter.acquire("vendor", "500/minute; 3 concurrent", timeout=60):
            with lock:
                inside.add(number)
                most.append(len(inside))
            time.sleep(0.01)
            inside.remove(number)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(16)))
    assert (len(most), max(most) <= 3) == (16, True)
    assert any_limiter.peek("vendor", "3 concurrent").remaining == 3


def test_acquire_renews_its_slot_and_frees_it_after_an_error(limiter, server):
    rule = "1 concurrent lease 1500ms"
    with pytest.raises(ZeroDivisionError), limiter.acquire("u", rule):
        eventually(lambda: server.calls("rl.hit") >= 2)
        # The lease that the hit began with would now have at most 1 s left.
        eventually(lambda: limiter.usage("u").rules[0].reset_after > 1.1)
        with pytest.raises(WaitTimeoutError, match="1 concurrent"):
            limiter.wait("u", rule, timeout=0.05)
        raise ZeroDivisionError
    assert limiter.peek("u", rule)


def test_acquire_decorates_functions_and_generators():
    limiter = Limiter.from_url("memory://")
    one_at_a_time = limiter.acquire("u", "2 concurrent")

    def free():
        return limiter.peek("u", "2 concurrent").remaining

    @one_at_a_time
    def generate():
        yield free()
        yield one_at_a_time(free)()

    assert [*generate(), free()] == [1, 0, 2]
    with pytest.raises(TypeError, match="AsyncLimiter"):
        one_at_a_time(asyncio.sleep)


async def test_acquire_decorates_async_functions_and_generators():
    limiter = AsyncLimiter.from_url("memory://")
    scope = limiter.acquire("u", "2 concurrent")

    async def free():
        return (await limiter.peek("u", "2 concurrent")).remaining

    @scope
    async def generate():
        yield await free()
        yield await scope(free)()

    assert [*[each async for each in generate()], await free()] == [1, 0, 2]
    with pytest.raises(TypeError, match="of a Limiter"):
        scope(time.sleep)


async def test_many_slots_are_renewed_in_one_round_trip(own_server):
    """One after the other, thousands of sockets would not all be renewed within their lease."""
    limiter = AsyncLimiter.from_url(own_server.url, deadline=PATIENT)
    scopes = [limiter.acquire(user, "1 concurrent lease 1500ms") for user in range(200)]
    await asyncio.gather(*(scope.__aenter__() for scope in scopes))
    own_server.client.config_resetstat()
    while (stats := own_server.client.info("stats"))["total_commands_processed"] < 200:
        await asyncio.sleep(0.1)
    await asyncio.gather(*(scope.__aexit__() for scope in scopes))
    await limiter.aclose()
    assert stats["total_reads_processed"] < stats["total_commands_processed"] - 150


def test_slot_is_freed_after_an_outage_that_its_release_met(make_limiter, own_server):
    limiter = make_limiter(own_server.url)
    with limiter.acquire("u", "1 concurrent lease 1h"):
        own_server.client.execute_command("ACL", "SETUSER", "default", "-rl.hit")
    own_server.client.execute_command("ACL", "SETUSER", "default", "+rl.hit")
    eventually(lambda: not any(rule.used for rule in limiter.usage("u").rules))


def test_slot_that_a_hit_takes_after_its_deadline_is_freed(make_limiter, server):
    with Relay(server) as relay:
        limiter = make_limiter(relay.url, deadline=0.3)
        eventually(lambda: not limiter.hit("warm", "1/s").degraded)
        relay.replies_flow.clear()
        assert limiter.hit("u", "1 concurrent lease 1h").degraded
        eventually(lambda: any(" concurrent" in rule for rule in server.stored_rules()))
        relay.replies_flow.set()
        eventually(lambda: not any(" concurrent" in rule for rule in server.stored_rules()))


def test_wait_and_held_slot_outlast_another_callers_close(make_limiter, server):
    limiter, rule = make_limiter(server.url), "1 concurrent lease 3s"
    close = limiter.close if make_limiter.api is redis else limiter.aclose
    with ThreadPoolExecutor(1) as pool:
        with limiter.acquire("u", rule):
            close()
            eventually(lambda: server.calls("rl.hit") >= 2)  # The renewal.
            waiting = pool.submit(limiter.wait, "u", rule, timeout=20)
            eventually(lambda: server.client.info("rl")["rl_denied"])
            close()
        assert waiting.result().allowed


async def test_slots_are_renewed_after_all_tasks_were_cancelled(async_limiter, server):
    rule, others = "1 concurrent lease 3s", asyncio.all_tasks()
    async with async_limiter.acquire("u", rule):
        tasks = asyncio.all_tasks() - others
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    async with async_limiter.acquire("u", rule):
        before = server.calls("rl.hit")
        await asyncio.to_thread(eventually, lambda: server.calls("rl.hit") > before, 10)
