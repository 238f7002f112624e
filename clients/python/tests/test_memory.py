"""The parser and the memory store against the module's answers, with time passed in."""

import json
import os
import random
import re

import pytest
from servers import PROJECT

from redis_rl import Limiter, MemoryStorage, Rule
from redis_rl._rules.policy import parse_policy
from redis_rl._rules.rule import as_rules
from redis_rl._stores.memory import Memory

VECTORS = json.loads((PROJECT.parent / "vectors/policies.json").read_text(encoding="utf-8"))
OPTIONAL = "name", "burst", "call_limit", "ban_ms", "lease_ms", "zone", "until_ms", "scope"
UNSET = {**dict.fromkeys(OPTIONAL), "cost": 1, "months": 0}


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


@pytest.mark.parametrize("row", VECTORS["policies"], ids=lambda row: row["policy"][:40])
def test_policy(row):
    def fields(terms):
        return {
            **vars(terms),
            "limit": terms.rate_limit,
            "months": terms.months if terms.algorithm == "quota" else 0,
            "lease_ms": terms.lease_ms if terms.is_concurrent else None,
        }

    parsed = [rule.terms for rule in as_rules(row["policy"])]
    # What the client sends must mean the same as what it was given.
    for rules in (parsed, parse_policy(";".join(terms.text for terms in parsed))):
        for terms, expected in zip(rules, row["rules"], strict=True):
            expected = {**UNSET, **expected, "id": None}
            assert {name: fields(terms).get(name) for name in expected} == expected


def test_rules_share_a_count_where_the_modules_do():
    pairs = {
        (expected["id"], terms.identity)
        for row in VECTORS["policies"]
        for terms, expected in zip(parse_policy(row["policy"]), row["rules"], strict=True)
    }
    assert len(pairs) == len(dict(pairs)) == len({identity for _, identity in pairs})


@pytest.mark.parametrize("row", VECTORS["bad_policies"], ids=lambda row: row["policy"][:40])
def test_bad_policy(row):
    with pytest.raises(ValueError, match=re.escape(row["mentions"])):
        Rule(row["policy"])


@pytest.mark.parametrize("history", VECTORS["histories"], ids=lambda history: history["name"])
def test_history(history):
    clock, receipts = Clock(), {}
    memory = Memory(clock=clock)
    for index, (time_ms, command, expected) in enumerate(history["steps"]):
        clock.now = time_ms / 1000
        words = [
            re.sub(r"\$\d+", lambda found: receipts[found[0]], word).encode() for word in command
        ]
        if isinstance(expected, dict):
            with pytest.raises(ValueError):
                memory.execute(words)
            continue
        reply = json.loads(json.dumps(memory.execute(words), default=bytes.decode))
        if expected[0] == f"${index}" and reply[0] != "-":
            receipts[expected[0]], reply[0] = reply[0], expected[0]
        assert reply == expected, (index, command)


def test_key_with_too_many_rules_denies_as_the_module_does(server):
    memory = Memory(clock=Clock())
    for number in range(1030):
        words = [b"RL.HIT", b"k", b"1/%ds" % (600 + number)]
        assert memory.execute(words) == server.client.execute_command(*words, "NOW", 1000)


def test_flood_of_identities_evicts_a_denied_caller_last():
    limiter = Limiter.from_url("memory://?max_keys=50")
    assert [bool(limiter.hit("guesser", "1/hour")) for _ in range(2)] == [True, False]
    for number in range(500):
        limiter.hit(number, "1/hour")
    assert not limiter.hit("guesser", "1/hour")
    assert [bool(limiter.peek(number, "1/hour")) for number in (0, 499)] == [True, False]


def test_expired_keys_go_without_cleanup():
    clock = Clock()
    storage = MemoryStorage(clock=clock)
    storage.incr("lasting", 86_400)
    for n in range(5000):
        clock.now += 1
        storage.incr(f"key {n}", 10)
    assert storage.key_count < 100
    clock.now += 10
    storage.cleanup_expired(10)
    assert storage.key_count == 1
    assert storage.incr("lasting", 86_400) == 2


def test_flood_of_live_keys_is_bounded():
    storage = MemoryStorage(max_keys=100, clock=Clock())
    for n in range(1000):
        storage.incr(f"key {n}", 10)
    assert storage.key_count == 100


async def test_storage_keeps_one_count_whatever_the_limit():
    storage = MemoryStorage(clock=Clock())
    assert [(await storage.hit("k", limit, 60)).remaining for limit in (5, 9, 2)] == [4, 7, 0]


RULES = [
    "a=6/10s",
    "a=9/10s ban 7s",
    "5/4s slide",
    "b=8/6s bucket",
    "b=8/6s burst 3",
    "q=7/10s quota",
    "2 concurrent lease 9s",
    "3/5s shadow",
    "1 concurrent shadow",
    "4/day quota in Asia/Tokyo cost 2",
]


@pytest.mark.parametrize("seed", range(int(os.environ.get("RL_SEEDS", 4))))
def test_random_history_has_the_modules_answers(server, seed):
    choose, clock, hits = random.Random(seed), Clock(), []
    memory, clock.now = Memory(clock=clock), 1_800_000_000

    def send(*words, receipts=(None, None)):
        def with_receipt(receipt):
            return [str(word).encode() for word in words] + [receipt] * bool(receipt)

        timed = () if words[0] == "RL.RESET" else ("NOW", clock.now)
        ours = memory.execute(with_receipt(receipts[0]))
        theirs = server.client.execute_command(*with_receipt(receipts[1]), *timed)
        if "EACH" not in words:
            assert ours == theirs, words
            return None
        assert (ours[0] == b"-", ours[1:]) == (theirs[0] == b"-", theirs[1:]), words
        return ours[0], theirs[0]

    for _ in range(300):
        clock.now += choose.choice([0, 0, 0.125, 0.5, 1, 3])
        by_count = {parse_policy(rule)[0].identity: rule for rule in choose.sample(RULES, 3)}
        rules = list(by_count.values())[: choose.randint(1, 3)]
        cost, luck = ("COST", choose.choice([0, 1, 1, 2, 4])), choose.random()
        if luck < 0.6 or not hits:
            mode = choose.choice([(), (), (), ("PEEK",), ("FORCE",), ("WAIT", 8)])
            hits.append(
                (";".join(rules), send("RL.HIT", "k", ";".join(rules), "EACH", *cost, *mode))
            )
        elif luck < 0.85:
            policy, receipts = hits.pop(choose.randrange(-min(len(hits), 4), 0))
            mode = choose.choice(["SETTLE", "SETTLE", "RENEW", "RELEASE"])
            send("RL.HIT", "k", policy, "EACH", *cost, mode, receipts=receipts)
        elif luck < 0.89:
            send("RL.OVERRIDE", "k", rules[0], choose.choice([0, 2, 20]), choose.choice([0, 5]))
        elif luck < 0.92:
            send(
                *choose.choice([("RL.BAN", "k", 2), ("RL.RESET", "k"), ("RL.RESET", "k", rules[0])])
            )
        else:
            send("RL.USAGE", "k")


def test_late_refund_takes_nothing_from_a_close_neighbour():
    clock = Clock()
    limiter = Limiter(Memory(clock=clock))
    first = limiter.hit("u", "9/day")
    clock.now += 0.01
    limiter.hit("u", "9/day", cost=3)
    clock.now += 86_399.995
    limiter.hit("u", "9/day")
    limiter.hit("u", "9/day")
    limiter.refund(first)
    assert limiter.peek("u", "9/day").remaining == 4
