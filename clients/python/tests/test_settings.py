"""Bad settings fail at once and name the cause. Untidy ones work."""

import asyncio
from datetime import datetime, timedelta

import pytest
import redis
import redis.asyncio

from redis_rl import AsyncLimiter, Limiter, Rule, by_header, by_user
from redis_rl.asgi import RateLimitMiddleware
from redis_rl.fastapi import RateLimit

URL = "redis://127.0.0.1:1"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"algorithm": "leaky"}, "algorithm must be one of log, slide, bucket, quota"),
        ({"missing": "ignore"}, "missing must be one of"),
        ({"on_error": "open"}, "on_error must be one of"),
        ({"algorithm": "log", "burst": 5}, "burst applies only to a bucket"),
        ({"algorithm": "bucket", "burst": 10**9}, "fill within 366 days"),
        ({"period_end": 5}, "applies only to a quota"),
        ({"period_end": print}, "period_end needs algorithm='quota'"),
        ({"algorithm": "quota", "zone": "UTC shadow"}, "unknown time zone"),
        ({"lease": 5}, "lease applies only to a concurrent"),
        ({"algorithm": "quota", "period_end": datetime(2030, 1, 1)}, "time zone"),
        ({"algorithm": "quota", "period_end": 1.8e12}, "Unix seconds"),
        ({"cost": -1}, "cost must be a whole number"),
        ({"cost": 1.5}, "cost must be a whole number"),
        ({"cost": True}, "cost must be a whole number"),
        ({"ban": 0}, "ban must be seconds"),
        ({"ban": float("nan")}, "ban must be seconds"),
        ({"limit": 5}, "limit must be a callback"),
        ({"name": ""}, "name must be"),
        ({"key": "user"}, "key must be"),
        ({"key": by_header}, "key must be"),
    ],
)
def test_bad_rule(options, cause):
    with pytest.raises(ValueError, match=cause):
        Rule("10/minute", **options)


def test_untidy_rule():
    rule = Rule(" 10.0 PER Minute", algorithm=" Bucket ", burst="5.0", ban=timedelta(minutes=1))
    assert repr(rule) == "Rule('10.0 PER Minute bucket burst 5 ban 60000ms')"


@pytest.mark.parametrize("kind", [Limiter, AsyncLimiter])
@pytest.mark.parametrize(
    ("url", "options", "cause"),
    [
        (URL, {"deadline": 0}, "deadline must be"),
        (URL, {"on_error": "ignore"}, "on_error must be"),
        (URL, {"prefix": "{app}:"}, "prefix must be text without braces"),
        (URL, {"on_decision": "metrics"}, "on_decision must be"),
        (URL, {"on_decision": asyncio.sleep}, "on_decision must be a plain function"),
        ("memory://?keys=5", {}, "max_keys"),
        ("memory://?max_keys=0", {}, "max_keys"),
        ("localhost:6379", {}, "redis://"),
        (URL + "?pasword=x", {}, "pasword"),
    ],
)
def test_bad_limiter(kind, url, options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        kind.from_url(url, **options)


def test_client_of_the_wrong_kind():
    with pytest.raises(TypeError, match=r"expected a redis\.asyncio\.Redis"):
        AsyncLimiter(redis.Redis.from_url(URL))
    with pytest.raises(TypeError, match=r"expected a redis\.Redis"):
        Limiter(redis.asyncio.Redis.from_url(URL))
    with pytest.raises(TypeError, match="must be an AsyncLimiter"):
        RateLimit(Limiter.from_url(URL), "1/s")
    with pytest.raises(ValueError, match="master_for"):
        Limiter(redis.Sentinel([("127.0.0.1", 1)]).slave_for("main"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"rules": ["10/fortnight"]}, "unknown unit 'fortnight'"),
        ({"rules": []}, "from 1 to 32 rules"),
        ({"rules": [f"1/{n}s" for n in range(1, 34)]}, "from 1 to 32 rules"),
        ({"rules": ["10/minute", "10/60s"]}, "10/60s is given twice"),
        ({"headers": "draft"}, "headers must be true, false"),
        ({"methods": []}, "methods must be"),
        ({"address_header": "X Real IP"}, "must be a header name"),
        ({"trusted_proxy": "10.0.0.1"}, "no option 'trusted_proxy'"),
        ({"refund_if": asyncio.sleep}, "refund_if must be a plain function"),
        ({"trusted_proxies": ["10.0.0.0/33"]}, "trusted_proxies.*10.0.0.0/33"),
        ({"trusted_proxies": ["10.1.2.3/8"]}, "bad network"),
        ({"trusted_hops": -1}, "trusted_hops must be"),
        ({"trusted_hops": 1, "trusted_proxies": ["10.0.0.0/8"]}, "not both"),
        ({"ipv6_prefix": 129}, "ipv6_prefix must be"),
        ({"allow": ["office"]}, "allow.*office"),
        ({"exempt": ["health"]}, "paths that start with /"),
        ({"refusal": 429}, "refusal must be"),
    ],
)
def test_bad_middleware(options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        RateLimitMiddleware(None, limiter=AsyncLimiter.from_url(URL), **{"rules": "1/s", **options})


def test_bad_header_name():
    with pytest.raises(ValueError, match="must be a header name"):
        by_header("X-API-Key:")


def test_key_sources_need_not_be_called():
    assert Rule("1/s", key=by_user).key.kind == Rule("1/s", key=by_user()).key.kind == "user"
