"""Reads the commands that a client sends, and makes their replies."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ..._rules import units
from ..._rules.policy import MAX_SLOTS, Terms, parse_policy
from ..._settings import DAY_MS, MAX_WINDOW_MS
from .account import Account, Row
from .gauges import Part
from .judge import Judge
from .keys import MAX_RECORDS, Keys

_OK = b"OK"


def run(keys: Keys, words: Sequence[bytes]) -> Any:
    return _COMMANDS[words[0]](keys, *words[1:])


def _hit(keys: Keys, name: bytes, policy: bytes, *options: bytes) -> Any:
    return _decide(keys, {name: policy}, options)


def _mhit(keys: Keys, *words: bytes) -> Any:
    policies = dict(zip(words[:-1:2], words[1::2], strict=True))
    if len(policies) < len(words) // 2:
        raise ValueError("the keys of one command must all be different")
    if b"WAIT" in (options := words[-1].split()):
        raise ValueError("RL.MHIT does not take WAIT")
    return _decide(keys, policies, options)


def _options(options: Sequence[bytes]) -> tuple[dict[str | None, int], bytes, bytes]:
    """The costs by name, the mode and its argument."""
    words, mode, argument = iter(options), b"", b""
    costs: dict[str | None, int] = {}
    for word in words:
        if word == b"COST":
            rule, _, cost = next(words).decode().rpartition("=")
            costs[rule or None] = units.count(cost, "COST")
        elif word != b"EACH":
            if mode:
                raise ValueError("only one mode may be given")
            mode, argument = word, b"" if word in (b"PEEK", b"FORCE") else next(words)
    if mode == b"SETTLE" and not costs:
        raise ValueError("SETTLE needs COST")
    return costs, mode, argument


def _decide(keys: Keys, policies: dict[bytes, bytes], options: Sequence[bytes]) -> Any:
    costs, mode, argument = _options(options)
    opened = {name: keys.get(name) for name in policies}
    accounts = [
        Account(opened[name], _in_range(terms, keys.now), keys.now)
        for name, policy in policies.items()
        for terms in parse_policy(policy.decode())
    ]
    rules = [account.terms for account in accounts]
    if unknown := costs.keys() - {None, *(rule.name for rule in rules if not rule.is_concurrent)}:
        raise ValueError(f"COST names {unknown.pop()!r}, but no rate has that name")
    subject = b"%x" % hash((*policies, *(rule.identity for rule in rules)))
    judge = Judge(
        accounts, [None if r.is_concurrent else costs.get(r.name, costs.get(None)) for r in rules]
    )
    follow_up = {b"SETTLE": judge.settle, b"RENEW": judge.renew, b"RELEASE": judge.release}.get(
        mode
    )
    if follow_up is not None:
        rows = follow_up(_read_receipt(argument, subject, len(rules)))
    elif mode == b"FORCE":
        rows = judge.force()
    else:
        rows = judge.hit(_milliseconds(argument) if mode == b"WAIT" else None, mode == b"PEEK")

    enforced = [(a, row) for a, row in zip(accounts, rows, strict=True) if not a.terms.shadow]
    denying = [account.key for account, row in enforced if not row.allowed]
    for name, key in opened.items():
        keys.put(name, key, guards=key in denying and mode in (b"", b"WAIT"))
    if b"EACH" not in options:
        return _tightest([row for _, row in enforced], rows[0]).reply()
    has_receipt = not (denying or follow_up or mode == b"PEEK")
    return [_receipt(subject, accounts) if has_receipt else b"-", *(row.reply() for row in rows)]


def _in_range(terms: Terms, now: int) -> Terms:
    if terms.until_ms is not None and terms.until_ms > now + MAX_WINDOW_MS:
        raise ValueError(f"bad rule {terms.text!r}: until must be at most 366 days ahead")
    return terms


def _tightest(enforced: Sequence[Row], first: Row) -> Row:
    def tightness(row: Row) -> tuple[int, ...]:
        return not row.allowed, -row.remaining if row.allowed else row.retry_after, row.reset_after

    if not enforced:
        first.allowed, first.retry_after = True, 0
    return max(enforced, key=tightness, default=first)


def _receipt(subject: bytes, accounts: Sequence[Account]) -> bytes:
    """`subject` stands for the hit's keys and rules."""
    parts = [b"%d,%d,%d,%d" % account.part if account.part else b"." for account in accounts]
    return b";".join([subject, *parts])


