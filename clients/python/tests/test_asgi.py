"""The middleware's policies, with a chosen peer address."""

import asyncio
import time
from types import SimpleNamespace
from uuid import UUID

import pytest
from starlette.applications import Starlette
from starlette.authentication import SimpleUser, UnauthenticatedUser
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import JSONResponse
from starlette.routing import Route
from web import CLIENT, get, hello, statuses

from redis_rl import UNLIMITED, Identity, Refusal, Rule, by_header, by_path, by_user
from redis_rl import envelope_refusal as envelope
from redis_rl.asgi import RateLimitMiddleware, install


@pytest.fixture
def limited(async_limiter):
    def build(*rules, app=hello, **options):
        return RateLimitMiddleware(app, limiter=async_limiter, rules=rules, **options)

    return build


def with_scope(app, **fields):
    return lambda scope, receive, send: app({**scope, **fields}, receive, send)


async def test_headers_and_refusal(limited):
    app = limited("9/day", "1/hour")
    before = time.time()
    served, refused = await get(app), await get(app)
    for response in (served, refused):
        assert response.headers["x-ratelimit-limit"] == "1"
        assert response.headers["x-ratelimit-remaining"] == "0"
        assert before + 3599 < int(response.headers["x-ratelimit-reset"]) < time.time() + 3602
    assert "retry-after" not in served.headers
    wait = int(refused.headers["retry-after"])
    assert 3500 < wait <= 3600
    assert (refused.status_code, refused.headers["content-type"]) == (429, "application/json")
    assert refused.json() == {"detail": "Too many requests", "retry_after": wait, "rule": "1/hour"}


async def test_no_retry_after_when_it_can_never_fit(limited):
    response = await get(limited("0/hour"))
    assert response.status_code == 429
    assert "retry-after" not in response.headers


async def test_headers_can_be_switched_off(limited):
    app = limited("1/hour", headers=False)
    served, refused = await get(app), await get(app)
    assert not [name for name in (*served.headers, *refused.headers) if "ratelimit" in name]
    assert "retry-after" in refused.headers


async def test_refusal_can_be_replaced(limited):
    async def teapot(decision):
        return Refusal(418, b"no", {"Content-Type": "text/plain"})

    await get(limited("1/hour"))
    response = await get(limited("1/hour", refusal=teapot))
    assert (response.status_code, response.text) == (418, "no")
    assert response.headers["content-type"] == "text/plain"
    response = await get(limited("1/hour", refusal=envelope))
    assert (response.status_code, response.json()["code"]) == (200, 1)
    assert response.headers["cache-control"] == "no-store"


async def test_forged_header_from_an_untrusted_peer(limited, caplog):
    app = limited("2/hour")
    forged = [{"X-Forwarded-For": f"198.51.100.{n}"} for n in range(4)]
    responses = [await get(app, peer="10.0.0.5", headers=headers) for headers in forged]
    assert [response.status_code for response in responses] == [200, 200, 429, 429]
    (record,) = caplog.records
    assert "trusted_proxies" in record.getMessage()


@pytest.mark.parametrize(
    "trust",
    [
        {"trusted_proxies": "10.0.0.0/8, ::1"},
        {"trusted_proxies": ["::ffff:10.0.0.0/104"]},
        {"trusted_hops": 1},
    ],
)
async def test_trusted_proxy(limited, server, trust):
    headers = [("X-Forwarded-For", "198.51.100.1"), ("X-Forwarded-For", CLIENT)]
    await get(limited("2/hour", **trust), peer="10.0.0.5", headers=headers)
    assert server.stored_keys() == [f"rl:{{ip:{CLIENT}}}"]


async def test_allow_list_judges_the_exact_client(limited):
    app = limited("0/hour", allow=["192.0.2.0/24", "2001:db8::1"])
    peers = ["192.0.2.9", "::ffff:192.0.2.9", "2001:db8::1", "2001:db8::2"]
    assert [(await get(app, peer=peer)).status_code for peer in peers] == [200, 200, 200, 429]
    assert (await get(app, headers={"X-Forwarded-For": "192.0.2.9"})).status_code == 429


