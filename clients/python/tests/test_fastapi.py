"""The per-route dependency."""

from typing import Annotated

import pytest
from fastapi import APIRouter, Depends, FastAPI, HTTPException
from fastapi.responses import JSONResponse, StreamingResponse
from web import CLIENT, get, statuses

from redis_rl import Decision, Identity, Rule, by_user, envelope_refusal
from redis_rl.asgi import RateLimitMiddleware
from redis_rl.fastapi import RateLimit, RateLimitExceeded


async def hello():
    return "hello"


def app_with(*limits, path="/", endpoint=hello):
    app = FastAPI()
    app.add_api_route(path, endpoint, dependencies=[Depends(limit) for limit in limits])
    return app


async def test_value_is_the_decision(async_limiter):
    limit = RateLimit(async_limiter, "2/hour")

    async def remaining(decision: Annotated[Decision, Depends(limit)]):
        return decision.remaining

    app = app_with(endpoint=remaining)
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
    assert [key.partition("route=")[2] for key in server.stored_keys()] == [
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
    assert server.stored_keys() == ["rl:{user:ann}:log:3600000:route=GET/{name}"]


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
    assert [key.rpartition("=")[2] for key in server.stored_keys()] == ["OTHER/"]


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
