"""The verbs, on both limiters and both stores."""

import time
from collections import Counter
from datetime import datetime, timedelta, timezone

import pytest
from prometheus_client import CollectorRegistry
from servers import HOST, Redis

from redis_rl import UNLIMITED, Identity, Limiter, Rule
from redis_rl.prometheus import PrometheusMetrics

ALGORITHMS = ["log", "slide", "bucket", "quota"]


@pytest.fixture
def limiter(any_limiter):
    return any_limiter


def yearly(limit, algorithm="log", **options):
    """A rule whose window or period does not end during a test."""
    if algorithm == "quota":
        options["period_end"] = time.time() + 86_400
    return Rule(f"{limit}/year", algorithm=algorithm, **options)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_hit_peek_and_reset(limiter, algorithm):
    rule = yearly(3, algorithm)
    assert limiter.peek("u", rule).remaining == 3
    decisions = [limiter.hit("u", rule) for _ in range(4)]
    assert [(bool(d), d.remaining) for d in decisions] == [
        (True, 2),
        (True, 1),
        (True, 0),
        (False, 0),
    ]
    assert decisions[0].retry_after == 0
    assert 0 < decisions[3].retry_after <= decisions[3].reset_after
    assert not any(decision.degraded for decision in decisions)
    assert not limiter.peek("u", rule)
    assert limiter.hit("someone else", rule)
    limiter.reset("u", rule)
    assert limiter.hit("u", rule).remaining == 2


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_refund_happens_once(limiter, algorithm):
    rule = yearly(10, algorithm)
    limiter.hit("u", rule, cost=4)
    decision = limiter.hit("u", rule, cost=3)
    assert [limiter.refund(decision), limiter.refund(decision)] == [True, False]
    assert not limiter.refund(limiter.hit("u", rule, cost=7))
    assert not limiter.refund(limiter.peek("u", rule))
    assert limiter.peek("u", rule).remaining == 6


def test_late_refund_spares_newer_hits(limiter):
    old = limiter.hit("v", "5/minute")
    time.sleep(0.3)
    before_newer = time.monotonic()
    limiter.hit("v", "5/minute")
    limiter.refund(old)
    left = limiter.peek("v", "5/minute")
    assert left.remaining == 4
    assert left.reset_after >= 60 - (time.monotonic() - before_newer) - 0.01


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(("true_cost", "remaining"), [(10, 90), (40, 60), (55, 45), (500, 0)])
def test_settle(limiter, algorithm, true_cost, remaining):
    calls, tokens = Rule("5/hour"), yearly(100, algorithm, name="tokens")
    if algorithm == "bucket":
        tokens = Rule("100/30 days", algorithm="bucket", name="tokens")
    decision = limiter.hit("team", calls, tokens, cost={"tokens": 40})
    assert limiter.settle(decision, tokens=true_cost)
    assert not limiter.settle(decision, tokens=0)
    assert not limiter.refund(decision)
    assert [v.remaining for v in limiter.peek("team", calls, tokens).verdicts] == [4, remaining]


def test_cost_as_a_keyword_of_settle(limiter):
    assert limiter.settle(limiter.hit("u", "10/hour"), cost=4)
    rules = "10/hour", Rule("10/day", name="cost")
    assert limiter.settle(limiter.hit("u", *rules), cost=3)
    assert [verdict.remaining for verdict in limiter.peek("u", *rules).verdicts] == [5, 7]


def test_bad_settlement_can_be_tried_again(limiter):
    decision = limiter.hit("u", "10/hour", cost=5)
    with pytest.raises(ValueError, match="has that name"):
        limiter.settle(decision, tokens=1)
    with pytest.raises(ValueError, match="true cost"):
        limiter.settle(decision)
    assert limiter.settle(decision, 2)
    assert limiter.peek("u", "10/hour").remaining == 8


def test_rules_are_charged_all_or_nothing_in_one_command(make_limiter, server):
    limiter = make_limiter(server.url)
    decisions = [limiter.hit("u", "10/minute", "30/hour") for _ in range(12)]
    assert sum(map(bool, decisions)) == 10
    assert server.calls("rl.hit") == 12
    assert limiter.peek("u", "30/hour").remaining == 20


