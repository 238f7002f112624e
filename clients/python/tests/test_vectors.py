"""The examples that every client must agree on."""

import json
import pickle

import pytest
from servers import PROJECT

from redis_rl import Identity, Rule
from redis_rl._address import AddressResolver
from redis_rl._check import Check
from redis_rl._rate import parse_rate

VECTORS = json.loads((PROJECT.parent / "key-vectors.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("row", VECTORS["identities"])
def test_identity(row):
    identity = Identity(row["kind"], row["value"])
    assert identity == row["identity"]
    copy = pickle.loads(pickle.dumps(identity))
    assert (type(copy), copy) == (Identity, identity)


@pytest.mark.parametrize("row", VECTORS["keys"], ids=lambda row: row["key"])
def test_key(row):
    rule = Rule(
        row["rate"], algorithm=row["algorithm"], name=row.get("name"), shadow="shadow" in row
    )
    route = row["method"] + row["route"] if "route" in row else None
    base = rule.key_for(row["prefix"].encode(), Identity(row["kind"], row["value"]), route)
    check = Check(rule, base, rule.limit, 1, row.get("period_end_ms"), row["now_ms"])
    assert check.key.decode() == row["key"]
    assert check.ban_key.decode() == row["ban_key"]
    assert check.previous_key.decode() == row.get("previous_key", "")
    if row["algorithm"] == "quota":
        assert check.time_left_ms == row["time_left_ms"]


@pytest.mark.parametrize("row", VECTORS["rates"], ids=lambda row: row["rate"])
def test_rate(row):
    assert parse_rate(row["rate"]) == (row["limit"], row["window_ms"], row["months"])


@pytest.mark.parametrize("rate", VECTORS["bad_rates"])
def test_bad_rate(rate):
    with pytest.raises(ValueError) as error:
        Rule(rate)
    assert f"bad rate {rate!r}" in str(error.value)


@pytest.mark.parametrize("row", VECTORS["addresses"], ids=lambda row: row["why"])
def test_address(row):
    names = ("trusted_proxies", "trusted_hops", "ipv6_prefix")
    resolver = AddressResolver(**{name: row[name] for name in names if name in row})
    assert resolver.resolve(row["peer"], row["forwarded_for"]).address == row["address"]
