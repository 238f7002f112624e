"""The examples of requests and responses that every client must agree on."""

import json
import pickle

import pytest
from servers import PROJECT

from redis_rl import Decision, Identity, Limiter, Rule, Verdict
from redis_rl._decision import refused
from redis_rl._hit import HIT, Charge
from redis_rl._http.address import AddressResolver
from redis_rl._http.guard import ExemptPaths
from redis_rl._http.request import ASGIRequest, Headers
from redis_rl._http.responses import json_refusal, limit_lines, render, tighter_headers
from redis_rl._http.routes import route_scope
from redis_rl._rules.identity import _normal
from redis_rl._stores.network.blocking import run

VECTORS = json.loads((PROJECT.parent / "vectors/requests.json").read_text(encoding="utf-8"))


def rows(section):
    return pytest.mark.parametrize("row", VECTORS[section], ids=lambda row: row.get("why"))


@rows("identities")
def test_identity(row):
    identity = Identity(row["kind"], row["value"])
    assert identity == row["identity"]
    copy = pickle.loads(pickle.dumps(identity))
    assert (type(copy), copy) == (Identity, identity)


@rows("keys")
def test_key(server, row):
    with Limiter.from_url(server.url, prefix=row["prefix"], deadline=20) as limiter:
        limiter.hit(Identity(row["kind"], row["value"]), "1/hour")
    assert server.stored_keys() == [row["key"]]


@rows("names")
def test_name(blocking_limiter, row):
    blocking_limiter.hit("u", Rule("9/hour", name=row["text"]), "5/day", cost={row["text"]: 3})
    assert (row["fitted"], 3) in [
        (rule.name, rule.used) for rule in blocking_limiter.usage("u").rules
    ]


@rows("scopes")
def test_scope(blocking_limiter, row):
    blocking_limiter.hit("u", "1/hour", route=row["text"])
    assert blocking_limiter.usage("u").rules[0].rule == f"1/hour on {row['fitted']}"


@rows("routes")
def test_route(row):
    assert route_scope(row["method"], row["template"]) == row["scope"]


@rows("paths")
def test_path(row):
    assert _normal("path", row["path"].encode()).decode() == row["normal"]


@rows("authorization")
def test_authorization(row):
    assert _normal("header.authorization", row["value"].encode()).decode() == row["normal"]


@rows("exemptions")
def test_exemption(row):
    assert (row["path"] in ExemptPaths(row["exempt"])) == row["is_exempt"]


@rows("addresses")
def test_address(row, caplog):
    names = ("trusted_proxies", "trusted_hops", "ipv6_prefix", "address_header")
    resolver = AddressResolver(**{name: row[name] for name in names if name in row})
    headers = [(name.lower().encode(), value.encode()) for name, value in row["headers"]]
    request = ASGIRequest({"headers": headers, "client": row["peer"] and (row["peer"], 1)})
    assert [request.find_client(resolver).address for _ in range(2)] == [row["address"]] * 2
    advice = [text.partition("address_header=")[2] for text in caplog.messages]
    assert list(filter(None, advice)) == ([repr(row["unread"])] if "unread" in row else [])


@rows("responses")
def test_response(row):
    rule = Rule(row["rule"])
    charge = Charge(rule, b"", rule.terms, 1)
    if row["reply"]:
        decision = Decision([Verdict(charge, row["reply"], "store")])
    elif row["cause"] in ("allow", "deny"):
        engine = Limiter.from_url("memory://", on_error=row["cause"])._engine
        decision = Decision(engine.without_redis([charge], HIT, []))
    else:
        decision = refused(rule, row["cause"])
    for style in ("x_ratelimit", "ietf"):
        lines = limit_lines(decision.tightest, row["now_ms"] / 1000, style == "ietf")
        assert {name.decode(): value.decode() for name, value in lines} == row[style]
    assert decision.allowed == ("refusal" not in row)
    if not decision.allowed:
        status, body, headers = run(render(json_refusal, decision))
        wait = headers.get("retry-after")
        assert {"status": status, "retry_after_header": wait, "body": json.loads(body)} == row[
            "refusal"
        ]


@rows("merged_headers")
def test_merged_headers(row):
    assert tighter_headers(dict(row["ours"]), Headers(row["application"])) == dict(row["sent"])
