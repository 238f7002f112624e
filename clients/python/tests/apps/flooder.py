"""One of several processes that a caller floods. It prints how many requests it served."""

import sys

from redis_rl import Limiter
from redis_rl.wsgi import RateLimitMiddleware

url, requests = sys.argv[1:]
limiter = Limiter.from_url(url, deadline=20)
app = RateLimitMiddleware(lambda *_: [b"served"], limiter=limiter, rules="100/hour")
environ = {"REQUEST_METHOD": "GET", "REMOTE_ADDR": "203.0.113.7"}
print(sum(app({**environ}, lambda *_: None) == [b"served"] for _ in range(int(requests))))
