"""Floods, and the list of banned addresses."""

import asyncio
import subprocess
import sys
import time

import pytest
import redis.asyncio
from flask import Flask
from sanic import Sanic
from servers import PATIENT, PROJECT, eventually
from starlette.applications import Starlette
from starlette.middleware.base import BaseHTTPMiddleware
from test_sanic import passes
from web import get, hello

from redis_rl import AsyncLimiter, Limiter, by_header
from redis_rl.asgi import RateLimitMiddleware
from redis_rl.flask import RateLimiter
from redis_rl.sanic import HeaderRateLimit, RedisStorage
from redis_rl.starlette import rate_limit_middleware

# As `rl ban --ip` stores 203.0.0.0/16 and 2001:db8:5::/48, until the year 2100.
BAN_LIST = bytes.fromhex(
    "524c4e01338c58e39d0a7324"
    "00000000000000000000ffffcb0000007000d8c32cbb030000"
    "20010db80005000000000000000000003000d8c32cbb030000"
)
BANNED, OTHER = ["203.0.113.7", "203.0.5.1", "2001:db8:5:ff00::1"], ["203.1.0.1", "2001:db8:6::1"]


async def soon(condition):
    give_up = time.monotonic() + 30
    while not await condition():
        assert time.monotonic() < give_up, "the condition never came true"
        await asyncio.sleep(0.02)


def test_flood_through_eight_processes_hardly_reaches_redis(own_server):
    command = [sys.executable, PROJECT / "tests/apps/flooder.py", own_server.url, "12500"]
    workers = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(8)]
    assert sum(int(worker.communicate()[0]) for worker in workers) == 100
    assert own_server.client.info("stats")["total_commands_processed"] < 2000
    # Each worker has reported its last denials as it exited.
    assert own_server.client.info("rl")["rl_denied"] == 99_900


def test_flood_that_ends_is_reported_without_another_hit(make_limiter, own_server):
    seen = []
    limiter = make_limiter(own_server.url, on_decision=seen.append)
    decisions = [limiter.hit("u", "1/hour") for _ in range(301)]
    assert len(seen) == 301 and not any(decision.degraded for decision in decisions)
    assert 3500 < decisions[-1].retry_after <= 3600
    assert own_server.calls("rl.hit") < 150
    eventually(lambda: own_server.client.execute_command("RL.TOP") == [[b"rl:{id:u}", 300]])


def test_reset_ends_a_remembered_refusal_at_once(limiter):
    assert sum(bool(limiter.hit("u", "1/hour")) for _ in range(20)) == 1
    limiter.reset("u")
    assert limiter.hit("u", "1/hour")


async def test_ban_reaches_a_route_by_key_and_outlasts_an_outage(own_server):
    async def status(peer, path="/"):
        return (await get(app, path, peer=peer, headers={"X-API-Key": peer})).status_code

    async def is_refused():
        return await status(BANNED[0]) == 429

    async def is_served():
        return not await is_refused()

    async with AsyncLimiter.from_url(own_server.url, deadline=PATIENT) as limiter:
        options = {"key": by_header("X-API-Key"), "exempt": ["/health"], "allow": "203.0.9.9"}
        app = RateLimitMiddleware(hello, limiter=limiter, rules="9999/hour", **options)
        assert await is_served()
        own_server.client.set("rl:{bans}", BAN_LIST)
        await soon(is_refused)
        hits = own_server.calls("rl.hit")
        assert [await status(peer) for peer in BANNED] == [429] * 3
        assert own_server.calls("rl.hit") == hits
        assert [await status(peer) for peer in (*OTHER, "203.0.9.9")] == [200] * 3
        assert await status(BANNED[0], "/health") == 200
        with own_server.stopped():
            assert await status(OTHER[0]) == 200
            await asyncio.sleep(1.1)
            assert await is_refused() and await is_refused()
        await soon(is_served)  # The server has come back empty.


def test_ban_comes_before_any_callback(blocking_limiter, server):
    app, asked = Flask("site"), []
    RateLimiter(app, limiter=blocking_limiter, rules="9999/hour", key=asked.append)
    server.client.set("rl:{bans}", BAN_LIST)

    def request():
        return app.test_client().get("/", environ_base={"REMOTE_ADDR": BANNED[0]})

    eventually(lambda: request().status_code == 429)
    asked.clear()
    assert (request().json["rule"], asked) == ("banned", [])


async def test_ban_reaches_sanics_list(server):
    async def is_refused():
        return not await passes(app, peer=BANNED[0])

    app = Sanic("banning", configure_logging=False)
    storage = RedisStorage.from_url(server.url, deadline=PATIENT)
    app.config.REQUEST_LIMITERS = [HeaderRateLimit("X-API-Key", 9999, 60, storage)]
    server.client.set("rl:{bans}", BAN_LIST)
    await soon(is_refused)
    assert await passes(app, peer=OTHER[0])
    await storage.aclose()


async def test_ban_reaches_the_middleware_that_the_environment_sets_up(server, monkeypatch):
    async def is_refused():
        return (await get(app, peer=BANNED[0])).text != "hello"

    for name, value in {"ENABLED": "on", "LIMIT": "9999", "KEY_PREFIX": "shop:"}.items():
        monkeypatch.setenv(f"RATE_LIMIT_{name}", value)
    app = Starlette()
    app.add_middleware(BaseHTTPMiddleware, dispatch=rate_limit_middleware)
    app.mount("", hello)
    app.state.redis = redis.asyncio.Redis.from_url(server.url)
    server.client.set("shop:{bans}", BAN_LIST)
    await soon(is_refused)
    assert (await get(app, peer=OTHER[0])).text == "hello"


def test_user_who_may_not_read_the_list_limits_as_before(own_server, caplog):
    own_server.client.execute_command("ACL SETUSER app on >pw ~rl:* +rl.hit +ping")
    app = Flask("site")
    with Limiter.from_url(own_server.url.replace("//", "//app:pw@"), deadline=PATIENT) as limiter:
        RateLimiter(app, limiter=limiter, rules="2/hour")
        assert [app.test_client().get("/").status_code for _ in range(3)] == [404, 404, 429]
        eventually(lambda: caplog.records)
    (record,) = caplog.records
    assert "+getrange" in record.getMessage()


@pytest.mark.parametrize("how", ["by a rule", "by the application"])
def test_banned_caller_stays_banned_in_an_outage(make_limiter, own_server, how):
    limiter, rule = make_limiter(own_server.url), "1/second ban 1h"
    if how == "by a rule":
        eventually(lambda: not limiter.hit("u", rule))
    else:
        limiter.ban("u", 3600)
    own_server.stop()
    decision = limiter.hit("u", rule)
    assert (decision.allowed, decision.degraded, decision.retry_after > 3000) == (False, True, True)


def test_denied_callers_never_push_a_banned_one_out_of_memory():
    limiter = Limiter.from_url("memory://?max_keys=1000")
    limiter.ban("guesser", 3600)
    for number in range(1700):
        assert [bool(limiter.hit(number, "1/hour")) for _ in range(2)] == [True, False]
    assert not limiter.hit("guesser", "1/hour")
