"""The per-route dependency."""

from typing import Annotated

import pytest
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import BaseModel
from web import CLIENT, get, statuses

from redis_rl import AsyncLimiter, Decision, Identity, Rule, by_user, envelope_refusal
from redis_rl.asgi import RateLimitMiddleware
from redis_rl.fastapi import RateLimit, RateLimitExceeded, install


async def hello():
    return "hello"


def app_with(*limits, path="/", endpoint=hello, is_installed=True):
    app = FastAPI()
    if is_installed:
        install(app)
    app.add_api_route(path, endpoint, dependencies=[Depends(limit) for limit in limits])
    return app


@pytest.mark.parametrize("is_installed", [True, False])
async def test_value_is_the_decision(async_limiter, is_installed):
    limit = RateLimit(async_limiter, "2/hour")

    async def remaining(decision: Annotated[Decision, Depends(limit)]):
        return decision.remaining

    app = app_with(endpoint=remaining, is_installed=is_installed)
    first, _, refused = [await get(app) for _ in range(3)]
    assert (first.json(), first.headers["x-ratelimit-remaining"]) == (1, "1")
    assert (refused.status_code, refused.headers["x-ratelimit-remaining"]) == (429, "0")
    assert refused.json()["retry_after"] == int(refused.headers["retry-after"])
    assert "parameters" not in app.openapi()["paths"]["/"]["get"]


async def test_key_holds_the_method_and_the_whole_template(async_limiter, server):
    limit = [Depends(RateLimit(async_limiter, "1/hour"))]
    items = APIRouter(dependencies=limit)
    items.add_api_route("/{id}", hello, methods=["GET", "HEAD", "POST"])
    api, app, tenant = APIRouter(prefix="/api"), FastAPI(), FastAPI()
    api.include_router(items, prefix="/users")
    api.include_router(items, prefix="/orders")
    app.include_router(api, prefix="/v1")
    tenant.include_router(items, prefix="/items")
    app.mount("/fixed", tenant)
    app.mount("/t/{tenant}", tenant)

    for root in ("/v1/api/users", "/v1/api/orders", "/fixed/items", "/t/a/items"):
        assert [(await get(app, f"{root}/{n}")).status_code for n in (1, 2)] == [200, 429]
    assert (await get(app, "/t/b/items/1")).status_code == 429
    assert (await get(app, "/v1/api/users/1", method="HEAD")).status_code == 429
    assert (await get(app, "/v1/api/users/1", method="POST")).status_code == 200
    assert [rule.partition(" on ")[2] for rule in server.stored_rules()] == [
        "GET/fixed/items/{id}",
        "GET/t/{tenant}/items/{id}",
        "GET/v1/api/orders/{id}",
        "GET/v1/api/users/{id}",
        "POST/v1/api/users/{id}",
    ]
    await async_limiter.reset(Identity("ip", CLIENT), "1/hour", route="GET/v1/api/users/{id}")
    assert (await get(app, "/v1/api/users/1")).status_code == 200


async def test_group_shares_a_quota(async_limiter):
    limit = RateLimit(async_limiter, "1/hour", group="search")
    assert (await get(app_with(limit, path="/a"), "/a")).status_code == 200
    assert (await get(app_with(limit, path="/b"), "/b")).status_code == 429


async def test_two_limits_on_a_route(async_limiter):
    app = app_with(RateLimit(async_limiter, "3/hour"), RateLimit(async_limiter, "9/day"))
    assert (await get(app)).headers.get_list("x-ratelimit-limit") == ["3"]
    assert await statuses(app, 3) == [200, 200, 429]


async def test_user_from_a_path_parameter(async_limiter, server):
    rule = Rule("1/hour", key=by_user(lambda request: request.path_params["name"]))
    await get(app_with(RateLimit(async_limiter, rule), path="/{name}"), "/ann")
    assert server.stored_rules() == ["rl:{user:ann} 1/hour on GET/{name}"]


async def absent():
    raise HTTPException(404)


async def stream():
    return StreamingResponse(iter([b"a", b"b"]))


async def needs_a_number(number: int):
    return number


async def crash():
    raise RuntimeError("a bug in the handler")


