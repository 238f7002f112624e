"""The limiter list, with a chosen peer address."""

from itertools import count
from types import SimpleNamespace

import pytest
import redis.asyncio
from sanic import Request, Sanic
from sanic.compat import Header
from servers import PATIENT
from web import CLIENT

from redis_rl import LimiterError
from redis_rl.sanic import (
    BaseRateLimit,
    HeaderRateLimit,
    IPRateLimit,
    MemoryStorage,
    RedisStorage,
    UserRateLimit,
    throttle_rate,
)

_numbers = count()


@pytest.fixture
def app():
    return Sanic(f"app{next(_numbers)}", configure_logging=False)


@pytest.fixture(params=["redis", "memory"])
async def storage(request, server):
    if request.param == "memory":
        yield MemoryStorage()
        return
    storage = RedisStorage(redis.asyncio.Redis.from_url(server.url), deadline=PATIENT)
    yield storage
    await storage.aclose()


async def passes(app, times=1, headers=(), peer=CLIENT, user=None, own_end=None):
    def request():
        made = Request(b"/", Header(headers), "1.1", "GET", None, app)
        made.conn_info = SimpleNamespace(client_ip=peer, sockname=own_end)
        made.ctx.user = user
        return made

    return sum([await throttle_rate(request()) for _ in range(times)])


class TenantLimit(BaseRateLimit):
    def __init__(self, limit, window, storage):
        super().__init__(limit, window)
        self.storage = storage

    async def get_key(self, request):
        return request.headers.get("tenant")


async def test_no_list_means_no_limit(app):
    assert await passes(app, 3) == 3


async def test_built_ins_are_charged_all_or_nothing(app, storage):
    app.config.REQUEST_LIMITERS = [
        IPRateLimit(limit=5, window=60, storage=storage),
        HeaderRateLimit(header="X-API-Key", limit=2, window=60, storage=storage),
    ]
    assert [await passes(app, 4, {"x-api-key": key}) for key in "abc"] == [2, 2, 1]


async def test_anonymous_callers_do_not_share_a_quota(app, storage):
    app.config.REQUEST_LIMITERS = [UserRateLimit(limit=1, window=60, storage=storage)]
    assert [await passes(app, 2, peer=peer) for peer in (CLIENT, "192.0.2.1")] == [1, 1]
    assert [await passes(app, 2, user=SimpleNamespace(id=n)) for n in (0, 1, 1)] == [1, 1, 0]


async def test_anonymous_callers_can_be_denied(app, storage):
    app.config.REQUEST_LIMITERS = [UserRateLimit(9, 60, storage, missing="deny")]
    assert [await passes(app), await passes(app, user=SimpleNamespace(id=1))] == [0, 1]


async def test_lower_of_two_limits_on_one_key_holds(app, storage):
    app.config.REQUEST_LIMITERS = [IPRateLimit(limit, 60, storage) for limit in (4, 2, 3)]
    assert await passes(app, 5) == 2


async def test_shadow_limiter(app, storage):
    app.config.REQUEST_LIMITERS = [
        IPRateLimit(1, 60, storage, shadow=True),
        IPRateLimit(3, 60, storage),
    ]
    assert await passes(app, 5) == 3


@pytest.mark.parametrize(
    ("config", "header"),
    [
        ({"REAL_IP_HEADER": "x-real-ip"}, "X-Real-IP"),
        ({"PROXIES_COUNT": 1}, "X-Forwarded-For"),
        ({"RATE_LIMIT_TRUSTED_PROXIES": "10.0.0.0/8"}, "X-Forwarded-For"),
    ],
)
async def test_proxy_settings(app, config, header):
    app.config.update(config, REQUEST_LIMITERS=[IPRateLimit(1, 60, MemoryStorage())])
    values = ["2001:db8::1", "2001:db8::2", f"{CLIENT}:1", f"{CLIENT}:2", "junk", "more-junk"]
    results = [await passes(app, 1, {header: value}, "10.0.0.5") for value in values]
    assert results == [1, 0, 1, 0, 1, 0]


