import json
import os

from fastapi import FastAPI

from redis_rl import AsyncLimiter
from redis_rl.asgi import RateLimitMiddleware

app = FastAPI()
app.add_middleware(
    RateLimitMiddleware,
    limiter=AsyncLimiter.from_url("redis://127.0.0.1:1"),
    **json.loads(os.environ["OPTIONS"]),
)