async def test_exempt_paths(limited):
    app = limited("0/hour", exempt=["/health", "/static/*"])
    paths = ["/health", "/static/a/b", "/healthy", "/static", "/static/%2e%2e/login"]
    assert [(await get(app, path)).status_code for path in paths] == [200, 200, 429, 429, 429]


@pytest.mark.parametrize(
    ("missing", "expected"),
    [
        ("address", [200, 429, 200]),
        ("shared", [200, 429, 429]),
        ("skip", [200, 200, 200]),
        ("deny", [429, 429, 429]),
    ],
)
async def test_missing_identity(limited, missing, expected):
    # The address rule has the same window, and must not get the same key.
    app = limited("9/hour", Rule("1/hour", key=by_header("X-API-Key"), missing=missing))
    peers = [CLIENT, CLIENT, "192.0.2.1"]
    assert [(await get(app, peer=peer)).status_code for peer in peers] == expected
    assert await statuses(app, 2, headers={"x-api-key": CLIENT}) == [200, 429]


@pytest.mark.parametrize(
    ("fields", "identity"),
    [
        ({"user": SimpleUser("ann")}, "user:ann"),
        ({"user": UnauthenticatedUser()}, f"no-user:{CLIENT}"),
        ({"state": {"user": SimpleNamespace(id=0)}}, "user:0"),
        ({"state": {"user": {"id": 7}}}, "user:7"),
        ({"state": {"user": UUID(int=7)}}, f"user:{UUID(int=7)}"),
        ({"state": {"user": {"sub": "u1"}}}, "user:u1"),
        ({"state": {"user": SimpleNamespace(pk=3, username="ann")}}, "user:3"),
        ({"state": {"user": {"username": "ann"}}}, "user:ann"),
        ({}, f"no-user:{CLIENT}"),
    ],
)
async def test_by_user(limited, server, fields, identity):
    await get(with_scope(limited(Rule("1/hour", key=by_user)), **fields))
    assert server.stored_keys() == [f"rl:{{{identity}}}"]


async def test_by_path(limited):
    app = limited(Rule("1/hour", key=by_path))
    requests = [("/a", CLIENT), ("/%61?q=1", "192.0.2.1"), ("/b", CLIENT)]
    assert [(await get(app, path, peer=p)).status_code for path, p in requests] == [200, 429, 200]


async def test_tiers_and_costs_from_callbacks(limited):
    async def plan_limit(request):
        await asyncio.sleep(0)
        return {"pro": 50}.get(request.headers.get("X-Plan"))

    async def team(request):
        return request.query_params.get("team")

    def pages(request):
        return int(request.query_params.get("pages", 1))

    app = limited(Rule("5/hour", key=team, limit=plan_limit, cost=pages))
    free = await get(app, "/?team=a&pages=2")
    pro = await get(app, "/?team=b&pages=20", headers={"x-plan": "pro"})
    assert [r.headers["x-ratelimit-remaining"] for r in (free, pro)] == ["3", "30"]
    assert (await get(app, f"/?team=a&pages={10**30}")).status_code == 400
    assert (await get(app, "/?team=a&pages=-5")).status_code == 400
    assert (await get(app, "/?team=a&pages=abc")).status_code == 400
    assert (await get(app, "/?team=a&pages=6")).status_code == 429
    assert (await get(app, "/?team=a")).headers["x-ratelimit-remaining"] == "2"


async def test_period_end_from_a_callback(limited):
    end = int(time.time()) + 5000
    response = await get(limited(Rule("5/month", algorithm="quota", period_end=lambda _: end)))
    assert int(response.headers["x-ratelimit-reset"]) == pytest.approx(end, abs=30)


async def test_ban_and_lifting_it(limited, async_limiter):
    rule = Rule("1/minute", ban=900)
    app = limited(rule)
    await get(app)
    assert (await get(app)).headers["retry-after"] == "900"
    await async_limiter.reset(Identity("ip", CLIENT), rule)
    assert (await get(app)).status_code == 200


async def test_shadow_rule_is_invisible(limited):
    response = await get(limited(Rule("0/hour", shadow=True)))
    assert response.status_code == 200
    assert "x-ratelimit-limit" not in response.headers


