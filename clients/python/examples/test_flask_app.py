"""An application's own tests, with no Redis and a frozen clock. Run with `pytest`."""

import os

import pytest
import time_machine

os.environ["REDIS_URL"] = "memory://"

from flask_app import app, limiter


@pytest.fixture(autouse=True)
def clock():
    limiter.clear()
    with time_machine.travel("2030-01-31T23:58+00:00", tick=False) as clock:
        yield clock


def log_in(password):
    return app.test_client().post("/login", data={"name": "ann", "password": password})


def test_three_wrong_passwords_lock_the_name_for_fifteen_minutes(clock):
    assert [log_in("guess").status_code for _ in range(4)] == [401, 401, 401, 429]
    clock.shift(899)
    assert log_in("sesame").headers["Retry-After"] == "1"
    clock.shift(1)
    assert log_in("sesame").status_code == 200


def test_each_test_starts_afresh():
    assert log_in("guess").headers["X-RateLimit-Remaining"] == "2"


def test_a_monthly_quota_ends_with_the_month(clock):
    limiter.charge("team:7", "100/month quota", cost=100)
    assert limiter.hit("team:7", "100/month quota").retry_after == 120
    clock.shift(120)
    assert limiter.hit("team:7", "100/month quota").remaining == 99
