"""`MemoryStorage`, with time passed in."""

import random

from redis_rl import MemoryStorage


class Clock:
    now = 1000.0

    def __call__(self):
        return self.now


def test_incr_counts_what_the_module_counts(server):
    clock, generator = Clock(), random.Random(1)
    storage = MemoryStorage(clock=clock)
    for _ in range(500):
        clock.now += generator.choice([0, 0, 0.125, 0.5, 2, 60])
        key = generator.choice("ab")
        expected = server.client.execute_command("RL.FIXED", key, 60, "NOW", clock.now)
        assert storage.incr(key, 60) == expected


async def test_hit_decides_as_the_module_does(server):
    clock, generator = Clock(), random.Random(2)
    storage = MemoryStorage(clock=clock)
    for _ in range(500):
        clock.now += generator.choice([0, 0.125, 1, 8, 30])
        limit = generator.choice([0, 2, 5])
        verdict = (await storage.hit("k", limit, 60)).tightest
        fields = [
            verdict.allowed,
            verdict.remaining,
            verdict.retry_after_ms,
            verdict.reset_after_ms,
        ]
        command = "RL.FIXED", "k", 60, "NOW", clock.now, "LIMIT", limit
        assert fields == server.client.execute_command(*command)


def test_expired_keys_go_without_cleanup():
    clock = Clock()
    storage = MemoryStorage(clock=clock)
    storage.incr("lasting", 86_400)
    for n in range(5000):
        clock.now += 1
        storage.incr(f"key {n}", 10)
    assert storage.key_count == 11
    clock.now += 10
    storage.cleanup_expired(10)
    assert storage.key_count == 1
    assert storage.incr("lasting", 86_400) == 2


def test_flood_of_live_keys_is_bounded():
    storage = MemoryStorage(max_keys=100, clock=Clock())
    storage.incr("lasting", 86_400)
    for n in range(1000):
        storage.incr(f"key {n}", 10)
    assert storage.key_count == 100
    assert storage.incr("lasting", 86_400) == 2
