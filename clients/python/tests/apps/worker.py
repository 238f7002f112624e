"""One of several processes that share a vendor's rate. It prints when each of its turns came."""

import sys
import time

from redis_rl import Limiter

limiter = Limiter.from_url(sys.argv[1], deadline=20)
print("ready", flush=True)
input()
for _ in range(4):
    with limiter.acquire("vendor", "10/second burst 1", timeout=30):
        print(time.time())