async def test_nested_middlewares_show_the_tightest_rule(limited):
    app = limited("9/day", app=limited("3/hour"))
    responses = [await get(app) for _ in range(4)]
    assert [response.status_code for response in responses] == [200, 200, 200, 429]
    assert responses[0].headers.get_list("x-ratelimit-remaining") == ["2"]


async def test_key_that_only_a_request_reveals_as_shared_is_charged_once(limited):
    app = limited("3/hour", Rule("3/hour", key=lambda request: request.client.identity))
    assert await statuses(app, 4) == [200, 200, 200, 429]


async def test_handler_can_refund(async_limiter):
    async def cached(request):
        return JSONResponse(await async_limiter.refund(request.state.rate_limit))

    middleware = Middleware(RateLimitMiddleware, limiter=async_limiter, rules=["1/hour"])
    app = Starlette(routes=[Route("/", cached)], middleware=[middleware])
    assert await statuses(app, 3) == [200] * 3
    assert "x-ratelimit-limit" in (await get(app, "/absent")).headers


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({}, "Internal Server Error"),
        ({"debug": True}, "ZeroDivisionError"),
        ({"exception_handlers": {500: lambda *_: JSONResponse("sorry", 500)}}, "sorry"),
    ],
)
async def test_every_error_page_has_the_headers(async_limiter, options, text):
    app = Starlette(routes=[Route("/", lambda request: 1 / 0)], **options)
    app.add_middleware(RateLimitMiddleware, limiter=async_limiter, rules=["2/hour"])
    app.add_middleware(CORSMiddleware)
    install(app)
    response = await get(app)
    assert (response.status_code, response.headers["x-ratelimit-remaining"]) == (500, "1")
    assert text in response.text


async def test_callback_can_use_a_starlette_request(async_limiter, server):
    def key(request):
        return f"{request.client.host}{request.url.path}{request.cookies['a']}"

    app = Starlette()
    app.add_middleware(RateLimitMiddleware, limiter=async_limiter, rules=Rule("1/hour", key=key))
    await get(app, headers={"Cookie": "a=b"})
    assert server.stored_keys() == [f"rl:{{id:{CLIENT}/b}}"]


@pytest.mark.parametrize(
    ("own_end", "status"),
    [(("192.0.2.80", 80), 429), (("127.0.0.1", 80), 200), (("/run/app", None), 200), (None, 200)],
)
async def test_client_that_reset_its_connection_is_no_unix_socket(limited, own_end, status):
    app = with_scope(limited("0/hour", allow="10.0.0.1"), client=None, server=own_end)
    assert (await get(app, headers={"X-Forwarded-For": "10.0.0.1"})).status_code == status


async def test_websocket_is_closed_where_it_cannot_be_answered(limited):
    sent = asyncio.Queue()
    received = asyncio.Queue()
    received.put_nowait({"type": "websocket.connect"})
    scope = {"type": "websocket", "path": "/", "headers": [], "client": None}
    await limited("0/hour")(scope, received.get, sent.put)
    assert sent.get_nowait() == {"type": "websocket.close", "code": 1013}


async def test_user_without_an_id_is_an_error(limited):
    app = with_scope(limited("1/hour", key=by_user), user={"email": "ann@example.com"})
    with pytest.raises(TypeError, match="by_user\\(callback\\)"):
        await app({"type": "http", "method": "GET", "path": "/", "headers": []}, None, None)


@pytest.mark.parametrize(
    ("key", "requests"),
    [
        (by_path, [("/files/a.zip", ""), ("/files//a.zip", ""), ("/files/%2e/a.zip/", "")]),
        (by_header("Authorization"), [("/", "Bearer t"), ("/", "bearer t"), ("/", "Bearer  t")]),
    ],
)
async def test_one_identity_however_it_is_spelt(limited, key, requests):
    app = limited("2/hour", key=key)
    responses = [await get(app, path, headers={"Authorization": value}) for path, value in requests]
    assert [response.status_code for response in responses] == [200, 200, 429]


