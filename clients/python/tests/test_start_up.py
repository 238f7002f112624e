"""What is checked when an application starts."""

import asyncio
import inspect
from contextlib import suppress

import pytest
import trio
from fastapi import FastAPI
from starlette.applications import Starlette
from web import statuses

import redis_rl.starlette
from redis_rl import AsyncLimiter
from redis_rl.asgi import RateLimitMiddleware
from redis_rl.fastapi import install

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


async def test_bad_setting_stops_start_up():
    assert "fortnight" in await complaint(limited(FastAPI(), "1/fortnight"))
    assert await complaint(limited(limited(FastAPI(), "9/hour"), "3/hour")) == ""


async def test_install_finds_a_bad_setting_in_a_mounted_application():
    app = mounting(FastAPI(), limited(FastAPI(), "1/fortnight"))
    app.mount("/itself", app)
    install(app)
    assert "fortnight" in await complaint(app)


@pytest.mark.parametrize("setup", [install, lambda app: limited(app, "1/hour")])
def test_trio_gets_a_clear_error_at_start_up(setup):
    async def start():
        async def receive():
            return {"type": "lifespan.startup"}

        async def send(message):
            sent.append(message)

        with suppress(RuntimeError):
            await app({"type": "lifespan", "state": {}}, receive, send)

    app, sent = FastAPI(), []
    setup(app)
    trio.run(start)
    assert [message["type"] for message in sent] == ["lifespan.startup.failed"]
    assert "Trio" in sent[0]["message"]


def test_importing_patches_nothing():
    assert Starlette.__call__.__code__.co_filename == inspect.getfile(Starlette)


async def test_bad_variable_set_after_the_import(monkeypatch):
    monkeypatch.setenv("RATE_LIMIT_LIMIT", "lots")
    app = FastAPI()
    app.middleware("http")(redis_rl.starlette.rate_limit_middleware)
    install(app)
    assert "RATE_LIMIT_LIMIT" in await complaint(app)


async def test_checking_does_not_use_up_a_generator(async_limiter):
    app = FastAPI()
    app.add_middleware(RateLimitMiddleware, limiter=async_limiter, rules=iter(["1/hour"]))
    install(app)
    assert await complaint(app) == ""
    assert await statuses(app, 2) == [404, 429]
