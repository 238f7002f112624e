"""Run with `uvicorn fastapi_app:app`, or all in one with `make demo`."""

import os
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException

from redis_rl import AsyncLimiter, Decision, Rule, by_header
from redis_rl.asgi import RateLimitMiddleware
from redis_rl.fastapi import RateLimit

limiter = AsyncLimiter.from_url(os.environ.get("REDIS_URL", "redis://localhost"))

app = FastAPI()
app.add_middleware(
    RateLimitMiddleware,
    limiter=limiter,
    rules=["5/10s", Rule("1000/day", key=by_header("X-API-Key"))],
    exempt=["/health"],
)

login_limit = RateLimit(limiter, Rule("2/minute", ban=900))


@app.get("/")
async def hello() -> dict[str, str]:
    return {"hello": "world"}


@app.get("/health")
async def health() -> str:
    return "ok"


@app.post("/login")
async def login(pin: str, attempt: Annotated[Decision, Depends(login_limit)]) -> str:
    if pin != "1234":
        raise HTTPException(401, "Wrong PIN")
    # Only failed attempts count towards the ban.
    await limiter.refund(attempt)
    return "welcome"
