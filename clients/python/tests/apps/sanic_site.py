"""A Sanic application with a middleware of its own, and one with `install`."""

import asyncio
import os
from types import SimpleNamespace

from sanic import Sanic, json

from redis_rl import by_user
from redis_rl.sanic import (
    HeaderRateLimit,
    IPRateLimit,
    PathRateLimit,
    RateLimiter,
    RedisStorage,
    UserRateLimit,
    install,
    throttle_rate,
)


def site(name, **options):
    app = Sanic(name)
    deadline = os.environ["RATE_LIMIT_DEADLINE_SECONDS"]
    app.ctx.storage = RedisStorage.from_url(os.environ["REDIS_URL"], deadline=deadline, **options)

    @app.on_request
    async def authenticate(request):
        if "user" in request.args:
            request.ctx.user = SimpleNamespace(id=request.args.get("user"))

    @app.get("/stream")
    async def stream(request):
        response = await request.respond()
        await response.send("first ")
        await response.send("last")
        await response.eof()

    @app.get("/crash")
    async def crash(request):
        raise RuntimeError("a bug in the handler")

    @app.route("/<anything:path>", methods=["GET", "OPTIONS"])
    async def hello(request, anything):
        return json("hello")

    return app


def by_hand():
    app = site("by_hand")
    app.config.REQUEST_LIMITERS = [IPRateLimit(limit=100, window=3600, storage=app.ctx.storage)]

    @app.middleware("request")
    async def throttle(request):
        if not await throttle_rate(request):
            return json({"error": "too many requests"}, status=429)
        return None

    return app


def installed():
    app = site("installed", on_error="deny")
    storage = app.ctx.storage
    app.config.REQUEST_LIMITERS = [
        IPRateLimit(limit=4, window=3600, storage=storage),
        UserRateLimit(limit=2, window=3600, storage=storage, missing="skip"),
        HeaderRateLimit(header="X-API-Key", limit=3, window=3600, storage=storage),
        PathRateLimit(limit=5, window=3600, storage=storage),
    ]
    install(app)
    return app


def adapted():
    app = site("adapted")
    limits = RateLimiter(
        app, limiter=app.ctx.storage.limiter, rules="1 concurrent", default="2/hour", key=by_user
    )

    @app.get("/users/<id:int>")
    @limits.limit("3/hour", refund_if=lambda status: status == 404)
    async def user(request, id):
        return json(request.ctx.rate_limit.remaining, 200 if id else 404)

    @app.get("/endless")
    async def endless(request):
        response = await request.respond()
        await response.send("first\n")
        await asyncio.sleep(600)

    return app
