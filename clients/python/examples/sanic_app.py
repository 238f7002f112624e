"""Run with `sanic sanic_app:app`."""

import os

from sanic import HTTPResponse, Request, Sanic, json

from redis_rl.sanic import HeaderRateLimit, IPRateLimit, RedisStorage, install

storage = RedisStorage.from_url(os.environ.get("REDIS_URL", "redis://localhost"))

app = Sanic("example")
app.config.REQUEST_LIMITERS = [
    IPRateLimit(limit=5, window=10, storage=storage),
    HeaderRateLimit(header="X-API-Key", limit=500, window=60, storage=storage),
]
install(app)


@app.get("/")
async def hello(request: Request) -> HTTPResponse:
    return json({"hello": "world"})
