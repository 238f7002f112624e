"""Every ASGI integration, each under its own path."""

import asyncio
import logging
import os
import time

import redis.asyncio
from fastapi import APIRouter, Depends, FastAPI, WebSocket
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import StreamingResponse

from redis_rl import AsyncLimiter, Rule, by_header, by_path
from redis_rl.asgi import RateLimitMiddleware
from redis_rl.fastapi import RateLimit, install
from redis_rl.starlette import rate_limit_middleware

logging.basicConfig(level=logging.INFO)

URL = os.environ["REDIS_URL"]
app = FastAPI()
install(app)
released = asyncio.Event()


def limiter(name, **options):
    deadline = os.environ["RATE_LIMIT_DEADLINE_SECONDS"]
    return AsyncLimiter.from_url(URL, prefix=f"{name}:", **{"deadline": deadline, **options})


def site(name, *dependencies):
    router = APIRouter(dependencies=[Depends(dependency) for dependency in dependencies])

    @router.get("/block")
    async def block():
        time.sleep(1.2)

    @router.get("/stream")
    async def stream():
        async def chunks():
            yield b"first\n"
            await released.wait()
            yield b"last\n"

        return StreamingResponse(chunks())

    @router.get("/crash")
    async def crash():
        raise RuntimeError("a bug in the handler")

    @router.websocket("/socket")
    async def echo(socket: WebSocket):
        await socket.accept()
        async for text in socket.iter_text():
            await socket.send_text(text)

    @router.get("/{anything:path}")
    async def hello():
        return "hello"

    mounted = FastAPI(openapi_url=None)
    mounted.include_router(router)
    app.mount(f"/{name}", mounted)
    return mounted


def guarded(name, rules, exempt=None, **options):
    mounted = site(name)
    mounted.add_middleware(
        RateLimitMiddleware, limiter=limiter(name, **options), rules=rules, exempt=exempt
    )
    return mounted


def with_cors(mounted):
    mounted.add_middleware(CORSMiddleware, allow_origins=["*"], allow_methods=["*"])


@app.get("/release")
async def release():
    released.set()


guarded("middleware", ["100/hour"], exempt=["/health"], on_error="allow")
guarded("strict", ["100/hour"], on_error="deny")
guarded("hasty", ["3/hour"], exempt=["/block"], deadline=1)
guarded("two", ["2/hour"])
guarded("keyed", [Rule("2/hour", key=by_header("X-API-Key")), Rule("999/hour", key=by_path)])
with_cors(guarded("cors", ["2/hour"]))
site("dependency", RateLimit(limiter("dependency", on_error="allow"), "100/hour"))
site("two-per-route", RateLimit(limiter("two-per-route"), "2/hour"))

environment = site("environment")
environment.state.redis = redis.asyncio.Redis.from_url(URL)
environment.middleware("http")(rate_limit_middleware)
with_cors(environment)
