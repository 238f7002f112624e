"""A request's charges across guards, and mistakes that are no outage."""

import time

import pytest
from flask import Flask, g
from servers import PATIENT

from redis_rl import Identity, Limiter, Rule
from redis_rl.flask import RateLimiter

ADDRESS = Identity("ip", "127.0.0.1")


def site(limiter, outer, inner, view=lambda: "hello", inner_limiter=None):
    """One guard around the application, and one on its route that has no scope."""
    app = Flask("site")
    app.add_url_rule("/", "view", view)
    RateLimiter(app, limiter=limiter, **outer)
    RateLimiter(app, limiter=inner_limiter or limiter, **inner)
    return app.test_client()


def used(limiter, identity):
    return {rule.name: rule.used for rule in limiter.usage(identity).rules}


@pytest.mark.parametrize("costs", [(10, 100), (100, 10)])
def test_rule_that_two_guards_meet_ends_at_the_true_cost(blocking_limiter, costs):
    def view():
        assert used(blocking_limiter, ADDRESS) == {"t": 100}
        return str(blocking_limiter.settle(g.rate_limit, t=30))

    guards = [{"rules": f"t=1000/minute cost {cost}"} for cost in costs]
    assert site(blocking_limiter, *guards, view).get("/").text == "True"
    assert used(blocking_limiter, ADDRESS) == {"t": 30}


@pytest.mark.parametrize("true_cost", [{"t": 30}, 30])
@pytest.mark.parametrize("prefix", ["rl:", "other:"])
def test_settling_covers_every_guard_and_limiter(blocking_limiter, server, prefix, true_cost):
    org, user = Identity("org", "acme"), Identity("user", "ada")
    by_org = {"rules": "t=9000/day cost 100; calls=50/hour", "key": lambda _: org}
    by_user = {"rules": "t=1000/day cost 100", "key": lambda _: user}
    with Limiter.from_url(server.url, prefix=prefix, deadline=PATIENT) as inner:

        def view():
            return str(inner.settle(g.rate_limit, true_cost))

        assert site(blocking_limiter, by_org, by_user, view, inner).get("/").text == "True"
        assert used(blocking_limiter, org) == {"t": 30, "calls": 1}
        assert used(inner, user) == {"t": 30}


@pytest.mark.parametrize(("both_agree", "last"), [(False, 429), (True, 200)])
def test_refund_if_needs_every_guard_that_met_the_rule(blocking_limiter, both_agree, last):
    refunding = {"rules": "2/hour", "refund_if": lambda status: status == 200}
    client = site(blocking_limiter, refunding, refunding if both_agree else {"rules": "2/hour"})
    assert [client.get("/").status_code for _ in range(3)] == [200, 200, last]


def test_on_decision_sees_a_rule_once_for_each_request():
    seen = []
    limiter = Limiter.from_url("memory://", on_decision=seen.append)
    site(limiter, {"rules": "2/hour"}, {"rules": "2/hour"}).get("/")
    assert [decision.remaining for decision in seen] == [1]


@pytest.mark.parametrize("on_error", ["allow", "deny", "local"])
def test_bad_period_or_zone_is_an_error_under_every_policy(make_limiter, server, on_error):
    limiter, far = make_limiter(server.url, on_error=on_error), int(time.time()) + 400 * 86_400
    for rule, options, cause in [
        (f"9/month quota until {far}", {}, "366 days"),
        ("9/month quota", {"period_end": far}, "366 days"),
        ("9/day quota in Mars/Olympus", {}, "unknown time zone"),
    ]:
        with pytest.raises(ValueError, match=cause):
            limiter.hit("u", rule, **options)
    assert server.calls("rl.hit") == 0


def test_rule_that_denies_in_an_outage_spares_the_local_one(make_limiter, own_server):
    limiter, local = make_limiter(own_server.url), Rule("2/hour", on_error="local")
    own_server.stop()
    decision = limiter.hit("u", local, Rule("9/day", on_error="deny"))
    assert [(it.allowed, it.origin) for it in decision.verdicts] == [
        (True, "local"),
        (False, "policy"),
    ]
    assert limiter.peek("u", local).remaining == 2
