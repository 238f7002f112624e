"""What the limiters do when Redis fails."""

import logging
import threading
import time

import pytest
from servers import FAULTS, HOST, PATIENT, Redis, Relay, eventually

from redis_rl import LimiterError, Rule, WaitTimeoutError

RULE = "1000/hour"


def messages(caplog):
    return [record.getMessage() for record in caplog.records if record.name == "redis_rl"]


@pytest.mark.parametrize("fault", FAULTS)
def test_policy_applies_and_limiting_resumes(make_limiter, own_server, caplog, fault):
    limiter = make_limiter(
        own_server.url, on_error="allow", deadline=0.5 if fault == "frozen" else PATIENT
    )
    eventually(lambda: not limiter.hit("u", RULE).degraded)
    caplog.clear()
    with getattr(own_server, fault)():
        started = time.monotonic()
        allowed = [limiter.hit("u", RULE) for _ in range(30)]
        denied = limiter.hit("u", Rule(RULE, on_error="deny"))
        local = [limiter.hit("u", Rule("2/day", on_error="local")) for _ in range(3)]
        # One deadline for each of these hits would be 17 seconds.
        assert time.monotonic() - started < 15
        assert all(decision.allowed and decision.degraded for decision in allowed)
        assert (denied.allowed, denied.degraded, denied.retry_after) == (False, True, 1)
        assert [(d.allowed, d.degraded) for d in local] == [(True, True)] * 2 + [(False, True)]
        assert len(messages(caplog)) == 1
    eventually(lambda: not limiter.hit("u", RULE).degraded)
    assert "unavailable" in messages(caplog)[0]
    assert "resumed" in messages(caplog)[-1]


def test_recovery_needs_no_traffic(make_limiter, own_server):
    limiter = make_limiter(own_server.url)
    with own_server.stopped():
        assert limiter.hit("u", RULE).degraded
    eventually(lambda: own_server.calls("ping") >= 2)
    time.sleep(0.5)
    assert not limiter.hit("u", RULE).degraded


def test_missing_module_is_an_error_that_says_what_to_do(make_limiter, own_server, caplog):
    with own_server.without_the_module():
        assert make_limiter(own_server.url).hit("alice", RULE).degraded
    (record,) = [record for record in caplog.records if record.name == "redis_rl"]
    assert record.levelno == logging.ERROR
    assert "--loadmodule" in record.getMessage()
    assert "alice" not in caplog.text


def test_wrong_password_stays_out_of_the_log(make_limiter, tmp_path, caplog):
    with Redis(tmp_path, "--requirepass", "right") as server:
        limiter = make_limiter(f"redis://:hunter2@{HOST}:{server.port}", on_error="deny")
        assert not limiter.hit("u", RULE)
    assert "password" in caplog.text
    assert "hunter2" not in caplog.text


def test_one_bad_key_is_no_outage(limiter, server, caplog):
    server.client.lpush("rl:{id:bad}", "x")
    for remaining in range(999, 994, -1):
        assert limiter.hit("bad", RULE).degraded
        assert limiter.hit("good", RULE).remaining == remaining
    (message,) = messages(caplog)
    assert "WRONGTYPE" in message


def test_flapping_server_does_not_flood_the_log(make_limiter, own_server, caplog):
    limiter = make_limiter(own_server.url)
    for _ in range(30):
        with own_server.full():
            assert limiter.hit("u", RULE).degraded
        assert not limiter.hit("u", RULE).degraded
    assert len(messages(caplog)) == 10


def test_lost_reply_is_not_charged_twice(make_limiter, server):
    with Relay(server) as relay:
        # Built this way, a redis-py client retries by default.
        limiter = make_limiter(make_limiter.api.Redis(host=HOST, port=relay.port), on_error="allow")
        assert limiter.hit("u", RULE).remaining == 999
        relay.cut_at_next_reply = True
        lost = limiter.hit("u", RULE)
        assert lost.degraded
        assert not limiter.refund(lost)
        assert limiter.hit("u", RULE).remaining == 997