@pytest.mark.parametrize(
    ("cost", "status"),
    [("2.5", 400), ("abc", 400), ("", 400), ("nan", 400), ("1e999", 400), ("2.0", 200)],
)
async def test_cost_from_the_query_is_never_a_500(limited, server, cost, status):
    for read in (str, float):
        app = limited("9/hour", cost=lambda request, read=read: read(request.query_params["n"]))
        assert (await get(app, f"/?n={cost}")).status_code == status
    assert bool(server.stored_keys()) == (status == 200)


async def test_limit_callback_can_say_unlimited(limited, server):
    assert await statuses(limited(Rule("0/hour", limit=lambda _: UNLIMITED)), 2) == [200, 200]
    assert server.stored_keys() == []


async def test_rule_that_a_request_meets_twice_is_charged_once(limited):
    assert await statuses(limited("3/hour", app=limited("3 per 60 minutes")), 4) == [200] * 3 + [
        429
    ]


async def test_lower_limit_of_one_named_rule_holds(limited, async_limiter):
    assert await statuses(limited("api=9/hour", app=limited("api=2/hour")), 4) == [
        200,
        200,
        429,
        429,
    ]
    assert (await async_limiter.usage(Identity("ip", CLIENT))).rules[0].used == 2


async def test_methods_and_skip(limited):
    async def is_internal(request):
        return "x-internal" in request.headers

    app = limited("0/hour", methods=" get, post", skip=is_internal)
    names = ["GET", "HEAD", "POST", "PUT"]
    assert [(await get(app, method=name)).status_code for name in names] == [429, 429, 429, 200]
    assert (await get(app, headers={"X-Internal": "1"})).status_code == 200


async def test_refund_if(limited):
    async def answer(scope, receive, send):
        await JSONResponse("", int(scope["path"][1:]))(scope, receive, send)

    app = limited("2/hour", app=answer, refund_if=lambda status: status != 401)
    paths = ["/200", "/crash", "/401", "/200", "/401", "/200"]
    assert [(await get(app, p)).status_code for p in paths] == [200, 500, 401, 200, 401, 429]


@pytest.mark.parametrize(("theirs", "limit"), [("4999", "9"), ("3", "5000")])
async def test_upstreams_headers_appear_once(limited, theirs, limit):
    upstream = JSONResponse(
        "", headers={"X-RateLimit-Limit": "5000", "X-RateLimit-Remaining": theirs}
    )
    response = await get(limited("9/hour", app=upstream))
    assert response.headers.get_list("x-ratelimit-limit") == [limit]


async def test_ietf_headers(limited):
    response = await get(limited("api=100/minute", headers=" IETF", app=limited("500/hour")))
    assert dict(response.headers) == {
        "ratelimit-policy": '"api";q=100;w=60',
        "ratelimit": '"api";r=99;t=60;a=99;w=60',
    }


@pytest.mark.parametrize("ending", ["last byte", "crash", "disconnect", "cancel"])
async def test_slot_is_held_until_the_response_ends(limited, async_limiter, ending):
    started, go_on, is_ended = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def stream(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": b"a", "more_body": True})
        started.set()
        await go_on.wait()
        if ending == "crash":
            raise RuntimeError("a bug in the handler")
        await (receive() if ending == "disconnect" else send({"type": "http.response.body"}))
        is_ended.set()
        await asyncio.sleep(60)  # After the last byte, this must not keep the slot.

    async def ignore(*_):
        return {"type": "http.disconnect"}

    scope = {"type": "http", "method": "GET", "path": "/", "headers": [], "client": (CLIENT, 1)}
    task = asyncio.create_task(limited("1 concurrent", app=stream)(scope, ignore, ignore))
    await started.wait()
    assert (await get(limited("1 concurrent"))).json()["rule"] == "1 concurrent"
    if ending == "cancel":
        task.cancel()
    go_on.set()
    if ending == "disconnect":
        await is_ended.wait()
        assert await statuses(limited("1 concurrent"), 1) == [429], "its handler is still at work"
        task.cancel()
    await (is_ended.wait() if ending == "last byte" else asyncio.wait([task]))
    assert await statuses(limited("1 concurrent"), 2) == [200, 200]
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
