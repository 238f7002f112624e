"""The stores in memory. The core's own tests hold their answers to the module's."""

import random

from redis_rl import Limiter, MemoryStorage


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


def test_flood_of_identities_evicts_a_denied_caller_last():
    limiter = Limiter.from_url("memory://?max_keys=50")
    assert [bool(limiter.hit("guesser", "1/hour")) for _ in range(2)] == [True, False]
    for number in range(500):
        limiter.hit(number, "1/hour")
    assert not limiter.hit("guesser", "1/hour")
    assert [bool(limiter.peek(number, "1/hour")) for number in (0, 499)] == [True, False]


def test_cleanup_drops_the_expired_keys():
    clock = Clock()
    storage = MemoryStorage(clock=clock)
    storage.incr("lasting", 86_400)
    for n in range(5000):
        clock.now += 1
        storage.incr(f"key {n}", 10)
    clock.now += 30
    storage.cleanup_expired(10)
    assert storage.key_count == 1
    assert storage.incr("lasting", 86_400) == 2


def test_flood_of_live_keys_is_bounded():
    storage = MemoryStorage(max_keys=100, clock=Clock())
    for n in range(1000):
        storage.incr(f"key {n}", 10)
    assert 50 <= storage.key_count <= 200


async def test_storage_keeps_one_count_whatever_the_limit():
    storage = MemoryStorage(clock=Clock())
    assert [(await storage.hit("k", limit, 60)).remaining for limit in (5, 9, 2)] == [4, 7, 0]
