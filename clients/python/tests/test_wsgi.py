"""The WSGI middleware."""

import asyncio
from wsgiref.validate import validator

import pytest
from web import CLIENT
from werkzeug.test import Client

from redis_rl import Rule, by_header, by_path, by_user
from redis_rl.wsgi import RateLimitMiddleware


def site(environ, start_response):
    if environ["PATH_INFO"] == "/crash":
        raise RuntimeError("a bug in the application")
    start_response("200 OK", [("Content-Type", "text/plain"), ("X-RateLimit-Remaining", "50")])
    return iter([b"a", b"b"])


@pytest.fixture
def limited(blocking_limiter):
    def build(*rules, **options):
        app = RateLimitMiddleware(validator(site), limiter=blocking_limiter, rules=rules, **options)
        return Client(validator(app))

    return build


def get(client, path="/", headers=None, buffered=True, **environ):
    environ = {"REMOTE_ADDR": CLIENT, **environ}
    return client.get(path, headers=headers, environ_overrides=environ, buffered=buffered)


def test_headers_and_refusal(limited):
    client = limited("1/hour", exempt=["/health"])
    served, refused = get(client), get(client)
    assert (served.text, served.headers.getlist("X-RateLimit-Remaining")) == ("ab", ["0"])
    assert (refused.status, refused.json["rule"]) == ("429 Too Many Requests", "1/hour")
    assert refused.headers["Retry-After"] == str(refused.json["retry_after"])
    assert get(client, "/health").status_code == 200


def test_identities_are_those_of_the_other_adapters(limited, server):
    keys = (
        by_path,
        by_user,
        by_header("X-API-Key"),
        lambda r: r.query_params["q"] + r.headers["x-a"],
    )
    client = limited(
        "1/hour", *(Rule("1/hour", key=key) for key in keys), address_header="X-Real-IP"
    )
    headers = {"X-API-Key": "abc", "X-A": "b", "X-Real-IP": "2001:db8::1"}
    get(client, "/caf%C3%A9/?q=a", headers, REMOTE_USER="ann", REMOTE_ADDR="127.0.0.1")
    assert server.stored_keys() == [
        "rl:{header.x-api-key:#ba7816bf8f01cfea414140de5dae2223}",
        "rl:{id:ab}",
        "rl:{ip:2001:db8::/56}",
        "rl:{path:#a434c8fb44ab6b773c8921e9a11683a9}",
        "rl:{user:ann}",
    ]


def test_slot_is_held_until_the_body_is_closed(limited):
    client = limited("1 concurrent; 2/hour", refund_if=lambda status: status == 500)
    with pytest.raises(RuntimeError):
        get(client, "/crash")
    with get(client, buffered=False):
        assert get(client).json["rule"] == "1 concurrent"
    assert get(client).status_code == 200


def test_async_callback_is_refused_where_it_is_written(limited):
    with pytest.raises(TypeError, match="cannot be async"):
        limited(Rule("1/hour", key=asyncio.sleep))