@pytest.mark.parametrize(("own_end", "quotas"), [(("192.0.2.80", 80), 1), ("/run/app", 2)])
async def test_client_that_reset_its_connection_is_no_unix_socket(app, own_end, quotas):
    app.config.REQUEST_LIMITERS = [IPRateLimit(1, 60, MemoryStorage())]
    forged = [{"X-Forwarded-For": f"198.51.100.{n}"} for n in (1, 2)]
    assert sum([await passes(app, 1, h, peer="", own_end=own_end) for h in forged]) == quotas


async def test_subclass_stops_the_list_at_its_refusal(app, storage):
    app.config.REQUEST_LIMITERS = [TenantLimit(2, 60, storage), IPRateLimit(5, 60, storage)]
    assert [await passes(app, 4, headers) for headers in ({"tenant": "a"}, {})] == [2, 2]
    assert await passes(app, 4, {"tenant": "b"}) == 1


async def test_subclass_of_a_built_in(app, storage):
    class PerTenantAndAddress(IPRateLimit):
        async def get_key(self, request):
            return await super().get_key(request) + request.headers["tenant"]

    app.config.REQUEST_LIMITERS = [PerTenantAndAddress(1, 60, storage)]
    assert [await passes(app, 2, {"tenant": tenant}) for tenant in "ab"] == [1, 1]


async def test_allow_that_compares_a_bare_count(app):
    class Counting(TenantLimit):
        async def allow(self, request):
            key = await self.get_key(request)
            return self.storage.incr(key, self.window) <= self.limit

    app.config.REQUEST_LIMITERS = [Counting(2, 60, MemoryStorage())]
    assert await passes(app, 4, {"tenant": "a"}) == 2


@pytest.mark.parametrize(("on_error", "expected"), [("allow", 4), ("deny", 0), ("local", 2)])
async def test_bare_count_on_redis(app, own_server, on_error, expected):
    class Counting(TenantLimit):
        async def allow(self, request):
            return await self.storage.incr(await self.get_key(request), self.window) <= self.limit

    storage = RedisStorage.from_url(own_server.url, deadline=PATIENT, on_error=on_error)
    app.config.REQUEST_LIMITERS = [Counting(2, 60, storage)]
    assert await passes(app, 4, {"tenant": "a"}) == 2
    assert own_server.client.execute_command("RL.FIXED", "a", 60) == 5
    own_server.stop()
    assert await passes(app, 4, {"tenant": "a"}) == expected
    with pytest.raises(LimiterError):
        await storage.incr("a", 60)
    await storage.aclose()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((-1, 60, MemoryStorage()), "limit"),
        ((1, 0, MemoryStorage()), "window"),
        ((1, 1, 0), "storage"),
    ],
)
def test_bad_limiter(arguments, cause):
    with pytest.raises((TypeError, ValueError), match=f"{cause} must be"):
        IPRateLimit(*arguments)


async def test_list_keeps_its_keys_and_the_primitives(app, server):
    storage = RedisStorage.from_url(server.url, deadline=PATIENT)
    server.client.execute_command("RL.FIXED", f"rl:{{ip:{CLIENT}}}:log:60000:name=a%3Ab", 60)
    app.config.REQUEST_LIMITERS = [
        IPRateLimit(3, 60, storage, name="a:b"),
        TenantLimit(9, 1, storage),
    ]
    assert await passes(app, 3, {"tenant": "t"}) == 2
    assert (server.calls("rl.fixed"), server.calls("rl.hit")) == (1 + 3 + 2, 0)
    await storage.aclose()


async def test_limiter_with_a_ban_is_refunded_when_a_plain_one_refuses(app, storage):
    by_key = HeaderRateLimit("X-API-Key", 1, 60, storage)
    app.config.REQUEST_LIMITERS = [IPRateLimit(3, 60, storage, ban=900), by_key]
    assert [await passes(app, 2, {"x-api-key": key}) for key in "abcd"] == [1, 1, 1, 0]