def test_every_algorithm_in_one_command(limiter):
    rules = [yearly(5 + n, algorithm, ban=60) for n, algorithm in enumerate(ALGORITHMS)]
    decision = limiter.hit("u", *rules, cost=2)
    assert [verdict.remaining for verdict in decision.verdicts] == [3, 4, 5, 6]
    assert limiter.refund(decision)
    assert [verdict.remaining for verdict in limiter.peek("u", *rules).verdicts] == [5, 6, 7, 8]


def test_figures_are_those_of_the_tightest_rule(limiter):
    rules = ["9/day", "1/minute", "1/hour"]
    assert limiter.hit("u", *rules).limit == 1
    denied = limiter.hit("u", *rules)
    assert denied.rule.label == "1/hour"
    assert 3500 < denied.retry_after <= 3600


def test_hit_that_can_never_fit(limiter):
    decision = limiter.hit("u", "5/minute", cost=6)
    assert (decision.allowed, decision.retry_after) == (False, None)


def test_retrying_does_not_lengthen_the_wait(limiter):
    limiter.hit("u", "1/hour")
    waits = [limiter.hit("u", "1/hour").retry_after for _ in range(20)]
    assert waits == sorted(waits, reverse=True)


def test_named_rule_keeps_its_count_when_its_limit_is_raised(limiter):
    limiter.hit("u", "api=2/hour", cost=2)
    assert limiter.hit("u", "api=5/hour").remaining == 2


def test_burst_of_one_paces(limiter):
    rule = Rule("10/hour", algorithm="bucket", burst=1)
    assert limiter.hit("u", rule)
    assert 300 < limiter.hit("u", rule).retry_after <= 360


def test_quota_ends_with_its_period(limiter):
    end = datetime.now(timezone.utc) + timedelta(hours=5)
    decision = limiter.hit("u", Rule("9/month", algorithm="quota", period_end=end))
    assert decision.reset_after == pytest.approx(5 * 3600, abs=30)
    monthly = limiter.hit("v", Rule("9/month", algorithm="quota"))
    after = datetime.fromtimestamp(monthly.decided_at + monthly.reset_after + 30, timezone.utc)
    assert (after.day, after.hour) == (1, 0)
    with pytest.raises(ValueError, match="within the next 366 days"):
        limiter.hit("u", Rule("9/month", algorithm="quota", period_end=end + timedelta(days=367)))


def test_windows_follow_a_period_end_that_has_passed(limiter):
    rule = Rule("1/day", algorithm="quota", period_end=time.time() - 25 * 3600)
    assert limiter.hit("u", rule)
    assert limiter.hit("u", rule).retry_after == pytest.approx(23 * 3600, abs=60)


def test_ban_outlasts_a_refund_until_reset(limiter):
    rule = Rule("1/minute", ban=900)
    first = limiter.hit("u", rule)
    assert limiter.hit("u", rule).retry_after == pytest.approx(900, abs=1)
    limiter.refund(first)
    assert not limiter.hit("u", rule)
    limiter.reset("u", rule)
    assert limiter.hit("u", rule)


def test_shadow_rule_reports_but_neither_refuses_nor_bans(limiter):
    rules = Rule("1/hour", shadow=True, ban=60), "3/hour"
    decisions = [limiter.hit("u", *rules) for _ in range(4)]
    assert [bool(decision) for decision in decisions] == [True, True, True, False]
    assert [decision.verdicts[0].allowed for decision in decisions] == [True, False, False, False]
    assert decisions[1].remaining == 1
    assert not any(rule.ban for rule in limiter.usage("u").rules)
    alone = limiter.hit("u", rules[0])
    assert (alone.allowed, alone.retry_after) == (True, 0)


def test_any_identity_has_its_own_key(make_limiter, server):
    limiter = make_limiter(server.url)
    identities = ["", "{}", "a}b", "a", "a\r\nb", "\ud800", b"\xff", "x" * 100_000, 7]
    identities += [Identity("user", "a"), "user:a", Identity("secret", "hunter2")]
    for identity in identities:
        decision = limiter.hit(identity, "1/hour", yearly(1, "slide", ban=5))
        assert decision.allowed and not decision.degraded
    assert max(map(len, server.stored_keys())) < 100
    assert "hunter2" not in "".join(server.stored_keys())


