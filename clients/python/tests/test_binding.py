"""What crosses into the native module and back, with some of the vectors that all clients share."""

import copy
import json
import pickle
from enum import Enum

import pytest
import time_machine
from servers import PROJECT
from web import get, hello

from redis_rl import AsyncLimiter, Identity, Limiter, Rule, by_header, by_user
from redis_rl.asgi import RateLimitMiddleware
from redis_rl.wsgi import RateLimitMiddleware as WSGIMiddleware

VECTORS = json.loads((PROJECT.parent / "vectors/requests.json").read_text(encoding="utf-8"))


def test_identities():
    for row in VECTORS["identities"]:
        identity = Identity(row["kind"], row["value"])
        again = pickle.loads(pickle.dumps(identity))
        assert (identity, type(again), again) == (row["identity"], Identity, identity)


def test_every_spelling_of_a_number_is_one_identity():
    text = Enum("Text", {"ANSWER": "42"}, type=str)
    assert {Identity("id", it) for it in (42, 42.0, "42", b"42", text.ANSWER)} == {"id:42"}
    with pytest.raises(TypeError, match="whole number"):
        Identity("id", 42.5)


def test_keys(server):
    for row in VECTORS["keys"]:
        with Limiter.from_url(server.url, prefix=row["prefix"], deadline=20) as limiter:
            limiter.hit(Identity(row["kind"], row["value"]), "1/hour")
    assert server.stored_keys() == sorted({row["key"] for row in VECTORS["keys"]})


def test_any_text_is_a_name_or_a_route():
    limiter = Limiter.from_url("memory://")
    for text in [*(row["text"] for row in VECTORS["names"]), "\ud800"]:
        decision = limiter.hit(text, Rule("9/hour", name=text), cost={text: 3}, route=text)
        assert limiter.settle(decision, {text: 5})
        assert limiter.usage(text).rules[0].used == 5


async def test_addresses_from_a_scope_and_from_an_environ():
    def note(request):
        found.append(request.address)
        return False

    async def ignore(*_):
        pass

    names = ("trusted_proxies", "trusted_hops", "ipv6_prefix", "address_header")
    for row in VECTORS["addresses"]:
        options = {"rules": "9/s", "skip": note, **{n: row[n] for n in names if n in row}}
        found, environ = [], {"REQUEST_METHOD": "GET", "REMOTE_ADDR": row["peer"]}
        for name, value in row["headers"]:
            variable = "HTTP_" + name.upper().replace("-", "_")
            environ[variable] = f"{environ[variable]},{value}" if variable in environ else value
        lines = [[name.lower().encode(), value.encode()] for name, value in row["headers"]]
        scope = {"type": "http", "headers": lines, "client": row["peer"] and (row["peer"], 1)}
        WSGIMiddleware(lambda *_: [], limiter=Limiter.from_url("memory://"), **options)(
            environ, None
        )
        app = RateLimitMiddleware(ignore, limiter=AsyncLimiter.from_url("memory://"), **options)
        await app(scope, ignore, ignore)
        assert found == [row["address"]] * 2, row


async def test_a_header_beyond_ascii_is_one_identity_under_asgi_and_wsgi(
    async_limiter, blocking_limiter, server
):
    value, options = "Zoë".encode(), {"rules": "9/hour", "key": by_header("X-Name")}
    app = RateLimitMiddleware(hello, limiter=async_limiter, **options)
    await get(app, headers={b"X-Name": value})
    environ = {"REQUEST_METHOD": "GET", "HTTP_X_NAME": value.decode("latin-1")}
    WSGIMiddleware(lambda *_: [], limiter=blocking_limiter, **options)(environ, None)
    assert blocking_limiter.usage(Identity("header.x-name", "Zoë")).rules[0].used == 2


async def test_reset_of_a_daily_quota_is_midnight_by_the_servers_clock(async_limiter):
    app = RateLimitMiddleware(hello, limiter=async_limiter, rules="999/day quota")
    with time_machine.travel("2020-01-01T12:34:56.789+00:00"):
        resets = [int((await get(app)).headers["x-ratelimit-reset"]) for _ in range(20)]
    assert {reset % 86_400 for reset in resets} == {0}


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_a_copy_of_a_decision_is_settled_by_another_limiter(blocking_limiter, server, duplicate):
    decision = blocking_limiter.hit("u", "5/hour; tokens=900/day", cost={"tokens": 400})
    again = duplicate(decision)
    assert (repr(again), again.rule.label) == (repr(decision), "5/hour")
    another_url = server.url.replace("127.0.0.1", "localhost")
    assert another_url != server.url
    with Limiter.from_url(another_url, deadline=20) as other:
        assert other.settle(again, tokens=30)
    assert blocking_limiter.peek("u", "tokens=900/day").remaining == 870


def test_a_rule_can_be_pickled():
    rule = Rule("5/hour; 9/day", key=by_user, missing="deny", ban=60)
    one = Limiter.from_url("memory://").hit("u", rule).rule
    for original in (rule, one):
        again = pickle.loads(pickle.dumps(original))
        assert (repr(again), again.missing, again.key.kind) == (repr(original), "deny", "user")
