"""Load, cancellation, threads, loops and forks."""

import asyncio
import gc
import multiprocessing
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
import uvloop
from servers import HOST, PATIENT, Relay, eventually

from redis_rl import AsyncLimiter, Limiter


def test_threads_admit_exactly_the_limit(limiter):
    with ThreadPoolExecutor(100) as pool:
        decisions = list(pool.map(lambda _: limiter.hit("u", "100/hour"), range(1000)))
    assert sum(map(bool, decisions)) == 100
    assert not any(decision.degraded for decision in decisions)


def test_threads_refund_once(limiter):
    limiter.hit("u", "100/hour", cost=50)
    decision = limiter.hit("u", "100/hour")
    with ThreadPoolExecutor(20) as pool:
        assert sum(pool.map(limiter.refund, [decision] * 20)) == 1
    assert limiter.peek("u", "100/hour").remaining == 50


async def test_one_loop_turn_is_one_pipeline(own_server):
    server, async_limiter = own_server, AsyncLimiter.from_url(own_server.url, deadline=PATIENT)
    await async_limiter.hit("warm", "1/hour")
    before = server.client.info("stats")["total_reads_processed"]
    decisions = await asyncio.gather(*(async_limiter.hit("u", "5/hour") for _ in range(50)))
    assert sum(map(bool, decisions)) == 5
    assert server.client.info("stats")["total_reads_processed"] - before <= 3


async def test_huge_burst_is_no_outage(async_limiter):
    decisions = await asyncio.gather(*(async_limiter.hit("u", "100/hour") for _ in range(20_000)))
    assert sum(map(bool, decisions)) == 100


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_blocked_loop_is_no_outage(server, run):
    """Every turn is blocked, from connecting to the last reply, for several deadlines in all."""

    async def main():
        limiter = AsyncLimiter.from_url(server.url, deadline=0.25)
        hits = asyncio.gather(*(limiter.hit("u", "5/hour") for _ in range(20)))
        blocks = [0.1, 0.1, 0.3]
        while not hits.done():
            time.sleep(blocks.pop() if blocks else 0.05)
            await asyncio.sleep(0)
        return hits.result()

    decisions = run(main())
    assert not any(decision.degraded for decision in decisions)
    assert sum(map(bool, decisions)) == 5


async def test_full_executor_is_no_outage(server, monkeypatch):
    # Nothing listens at the first address, as with `localhost` on a machine that has IPv6.
    rows = [(0, 0, 0, "", (address, 0)) for address in ("127.0.0.2", HOST)]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: rows)
    loop, release = asyncio.get_running_loop(), threading.Event()
    loop.set_default_executor(ThreadPoolExecutor(1))
    busy = loop.run_in_executor(None, release.wait)
    try:
        url = f"redis://localhost:{server.port}"
        async with AsyncLimiter.from_url(url, deadline=PATIENT) as limiter:
            assert not (await limiter.hit("u", "5/hour")).degraded
    finally:
        release.set()
        await busy


async def test_connection_closed_while_the_loop_was_blocked(own_server):
    async with AsyncLimiter.from_url(own_server.url, deadline=PATIENT) as limiter:
        for remaining in (8, 7, 6):
            assert (await limiter.hit("u", "9/hour")).remaining == remaining
            own_server.client.client_kill_filter(_type="normal", skipme=True)
            time.sleep(0.01)


async def test_cancelled_hit_keeps_its_reply_to_itself(server):
    with Relay(server) as relay:
        async with AsyncLimiter.from_url(relay.url, deadline=PATIENT) as limiter:
            relay.replies_flow.clear()
            hits = [asyncio.create_task(limiter.hit(n, f"{n}/hour")) for n in range(1, 41)]
            while not server.stored_keys():
                await asyncio.sleep(0.001)
            for hit in hits[::2]:
                hit.cancel()
            relay.replies_flow.set()
            later = await limiter.hit("later", "500/hour")
            assert later.remaining == 499
            assert [(await hit).remaining for hit in hits[1::2]] == list(range(1, 40, 2))


async def test_hit_cancelled_before_it_is_sent_is_not_charged(async_limiter):
    hit = asyncio.create_task(async_limiter.hit("u", "5/hour"))
    await asyncio.sleep(0)
    hit.cancel()
    assert (await async_limiter.peek("u", "5/hour")).remaining == 5


def test_one_limiter_on_successive_loops(own_server):
    limiter = AsyncLimiter.from_url(own_server.url, deadline=PATIENT)
    assert [asyncio.run(limiter.hit("u", "9/hour")).remaining for _ in range(3)] == [8, 7, 6]
    eventually(lambda: len(own_server.client.client_list()) == 1)


@pytest.mark.parametrize("new_loop", [asyncio.new_event_loop, uvloop.new_event_loop])
def test_loops_closed_without_cancelling_leave_no_connections(own_server, caplog, new_loop):
    limiter = AsyncLimiter.from_url(own_server.url, deadline=PATIENT)
    for _ in range(5):
        loop = new_loop()
        assert loop.run_until_complete(limiter.hit("u", "9/hour"))
        loop.close()
    gc.collect()
    eventually(lambda: len(own_server.client.client_list()) <= 2)
    assert "redis-rl" not in caplog.text


async def test_dropped_limiter_closes_its_connection(own_server):
    await AsyncLimiter.from_url(own_server.url, deadline=PATIENT).hit("u", "9/hour")
    gc.collect()
    await asyncio.to_thread(eventually, lambda: len(own_server.client.client_list()) == 1)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("kind", [Limiter, AsyncLimiter])
def test_forked_worker_has_its_own_connection(own_server, kind):
    limiter = kind.from_url(own_server.url, deadline=PATIENT)

    def hit(loop):
        result = limiter.hit("u", "9/hour")
        return (result if kind is Limiter else loop.run_until_complete(result)).remaining

    def connections():
        return own_server.client.info("stats")["total_connections_received"]

    def child():
        assert hit(asyncio.new_event_loop()) == 7
        gc.collect()

    loop = asyncio.new_event_loop()
    assert hit(loop) == 8
    before = connections()
    worker = multiprocessing.get_context("fork").Process(target=child)
    worker.start()
    worker.join()
    assert worker.exitcode == 0
    assert hit(loop) == 6
    assert connections() == before + 1
    if kind is AsyncLimiter:
        loop.run_until_complete(limiter.aclose())
    loop.close()


@pytest.mark.parametrize("verb", ["settle", "refund", "release"])
async def test_correction_completes_when_its_task_is_cancelled(async_limiter, verb):
    decision = await async_limiter.hit("u", "100/hour; 1 concurrent", cost=50)
    arguments = (decision, 70) if verb == "settle" else (decision,)
    with anyio.CancelScope() as scope:
        scope.cancel()
        await getattr(async_limiter, verb)(*arguments)
    assert scope.cancelled_caught
    await async_limiter.aclose()
    left = [v.remaining for v in (await async_limiter.peek("u", "100/hour; 1 concurrent")).verdicts]
    assert left == {"settle": [30, 0], "refund": [100, 1], "release": [50, 1]}[verb]