@pytest.mark.parametrize(
    ("arguments", "cost", "cause"),
    [
        (("u",), 1, "from 1 to 32 rules"),
        ((None, "1/s"), 1, "an identity is"),
        (("u", "1/s", "1/second"), 1, "given twice"),
        (("u", "1/s"), -1, "cost must be"),
        (("u", "1/s"), 2**53, "cost must be"),
        (("u", "1/s"), {"tokens": 1}, "has that name"),
    ],
)
def test_bad_call_changes_nothing(limiter, server, arguments, cost, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        limiter.hit(*arguments, cost=cost)
    assert server.stored_keys() == []


def test_unrelated_limits_with_one_window_do_not_share_a_count(limiter):
    for _ in range(5):
        limiter.hit("203.0.113.7", "100/minute")
    assert limiter.hit("203.0.113.7", Rule("5/minute", ban=900)).remaining == 4
    assert limiter.hit("203.0.113.7", "100 per 60s").remaining == 94


@pytest.mark.parametrize("policy", ["100/hour;1000/day", "2000/month,30/second", ";1/s;;2/m;"])
def test_a_policy_is_accepted_wherever_a_rule_is(limiter, policy):
    assert len(limiter.hit("u", policy).verdicts) == 2
    assert [v.rule.name for v in limiter.hit("u", Rule(policy, name="a b"), "5/d").verdicts] == [
        "a b",
        "a b",
        None,
    ]


def test_one_true_cost_for_rules_with_different_costs_is_an_error(limiter):
    policy = "requests=5000/hour; tokens=9000/hour"
    decision = limiter.hit("u", policy, cost={"tokens": 4000})
    with pytest.raises(ValueError, match="different costs"):
        limiter.settle(decision, 1500)
    assert limiter.settle(decision, tokens=1500)
    assert {r.name: r.used for r in limiter.usage("u").rules} == {"requests": 1, "tokens": 1500}


@pytest.mark.parametrize("setting", ["limit", "cost", "period_end"])
@pytest.mark.parametrize("verb", ["hit", "peek", "charge", "wait"])
def test_a_direct_call_needs_the_value_of_a_callback(setting, verb):
    rule = Rule("9/day quota", **{setting: lambda request: 1})
    call = getattr(Limiter.from_url("memory://"), verb)
    with pytest.raises(ValueError, match=f"pass its value as {setting}="):
        call("u", rule)
    assert call("u", rule, **{setting: 5}).limit == (5 if setting == "limit" else 9)


def test_limits_for_one_call(limiter):
    policy = "day=5/day; month=50/month"
    decision = limiter.hit("u", policy, limit={"day": 7, "month": UNLIMITED})
    assert [(v.rule.name, v.limit, v.remaining) for v in decision.verdicts] == [("day", 7, 6)]
    assert limiter.settle(decision, day=2, month=2)
    assert limiter.hit("u", "0/day", limit=UNLIMITED)
    assert [(rule.name, rule.used) for rule in limiter.usage("u").rules] == [("day", 2)]


def test_an_identity_made_by_hand_is_a_requests(limiter):
    limiter.hit(Identity("ip", "2001:db8::/56"), "5/hour")
    assert limiter.peek(Identity("ip", "2001:db8::1"), "5/hour").remaining == 4


def test_several_identities_are_charged_all_or_nothing(limiter):
    def attempt(name):
        return limiter.hit(
            {Identity("ip", "192.0.2.1"): "3/minute", Identity("user", name): ["2/minute ban 15m"]}
        )

    decisions = [attempt(name) for name in "aaabb"]
    assert [bool(decision) for decision in decisions] == [True, True, False, True, False]
    assert (decisions[2].rule.label, decisions[2].retry_after) == ("2/minute", 900)
    assert limiter.refund(decisions[3])
    assert [verdict.remaining for verdict in attempt("b").verdicts] == [0, 1]


def test_charge_goes_past_the_limit(limiter):
    assert limiter.charge("u", "tokens=100/hour", cost=130)
    assert limiter.usage("u").rules[0][:4] == ("tokens=100/hour", "tokens", 100, 130)


def test_override_ban_and_reset(limiter):
    limiter.override("u", "1/day", 3, seconds=timedelta(days=1))
    assert [bool(limiter.hit("u", "1/day")) for _ in range(4)] == [True, True, True, False]
    limiter.ban("u", seconds=3600)
    assert limiter.hit("u", "9/second").retry_after == pytest.approx(3600, abs=60)
    usage = limiter.usage("u")
    assert (usage.ban, usage.rules[0].override) == pytest.approx((3600, 86_400), abs=60)
    limiter.reset("u")
    assert limiter.hit("u", usage.rules[0].rule).remaining == 2
    limiter.override("u", usage.rules[0].rule, 0, seconds=0)
    assert limiter.peek("u", "1/day").limit == 1


def test_slots_are_held_until_released_or_refunded(limiter):
    first, second, third = [limiter.hit("u", "2 concurrent; 9/hour") for _ in range(3)]
    assert [bool(each) for each in (first, second, third)] == [True, True, False]
    assert limiter.renew(first)
    assert [limiter.release(first), limiter.release(first), limiter.renew(first)] == [
        True,
        False,
        False,
    ]
    assert limiter.refund(second)
    assert [v.remaining for v in limiter.peek("u", "2 concurrent; 9/hour").verdicts] == [2, 8]


def test_a_flood_across_a_periods_end_gets_one_quota_for_each(make_limiter, server):
    limiter, periods = make_limiter(server.url), Counter()
    while len(periods) < 3:
        before = time.time()
        allowed = limiter.hit("u", "20/200ms quota").allowed
        # Only a hit whose period is beyond doubt.
        if before // 0.2 == (time.time() + 0.002) // 0.2:
            periods[before // 0.2] += allowed
    assert 0 < max(periods.values()) <= 20


@pytest.mark.parametrize("protocol", [2, 3])
def test_client_settings_are_used_but_its_pool_is_not(make_limiter, tmp_path, protocol):
    with Redis(tmp_path, "--requirepass", "pw") as server:
        settings = {"host": HOST, "port": server.port, "password": "pw", "db": 3}
        client = make_limiter.api.Redis(
            **settings, protocol=protocol, decode_responses=True, client_name="shop"
        )
        assert make_limiter(client, prefix="shop:").hit("u", "2/hour", "3/day").remaining == 1
        assert not client.connection_pool._available_connections
        observer = type(server.client)(**settings)
        assert observer.exists("shop:{id:u}")
        assert "shop" in [row["name"] for row in observer.client_list()]


def test_unix_socket(make_limiter, tmp_path):
    with Redis(tmp_path, "--unixsocket", "s") as server:
        server.client.ping()
        assert make_limiter(f"unix://{server.directory}/s").hit("u", "2/hour").remaining == 1


def test_prometheus(make_limiter, server):
    registry = CollectorRegistry()
    limiter = make_limiter(server.url, on_decision=PrometheusMetrics(registry))
    rules = "2/hour", Rule("9/day", name="daily"), Rule("1/hour", name="trial", shadow=True)
    for _ in range(3):
        limiter.hit("alice", *rules)
    server.client.set("rl:{id:bob}", "foreign")
    limiter.hit("bob", "2/hour")
    (metric,) = registry.collect()
    assert {
        tuple(sample.labels.values()): sample.value
        for sample in metric.samples
        if sample.name == "rl_decisions_total"
    } == {
        ("2/hour", "allowed"): 2,
        ("2/hour", "denied"): 1,
        ("2/hour", "degraded_allowed"): 1,
        ("daily", "allowed"): 2,
        ("trial", "shadow_allowed"): 1,
        ("trial", "shadow_denied"): 2,
    }


def test_failing_callback_does_not_fail_the_hit(make_limiter, server, caplog):
    limiter = make_limiter(server.url, on_decision=lambda decision: 1 / 0)
    assert [bool(limiter.hit("u", "1/hour")) for _ in range(2)] == [True, False]
    assert caplog.text.count("on_decision failed") == 1


def test_rule_of_a_decision_is_one_rule_of_its_policy(any_limiter):
    decision = any_limiter.hit("u", "1/minute; 100/hour")
    assert repr(decision.rule) == "Rule('1/minute')"
    any_limiter.reset("u", decision.rule)
    assert [rule.rule for rule in any_limiter.usage("u").rules] == ["100/hour"]
    any_limiter.override("u", decision.rule, 7, 60)
    assert any_limiter.hit("u", decision.rule).limit == 7