def _read_receipt(text: bytes, subject: bytes, rules: int) -> list[Part | None]:
    if text == b"-":
        return [None] * rules
    head, *parts = text.split(b";")
    if head != subject:
        raise ValueError("the receipt is malformed or for other rules")
    return [None if part == b"." else Part(*map(int, part.split(b","))) for part in parts]


def _milliseconds(seconds: bytes) -> int:
    return units.unix_ms(seconds.decode(), "seconds")


def _usage(keys: Keys, name: bytes) -> Any:
    key, rows = keys.get(name), []
    for record in key.records.values():
        account = Account(key, _as_stored(record.terms, record.limit), keys.now)
        used, held = account.gauge.used, account.record
        left = account.left_until(held.ban_end), account.left_until(held.override_end)
        if used or any(left):
            text = replace(account.terms, call_limit=None).text.encode()
            rows.append([text, account.limit, used, account.row().reply()[3], *left])
    return [max(0, key.ban_end - keys.now), sorted(rows)]


def _as_stored(terms: Terms, limit: int) -> Terms:
    """The rule as `RL.USAGE` shows it: what identifies it, and its last charge's limit."""
    months = terms.months if terms.algorithm == "quota" else 0
    window_ms = months * 30 * DAY_MS or terms.window_ms
    in_rate = limit if terms.name else terms.rate_limit
    rate = (
        f"{in_rate}/{units.window_text(window_ms, months)}"
        if window_ms
        else f"{in_rate} concurrent"
    )
    known_by: dict[str, Any] = {
        "name": terms.name,
        "zone": terms.zone,
        "scope": terms.scope,
        "shadow": terms.shadow,
    }
    return replace(
        Terms(rate, in_rate, window_ms, months, terms.algorithm, call_limit=limit), **known_by
    )


def _override(keys: Keys, name: bytes, rule: bytes, limit: bytes, seconds: bytes) -> Any:
    (terms,), key = parse_policy(rule.decode()), keys.get(name)
    amount, duration = units.count(limit.decode(), "limit"), _milliseconds(seconds)
    if terms.is_concurrent and amount > MAX_SLOTS:
        raise ValueError(f"limit must be at most {MAX_SLOTS} for a concurrent rule")
    key.drop_ended(keys.now)
    stored = key.records.get(terms.identity)
    if stored is None and duration and len(key.records) >= MAX_RECORDS:
        raise ValueError(f"the key is full: it holds up to {MAX_RECORDS} rules")
    # Until now the bucket has drained at the limit of its last charge. That limit is used here, not
    # the one in the operator's text.
    terms = replace(terms, call_limit=None if stored is None else stored.limit)
    Account(key, terms, keys.now).override(amount, duration)
    keys.put(name, key, guards=True)
    return _OK


def _ban(keys: Keys, name: bytes, seconds: bytes) -> Any:
    key, duration = keys.get(name), _milliseconds(seconds)
    key.ban_end = duration and keys.now + duration
    keys.put(name, key, guards=True)
    return _OK


def _reset(keys: Keys, name: bytes, policy: bytes | None = None) -> Any:
    key = keys.get(name)
    if policy is None:
        key.ban_end = 0
    for rule in (
        list(key.records) if policy is None else [t.identity for t in parse_policy(policy.decode())]
    ):
        if (record := key.records.pop(rule, None)) and record.override_end:
            fresh = key.records[rule] = record.afresh()
            fresh.written = record.last_write
            fresh.end = fresh.kept_until = record.override_end
    keys.put(name, key, guards=False)
    return _OK


_COMMANDS: dict[bytes, Callable[..., Any]] = {
    b"RL.HIT": _hit,
    b"RL.MHIT": _mhit,
    b"RL.USAGE": _usage,
    b"RL.OVERRIDE": _override,
    b"RL.BAN": _ban,
    b"RL.RESET": _reset,
}
