"""Usage: service.py URL ADDRESS API_KEY

Calls a limited WSGI service once, and prints the status and what remains.
"""

import sys
from wsgiref.util import setup_testing_defaults

from redis_rl import Limiter, Rule, by_header
from redis_rl.wsgi import RateLimitMiddleware


def service(environ, start_response):
    start_response("200 OK", [])
    return [b""]


def report(status, headers, exc_info=None):
    remaining = {name.lower(): value for name, value in headers}["x-ratelimit-remaining"]
    print(status.split()[0], remaining)


url, address, key = sys.argv[1:]
rules = ["5/hour", Rule("3/hour", name="api", key=by_header("X-API-Key"))]
app = RateLimitMiddleware(service, limiter=Limiter.from_url(url, deadline=60), rules=rules)
environ = {"REMOTE_ADDR": address, "HTTP_X_API_KEY": key}
setup_testing_defaults(environ)
list(app(environ, report))