@pytest.mark.parametrize(
    ("endpoint", "status"), [(absent, 404), (stream, 200), (needs_a_number, 422), (crash, 500)]
)
async def test_every_response_has_the_headers(async_limiter, endpoint, status):
    response = await get(app_with(RateLimit(async_limiter, "2/hour"), endpoint=endpoint))
    assert (response.status_code, response.headers["x-ratelimit-remaining"]) == (status, "1")


async def test_non_standard_methods_share_a_quota(async_limiter, server):
    app = FastAPI(dependencies=[Depends(RateLimit(async_limiter, "1/hour"))])
    app.add_api_route("/", hello, methods=["PURGE", "LOCK"])
    assert [(await get(app, method=name)).status_code for name in ("PURGE", "LOCK")] == [200, 429]
    assert [rule.partition(" on ")[2] for rule in server.stored_rules()] == ["OTHER/"]


@pytest.mark.skipif(not hasattr(FastAPI, "frontend"), reason="only recent versions serve one")
async def test_frontend_files_share_a_quota(async_limiter, tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.js").touch()
    app = FastAPI(dependencies=[Depends(RateLimit(async_limiter, "1/hour"))])
    app.frontend("/ui", directory=tmp_path)
    assert [(await get(app, f"/ui/{name}.js")).status_code for name in "ab"] == [200, 429]


async def test_refund_where_no_rule_applied(async_limiter):
    limit = RateLimit(async_limiter, "0/hour", allow=CLIENT)

    async def login(attempt: Annotated[Decision, Depends(limit)]):
        return await async_limiter.refund(attempt), await async_limiter.settle(attempt, 1)

    assert (await get(app_with(endpoint=login))).json() == [False, False]


async def test_shares_the_address_and_the_headers_with_the_middleware(async_limiter):
    app = app_with(RateLimit(async_limiter, "1/hour"))
    app.add_middleware(RateLimitMiddleware, limiter=async_limiter, rules="9/hour", trusted_hops=1)
    responses = [await get(app, headers={"X-Forwarded-For": f"192.0.2.{n}"}) for n in (1, 2, 1)]
    assert [response.status_code for response in responses] == [200, 200, 429]
    assert [r.headers.get_list("x-ratelimit-limit") for r in responses] == [["1"]] * 3


async def test_refusal_can_be_replaced(async_limiter):
    response = await get(app_with(RateLimit(async_limiter, "0/hour", refusal=envelope_refusal)))
    assert (response.status_code, response.json()["ok"]) == (200, False)


@pytest.mark.parametrize("caught", [429, RateLimitExceeded])
async def test_exception_handler_wins(async_limiter, caught):
    app = app_with(RateLimit(async_limiter, "0/hour"))
    app.add_exception_handler(caught, lambda _, error: JSONResponse(error.decision.limit, 420))
    response = await get(app)
    assert (response.status_code, response.json()) == (420, 0)


async def test_request_that_a_route_refuses_is_not_charged_by_the_middleware(async_limiter):
    app = app_with(RateLimit(async_limiter, "1/hour"))
    app.add_middleware(RateLimitMiddleware, limiter=async_limiter, rules="5/month; 1 concurrent")
    responses = [await get(app) for _ in range(7)]
    assert [response.json()["rule"] for response in responses[1:]] == ["1/hour"] * 6
    assert (await async_limiter.peek(Identity("ip", CLIENT), "5/month")).remaining == 4


async def test_limits_of_two_mounts_and_of_a_router_are_separate(async_limiter):
    app, inner = FastAPI(), FastAPI(dependencies=[Depends(RateLimit(async_limiter, "100/hour"))])
    inner.add_api_route("/", hello, dependencies=[Depends(RateLimit(async_limiter, "3/hour"))])
    inner.add_middleware(RateLimitMiddleware, limiter=async_limiter, rules="4/hour")
    app.add_middleware(RateLimitMiddleware, limiter=async_limiter, rules="50/hour")
    app.mount("/inner", inner)
    assert await statuses(app, 5, "/absent") == [404] * 5
    assert await statuses(app, 4, "/inner/") == [200, 200, 200, 429]


async def test_route_replaces_the_default(async_limiter):
    app = FastAPI(dependencies=[Depends(RateLimit(async_limiter, "1/hour", default=True))])
    router = APIRouter()
    router.add_api_route("/plain", hello)
    router.add_api_route("/own", hello, dependencies=[Depends(RateLimit(async_limiter, "3/hour"))])
    app.include_router(router, prefix="/a")
    app.include_router(
        router, prefix="/b", dependencies=[Depends(RateLimit(async_limiter, "2/day"))]
    )
    served = [
        (await statuses(app, 4, path)).count(200) for path in ("/a/plain", "/a/own", "/b/plain")
    ]
    assert served == [1, 3, 2]


async def test_default_stays_for_the_methods_that_a_limit_leaves_out(async_limiter):
    app = FastAPI(dependencies=[Depends(RateLimit(async_limiter, "1/hour", default=True))])
    posts = Depends(RateLimit(async_limiter, "2/hour", methods=["POST"]))
    app.add_api_route("/", hello, methods=["GET", "POST"], dependencies=[posts])
    assert await statuses(app, 3) == [200, 429, 429]
    assert await statuses(app, 3, method="POST") == [200, 200, 429]


async def claims(request: Request, token: str):
    request.state.user = {"sub": token}
    return request.state.user


async def test_user_from_a_dependency(async_limiter, caplog):
    app = app_with(RateLimit(async_limiter, "1/hour", user=Depends(claims)))
    assert [(await get(app, f"/?token={name}")).status_code for name in "aba"] == [200, 200, 429]
    assert not caplog.records


async def test_key_from_a_dependency(async_limiter, server):
    async def team(team: str | None = None):
        return team

    app = app_with(RateLimit(async_limiter, "1/hour", key=Depends(team)))
    for path in ("/?team=7", "/"):
        await get(app, path)
    assert server.stored_keys() == ["rl:{id:7}", f"rl:{{no-id:{CLIENT}}}"]


@pytest.mark.parametrize("is_installed", [True, False])
async def test_user_that_appears_after_the_limiter_is_logged_once(
    async_limiter, caplog, is_installed
):
    async def handler(user: Annotated[dict, Depends(claims)]):
        return user

    limit = RateLimit(async_limiter, Rule("9/hour", key=by_user))
    await statuses(app_with(limit, endpoint=handler, is_installed=is_installed), 3, "/?token=a")
    (record,) = caplog.records
    assert (record.levelname, "user=Depends" in record.getMessage()) == ("ERROR", True)


@pytest.mark.parametrize("is_installed", [True, False])
async def test_slot_is_freed_after_each_request(async_limiter, is_installed):
    limit = RateLimit(async_limiter, "1 concurrent")
    for endpoint, status in ((stream, 200), (crash, 500), (needs_a_number, 422)):
        app = app_with(limit, endpoint=endpoint, is_installed=is_installed)
        assert await statuses(app, 2) == [status] * 2


class Order(BaseModel):
    count: int


async def test_only_the_middleware_counts_a_malformed_body(async_limiter):
    async def order(order: Order):
        return order

    malformed = {"method": "POST", "content": b"{", "headers": {"Content-Type": "application/json"}}
    app = FastAPI(dependencies=[Depends(RateLimit(async_limiter, "1/hour"))])
    app.add_api_route("/", order, methods=["POST"])
    app.add_middleware(RateLimitMiddleware, limiter=async_limiter, rules="2/hour")
    assert await statuses(app, 3, **malformed) == [422, 422, 429]


def test_openapi_has_the_429_where_a_limit_applies():
    limiter = AsyncLimiter.from_url("memory://")
    app, router = app_with(RateLimit(limiter, "1/hour"), path="/own"), APIRouter()
    for path in ("/plain", "/health"):
        router.add_api_route(path, hello, methods=["POST"])
    app.include_router(router, prefix="/api")

    def limited():
        app.openapi_schema = None
        paths = app.openapi()["paths"].items()
        return [
            path for path, item in paths for each in item.values() if "429" in each["responses"]
        ]

    assert limited() == ["/own"]
    app.add_middleware(RateLimitMiddleware, limiter=limiter, rules="2/hour", exempt=["/api/health"])
    assert limited() == ["/own", "/api/plain"]
