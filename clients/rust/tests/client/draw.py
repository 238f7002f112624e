"""Draws on a quota for the Rust tests: reads a number of hits, prints how many were allowed."""

import sys

from redis_rl import Limiter, Rule

url, identity, rate, algorithm = sys.argv[1:]
limiter = Limiter.from_url(url, deadline=60, on_error="deny")
rule = Rule(rate, algorithm=algorithm, name="a:b")
for line in sys.stdin:
    allowed = sum(limiter.hit(identity, rule).allowed for _ in range(int(line)))
    print(allowed, flush=True)
