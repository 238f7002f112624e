"""For gevent's workers. A fifth of the deadline is less than the server's distance."""

import os

from flask import Flask, g

from redis_rl import Limiter
from redis_rl.flask import RateLimiter

app = Flask(__name__)
RateLimiter(app, limiter=Limiter.from_url(os.environ["REDIS_URL"], deadline=0.9), rules="999/hour")
app.add_url_rule("/", "decision", lambda: repr(g.rate_limit))