def test_late_reply_goes_to_nobody(make_limiter, server):
    with Relay(server) as relay:
        limiter = make_limiter(relay.url, deadline=0.3)
        eventually(lambda: not limiter.peek("other", RULE).degraded)
        relay.replies_flow.clear()
        assert limiter.hit("slow", "5/hour").degraded
        relay.replies_flow.set()
        first_answer = eventually(lambda: not (d := limiter.peek("other", "9/hour")).degraded and d)
    assert first_answer.remaining == 9
    eventually(lambda: make_limiter(server.url).peek("slow", "5/hour").remaining == 4)


def test_closed_idle_connection_costs_no_hit(make_limiter, own_server):
    limiter = make_limiter(own_server.url)
    for remaining in range(999, 994, -1):
        assert limiter.hit("u", RULE).remaining == remaining
        assert own_server.client.client_kill_filter(_type="normal", skipme=True) == 1
        time.sleep(0.01)


def test_local_fallback_has_bans_refunds_and_all_or_nothing(make_limiter, own_server):
    limiter = make_limiter(own_server.url)
    rules = Rule("2/minute", ban=900), Rule("10/hour", name="hourly")
    own_server.stop()
    assert limiter.refund(limiter.hit("u", *rules))
    assert limiter.settle(limiter.hit("u", *rules), hourly=4)
    assert limiter.hit("u", *rules)
    assert limiter.hit("u", *rules).retry_after == 900
    assert limiter.peek("u", rules[1]).remaining == 5
    assert not limiter.hit("u", rules[1], Rule("5/day", on_error="deny"))
    assert limiter.peek("u", rules[1]).remaining == 5


def test_shadow_rule_never_refuses_in_an_outage(make_limiter, own_server):
    own_server.stop()
    assert make_limiter(own_server.url, on_error="deny").hit("u", Rule(RULE, shadow=True))


def test_reset_raises(make_limiter, own_server):
    own_server.stop()
    with pytest.raises(LimiterError):
        make_limiter(own_server.url).reset("u", RULE)


def test_wait_outlasts_an_outage(make_limiter, own_server):
    limiter = make_limiter(own_server.url)
    own_server.stop()
    with pytest.raises(WaitTimeoutError, match="Redis is unavailable"):
        limiter.wait("u", RULE, timeout=0.15)
    restart = threading.Timer(0.2, own_server.start)
    restart.start()
    decision = limiter.wait("u", RULE, timeout=60)
    restart.join()
    assert (decision.degraded, decision.remaining) == (False, 999)


def test_local_fallback_refunds_hits_that_it_merged(make_limiter, own_server):
    limiter = make_limiter(own_server.url)
    own_server.stop()
    first = limiter.hit("u", "5/month")
    time.sleep(0.02)
    limiter.hit("u", "5/month")
    assert limiter.refund(first)
    assert limiter.peek("u", "5/month").remaining == 4


def test_by_default_each_process_goes_on_limiting(make_limiter, own_server):
    limiter = make_limiter(own_server.url)
    with own_server.without_the_module():
        decisions = [limiter.hit("u", "2/hour; 2 concurrent") for _ in range(3)]
    assert [(d.allowed, d.degraded) for d in decisions] == [(True, True)] * 2 + [(False, True)]
    # A receipt from local memory is never taken to Redis.
    assert limiter.refund(decisions[0])
    assert own_server.calls("rl.hit") == 0


@pytest.mark.parametrize("fault", ["unreachable", "full", "read_only"])
def test_settlement_that_did_not_run_is_kept(make_limiter, tmp_path, fault):
    with Redis(tmp_path) as server:
        limiter = make_limiter(server.url)
        decision = limiter.hit("u", RULE, cost=100)
        with getattr(server, fault)():
            assert [limiter.settle(decision, 300), limiter.settle(decision, 300)] == [True, False]
        eventually(lambda: limiter.usage("u").rules[0].used == 300)


def test_settlement_that_may_have_run_is_not_sent_again(make_limiter, server):
    with Relay(server) as relay:
        limiter = make_limiter(relay.url)
        decision = limiter.hit("u", RULE, cost=100)
        relay.cut_at_next_reply = True
        assert [limiter.settle(decision, 300), limiter.settle(decision, 300)] == [False, False]
        assert limiter.usage("u").rules[0].used == 300
