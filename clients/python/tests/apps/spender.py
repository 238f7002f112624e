"""A worker that makes as many hits on a quota as each line says, and prints how many passed."""

import sys

from redis_rl import Limiter

limiter = Limiter.from_url(sys.argv[1], deadline=20)
for line in sys.stdin:
    hits = [limiter.hit("acme", sys.argv[2]) for _ in range(int(line))]
    print(sum(map(bool, hits)), flush=True)
