"""A metered language-model API. Run with `uvicorn metered_api:app`, or all in one: `make demo`."""

import asyncio
import os
from collections.abc import AsyncIterator
from typing import Annotated, NamedTuple

from fastapi import Depends, FastAPI, Header, HTTPException
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from redis_rl import UNLIMITED, AsyncLimiter, Decision, Identity
from redis_rl.asgi import RateLimitMiddleware
from redis_rl.fastapi import RateLimit, install

POLICY = "requests=5/minute; tokens=1000/minute; monthly=20000/month quota; streams=3 concurrent"
PLANS = {"free": {}, "pro": {"requests": 600, "tokens": 90_000, "monthly": UNLIMITED}}


class Account(NamedTuple):
    id: str
    plan: str


class Chat(BaseModel):
    prompt: str
    max_tokens: int = Field(100, ge=1)


ACCOUNTS = {"free-key": Account("ann", "free"), "pro-key": Account("bob", "pro")}

limiter = AsyncLimiter.from_url(os.environ.get("REDIS_URL", "redis://localhost"))
app = FastAPI()
# This one also counts what never reaches the route's limit: wrong keys and malformed bodies.
app.add_middleware(RateLimitMiddleware, limiter=limiter, rules="1200/minute", exempt=["/health"])
install(app)


async def account(x_api_key: Annotated[str, Header()]) -> Account:
    if x_api_key not in ACCOUNTS:
        raise HTTPException(401, "Unknown API key")
    return ACCOUNTS[x_api_key]


async def plan_limits(caller: Annotated[Account, Depends(account)]) -> dict:
    return PLANS[caller.plan]


async def estimate(chat: Chat) -> dict:
    most = len(chat.prompt.split()) + chat.max_tokens
    return {"tokens": most, "monthly": most}


metered = RateLimit(
    limiter, POLICY, user=Depends(account), limit=Depends(plan_limits), cost=Depends(estimate)
)


async def model(chat: Chat) -> AsyncIterator[str]:
    """Stands in for a model. It says the prompt backwards, one word for each token."""
    for word in chat.prompt.split()[::-1][: chat.max_tokens]:
        await asyncio.sleep(0.05)
        yield word + "\n"


@app.post("/chat")
async def complete(
    chat: Chat, decision: Annotated[Decision, Depends(metered)]
) -> StreamingResponse:
    async def stream() -> AsyncIterator[str]:
        used = len(chat.prompt.split())
        try:
            async for token in model(chat):
                used += 1
                yield token
        finally:  # Also when the caller disconnects.
            await limiter.settle(decision, tokens=used, monthly=used)

    return StreamingResponse(stream(), media_type="text/plain")


@app.get("/usage")
async def usage(caller: Annotated[Account, Depends(account)]) -> dict:
    rules = (await limiter.usage(Identity("user", caller.id))).rules
    return {rule.name: {"used": rule.used, "limit": rule.limit} for rule in rules}


@app.get("/health")
async def health() -> str:
    return "ok"
