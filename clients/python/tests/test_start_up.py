"""What is checked across middlewares and dependencies when an application starts."""

import asyncio
from contextlib import suppress

import pytest
from fastapi import APIRouter, Depends, FastAPI
from web import hello, statuses

import redis_rl.starlette
from redis_rl import AsyncLimiter, Rule
from redis_rl.asgi import RateLimitMiddleware
from redis_rl.fastapi import RateLimit

URL = "redis://127.0.0.1:1"


async def complaint(app):
    """What the application tells its server at start-up; empty if all is well."""
    events, replies = asyncio.Queue(), asyncio.Queue()
    for event in ("startup", "shutdown"):
        events.put_nowait({"type": f"lifespan.{event}"})
    with suppress(ValueError):
        await app({"type": "lifespan", "state": {}}, events.get, replies.put)
    return replies.get_nowait().get("message", "")


def limited(app, rule, url=URL, **options):
    limiter = AsyncLimiter.from_url(url, **options)
    app.add_middleware(RateLimitMiddleware, limiter=limiter, rules=[rule])
    return app


def mounting(app, inner):
    app.mount("/inner", inner)
    return app


def limit(rule, **options):
    return Depends(RateLimit(AsyncLimiter.from_url(URL), rule, **options))


def routed(on_router, on_route):
    app, router = FastAPI(), APIRouter()
    router.add_api_route("/", lambda: "hello", dependencies=[on_route])
    app.include_router(router, prefix="/api", dependencies=[on_router])
    return app


@pytest.mark.parametrize(
    "app",
    [
        limited(limited(FastAPI(), "9/hour"), "3/hour"),
        mounting(limited(FastAPI(), "9/hour"), limited(FastAPI(), "3/hour")),
        routed(limit("9/hour"), limit("3/hour")),
        routed(limit("9/hour", group="a"), limit("3/hour", group="a")),
        mounting(FastAPI(), routed(limit("9/hour"), Depends(lambda _=limit("3/hour"): None))),  # noqa: B008
    ],
    ids=["middlewares", "mount", "router", "group", "nested"],
)
async def test_shared_key_stops_start_up(app):
    assert "would share a key" in await complaint(app)


def test_shared_key_in_wrapped_middlewares():
    limiter = AsyncLimiter.from_url(URL)
    inner = RateLimitMiddleware(hello, limiter=limiter, rules="3/hour")
    with pytest.raises(ValueError, match="would share a key"):
        RateLimitMiddleware(inner, limiter=limiter, rules="9/hour")


@pytest.mark.parametrize(
    "app",
    [
        limited(limited(FastAPI(), "9/hour"), Rule("3/hour", name="inner")),
        limited(limited(FastAPI(), "9/hour"), "3/hour", prefix="inner:"),
        limited(limited(FastAPI(), "9/hour"), "3/hour", url=f"{URL}/1"),
        limited(routed(limit("9/hour", group="a"), limit("3/hour")), "5/hour"),
        routed(*[limit("9/hour")] * 2),
        mounting(*[FastAPI()] * 2),
    ],
    ids=["name", "prefix", "database", "routes", "one dependency", "mounted in itself"],
)
async def test_separate_keys_start(app):
    assert await complaint(app) == ""


async def test_bad_setting_in_a_mounted_application():
    assert "fortnight" in await complaint(mounting(FastAPI(), limited(FastAPI(), "1/fortnight")))


async def test_bad_variable_set_after_the_import(monkeypatch):
    monkeypatch.setenv("RATE_LIMIT_LIMIT", "lots")
    app = FastAPI()
    app.middleware("http")(redis_rl.starlette.rate_limit_middleware)
    assert "RATE_LIMIT_LIMIT" in await complaint(app)


async def test_checking_does_not_use_up_a_generator(async_limiter):
    app = FastAPI()
    app.add_middleware(RateLimitMiddleware, limiter=async_limiter, rules=iter(["1/hour"]))
    assert await complaint(app) == ""
    assert await statuses(app, 2) == [404, 429]
