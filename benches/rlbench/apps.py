"""One trivial route, bare and behind each limiter, as factories for uvicorn and gunicorn.

Every limiter counts by client address, sends its headers, and refuses if Redis fails.
"""

import os

from fastapi import FastAPI
from flask import Flask

_RATE = f"{os.environ['LIMIT']}/minute"


async def _index() -> dict[str, bool]:
    return {"ok": True}


def bare() -> FastAPI:
    app = FastAPI()
    app.add_api_route("/", _index)
    return app


def rl(policy: str = _RATE) -> FastAPI:
    from redis_rl import AsyncLimiter
    from redis_rl.asgi import RateLimitMiddleware

    app = bare()
    limiter = AsyncLimiter.from_url(os.environ["REDIS_URL"], on_error="deny")
    app.add_middleware(RateLimitMiddleware, limiter=limiter, rules=policy)
    return app


def rl_three_rules() -> FastAPI:
    return rl(f"1000000000/second; {_RATE}; 1000000000/day quota")


def redis_sdk() -> FastAPI:
    from redis_fastapi import FastAPIRedis

    app = bare()
    # It reads REDIS_URL itself.
    FastAPIRedis(app).lifespan().rate_limiting(global_rate=_RATE, fail_closed=True)
    return app


def slowapi() -> FastAPI:
    from slowapi import Limiter
    from slowapi.middleware import SlowAPIASGIMiddleware
    from slowapi.util import get_remote_address

    app = bare()
    app.state.limiter = Limiter(
        get_remote_address,
        default_limits=[_RATE],
        headers_enabled=True,
        storage_uri=os.environ["REDIS_URL"],
    )
    app.add_middleware(SlowAPIASGIMiddleware)
    return app


def bare_flask() -> Flask:
    app = Flask(__name__)
    app.add_url_rule("/", "index", lambda: {"ok": True})
    return app


def rl_flask() -> Flask:
    from redis_rl import Limiter
    from redis_rl.flask import RateLimiter

    app = bare_flask()
    limiter = Limiter.from_url(os.environ["REDIS_URL"], on_error="deny")
    RateLimiter(app, limiter=limiter, default=_RATE)
    return app


def flask_limiter() -> Flask:
    from flask_limiter import Limiter
    from flask_limiter.util import get_remote_address

    app = bare_flask()
    Limiter(
        get_remote_address,
        app=app,
        default_limits=[_RATE],
        headers_enabled=True,
        storage_uri=os.environ["REDIS_URL"],
    )
    return app
