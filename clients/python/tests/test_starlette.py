"""The middleware that environment variables configure."""

import time

import pytest
import redis.asyncio
from fastapi import Depends, FastAPI
from servers import PATIENT, eventually
from web import CLIENT, get

from redis_rl import LimiterError
from redis_rl.fastapi import RateLimit
from redis_rl.starlette import _Settings, install, rate_limit_middleware, sliding_window_incr

YEAR = 365 * 86_400


@pytest.fixture
def build(server, monkeypatch):
    def build(**variables):
        defaults = {"ENABLED": "True", "LIMIT": "1", "DEADLINE_SECONDS": str(PATIENT)}
        for name, value in {**defaults, "WINDOW_SECONDS": str(YEAR), **variables}.items():
            monkeypatch.setenv(f"RATE_LIMIT_{name}", value)
        app = FastAPI()
        app.middleware("http")(rate_limit_middleware)
        app.add_api_route("/", lambda: "hello", methods=["GET", "OPTIONS"])
        app.state.redis = redis.asyncio.Redis.from_url(server.url, decode_responses=True)
        return app

    return build


async def served(app, times, **options):
    return sum([(await get(app, **options)).json() == "hello" for _ in range(times)])


def test_defaults():
    settings = _Settings()
    assert not settings.enabled
    assert (repr(settings.rule), settings.prefix) == ("Rule('100/60000ms slide')", "rl:")


async def test_envelope_states_the_true_wait(build, server):
    app = build(KEY_PREFIX="shop:")
    assert await served(app, 3) == 1
    response = await get(app)
    wait = int(response.headers["retry-after"])
    # One hit at a limit of one weighs on the whole of the next window.
    index = int(time.time() // YEAR)
    assert wait == pytest.approx((index + 2) * YEAR - time.time(), abs=30)
    assert (response.status_code, response.headers["cache-control"]) == (200, "no-store")
    message = f"请求过于频繁，请 {wait} 秒后再试"
    assert response.json() == {"code": 1, "data": None, "msg": message, "ok": False}
    assert server.client.get(f"shop:{CLIENT}:{index}") == b"1"


async def test_crash_has_the_headers(build):
    app = build()
    install(app)
    app.add_api_route("/crash", lambda: 1 / 0)
    response = await get(app, "/crash")
    assert (response.status_code, response.headers["x-ratelimit-remaining"]) == (500, "0")


async def test_counters_of_the_script_carry_over(build, server):
    server.client.set(f"rl:{CLIENT}:{int(time.time() // YEAR)}", 8, ex=60)
    assert await served(build(LIMIT="10"), 5) == 2


@pytest.mark.parametrize("word", ["True", "true", "1", "yes", "on", " ON "])
async def test_enabled(build, word):
    assert await served(build(ENABLED=word, LIMIT=" 2.0 ", WINDOW_SECONDS="86400.0"), 3) == 2


@pytest.mark.parametrize("word", ["False", "0", "no", "off", ""])
async def test_disabled(build, word):
    assert await served(build(ENABLED=word), 3) == 3


async def test_passes_options_and_a_missing_client(build, server, caplog):
    app = build()
    assert await served(app, 3, method="OPTIONS") == 3
    app.state.redis = None
    assert await served(app, 3) == 3
    del app.state.redis
    assert await served(app, 3) == 3
    assert server.stored_keys() == []
    assert caplog.text.count("app.state.redis is not set") == 1


@pytest.mark.parametrize(
    ("variables", "quotas"),
    [({}, 1), ({"TRUSTED_PROXIES": "192.168.0.0/16, 10.0.0.0/8,"}, 3), ({"TRUSTED_HOPS": "1"}, 3)],
)
async def test_proxies_must_be_named(build, variables, quotas):
    app = build(**variables)
    headers = [{"X-Forwarded-For": f"192.0.2.{n}"} for n in range(3)]
    assert sum([await served(app, 2, peer="10.0.0.5", headers=h) for h in headers]) == quotas


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("RATE_LIMIT_ENABLED", "ture"),
        ("RATE_LIMIT_LIMIT", "-1"),
        ("RATE_LIMIT_LIMIT", "1,000"),
        ("RATE_LIMIT_WINDOW_SECONDS", "0"),
        ("RATE_LIMIT_WINDOW_SECONDS", "a minute"),
        ("RATE_LIMIT_TRUSTED_PROXIES", "nginx"),
        ("RATE_LIMIT_TRUSTED_HOPS", "1.5"),
        ("RATE_LIMIT_DEADLINE_SECONDS", "soon"),
    ],
)
def test_bad_variable(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(ValueError, match=f"{name}.*{value}"):
        _Settings()


async def test_sliding_window_incr(build, server):
    client = build().state.redis
    server.client.set("previous", 10)
    arguments = client, "current", "previous", 60, 29_000_000, 29_000_000 * 60 + 15.0
    assert [await sliding_window_incr(*arguments) for _ in range(2)] == [8, 9]
    with pytest.raises(LimiterError, match="window"):
        await sliding_window_incr(client, "current", "previous", 0, 1, 1)


async def test_clients_around_one_pool_share_a_connection(own_server, monkeypatch):
    monkeypatch.setenv("RATE_LIMIT_DEADLINE_SECONDS", str(PATIENT))
    pool = redis.asyncio.ConnectionPool.from_url(own_server.url)
    clients = [redis.asyncio.Redis(connection_pool=pool) for _ in range(5)]
    for client in clients:
        await sliding_window_incr(client, "current", "previous", 60, 1, 60)
    eventually(lambda: len(own_server.client.client_list()) == 2)


async def test_request_that_a_route_refuses_is_given_back(build, server, async_limiter):
    app = build(LIMIT="9")
    limit = Depends(RateLimit(async_limiter, "1/hour"))
    app.add_api_route("/own", lambda: "hello", dependencies=[limit])
    assert await served(app, 4, path="/own") == 1
    assert server.client.get(f"rl:{CLIENT}:{int(time.time() // YEAR)}") == b"1"
