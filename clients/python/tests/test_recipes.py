"""The manual's recipes, run as they stand."""

import re
import threading
import time
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import time_machine
from flask import Flask, request
from servers import PROJECT

from redis_rl import Identity, Limiter, Rule
from redis_rl.flask import RateLimiter

DOLLAR = 1_000_000


def recipe(heading, **given):
    page = (PROJECT.parents[1] / "docs/recipes.md").read_text(encoding="utf-8")
    names = {"Identity": Identity, "Rule": Rule, "time": time, **given}
    exec(re.search(rf"(?s)## {heading}\n.*?```python\n(.*?)```", page)[1], names)
    return SimpleNamespace(**names)


@pytest.fixture
def clock():
    with time_machine.travel("2030-01-30T12:00+00:00", tick=False) as clock:
        yield clock


@pytest.fixture
def limiter(clock):
    return Limiter.from_url("memory://")


def test_login(limiter, clock):
    def log_in(name, password="guess"):
        return app.test_client().post("/login", json={"name": name, "password": password})

    def lockout():
        spellings = ["Zo\u00eb", "Zoe\u0308", " ZO\u00cb", "\uff3aoe\u0308", "zo\u00eb"]
        assert [log_in(name).status_code for name in spellings] == [401] * 5
        seconds = int(log_in("Zo\u00eb", "sesame").headers["Retry-After"])
        assert log_in("ann").status_code == 401
        clock.shift(seconds)
        return seconds

    app = Flask("site")
    given = {"app": app, "limiter": limiter, "request": request, "unicodedata": unicodedata}
    limits = RateLimiter(app, limiter=limiter)
    recipe(
        "Login protection", **given, limits=limits, is_right=lambda it: it["password"] == "sesame"
    )
    assert [lockout() for _ in range(3)] == [60, 120, 240]
    assert log_in("Zoe\u0308", "sesame").status_code == 200
    assert lockout() == 60


def test_spending_cap(limiter):
    def model(dollars):
        return SimpleNamespace(price=int(dollars) * DOLLAR)

    given = {"model": model, "OverBudget": PermissionError, "highest_price": lambda _: 5 * DOLLAR}
    ask = recipe("A spending cap", limiter=limiter, **given).ask

    def answers(user):
        for count in range(99):
            try:
                ask("acme", user, "4")
            except PermissionError:
                return count
        return None

    with pytest.raises(ValueError):
        ask("acme", "user 0", "a prompt that fails")
    assert [answers(f"user {number}") for number in range(32)] == [4] * 31 + [0]
    assert limiter.usage(Identity("org", "acme")).rules[0].used == 496 * DOLLAR


def test_usage_page(limiter, clock):
    plans = {"free": "calls=100/month quota", "pro": "calls=5000/month quota; exports=9/day"}
    page = recipe("A usage page", limiter=limiter, PLANS=plans).usage_page
    limiter.hit(Identity("org", "acme"), plans["free"], cost=90)
    assert page("acme", "pro") == {
        "calls": {"used": 90, "limit": 5000},
        "exports": {"used": 0, "limit": 9},
    }
    limiter.hit(Identity("org", "acme"), "calls=5000/month quota", cost=60)
    assert page("acme", "free") == {"calls": {"used": 150, "limit": 100}}
    clock.shift(2 * 86_400)
    assert page("acme", "free") == {"calls": {"used": 0, "limit": 100}}


def test_backing_off_together(blocking_limiter, monkeypatch):
    """Seven workers sleep on their turns while the first is refused."""
    calls, banned, real_sleep = [], threading.Event(), time.sleep

    def sleep(seconds):
        # However slow the machine, nobody wakes before the ban is set.
        banned.wait()
        real_sleep(seconds)

    def vendor():
        calls.append(time.monotonic())
        status = 429 if len(calls) == 1 else 200
        return SimpleNamespace(status_code=status, headers={"Retry-After": "2"})

    def ban(*arguments, **options):
        blocking_limiter.ban(*arguments, **options)
        blocking_limiter.ban("vendor", 0.01, only_longer=True)
        banned.set()

    limiter = SimpleNamespace(wait=blocking_limiter.wait, ban=ban)
    call_vendor = recipe("Backing off together", limiter=limiter, vendor=vendor).call_vendor
    # The queue is a second long before the workers come, so each of them has to sleep.
    blocking_limiter.charge("vendor", "10/second burst 1", cost=10)
    first = threading.Lock()
    monkeypatch.setattr(
        time, "sleep", lambda it: (real_sleep if first.acquire(False) else sleep)(it)
    )
    with ThreadPoolExecutor(8) as pool:
        assert [it.status_code for it in pool.map(lambda _: call_vendor(), range(8))] == [200] * 8
    assert len(calls) == 9 and calls[1] - calls[0] >= 1.99


def test_interactive_calls_before_batch_ones(limiter, clock):
    slept = []
    fake = SimpleNamespace(sleep=lambda seconds: (slept.append(seconds), clock.shift(seconds)))
    calls = recipe("Interactive calls before batch ones", limiter=limiter, time=fake)
    for call, times in ((calls.before_a_batch_call, 70), (calls.before_an_interactive_call, 30)):
        for _ in range(times):
            call()
    assert (slept, limiter.peek("vendor", "100/minute").remaining) == ([], 0)
    calls.before_a_batch_call()
    assert slept == [60]
