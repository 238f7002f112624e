"""A service of one page, limited by API key. It prints its port, and serves until it is stopped."""

import sys
from wsgiref.simple_server import WSGIRequestHandler, make_server

from redis import Redis, RedisCluster
from redis_rl import Limiter, by_header
from redis_rl.wsgi import RateLimitMiddleware


class Quiet(WSGIRequestHandler):
    def log_message(self, *arguments):
        pass


def page(environ, start_response):
    start_response("200 OK", [])
    return [b""]


url, layout, policy = sys.argv[1:]
client = (RedisCluster if layout == "cluster" else Redis).from_url(url)
limiter = Limiter(client, deadline=60, on_error="deny")
app = RateLimitMiddleware(page, limiter=limiter, rules=policy, key=by_header("X-API-Key"))
server = make_server("127.0.0.1", 0, app, handler_class=Quiet)
print(server.server_port, flush=True)
server.serve_forever()
