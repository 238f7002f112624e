"""Run with `gunicorn --workers 4 flask_app:app`."""

import os
from unicodedata import normalize

from flask import Flask, request

from redis_rl import Limiter, Rule
from redis_rl.flask import RateLimiter

app = Flask(__name__)
limiter = Limiter.from_url(os.environ.get("REDIS_URL", "redis://localhost"))
limits = RateLimiter(app, limiter=limiter, rules="1000/minute", default="10/minute; 1000/day")

by_name = Rule(
    "3/minute ban 15m",
    key=lambda request: normalize("NFKC", request.form.get("name", "")).strip().casefold(),
)


# Only failed attempts count, against the name and against the address.
@app.post("/login")
@limits.limit(by_name, "5/minute", refund_if=lambda status: status < 400)
def login():
    if request.form.get("password") != "sesame":
        return "Wrong name or password", 401
    return "Welcome"


@app.get("/search")
def search():
    return {"results": []}
