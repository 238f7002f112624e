"""What HTTP clients are told, in any framework."""

import inspect
import json
import re
from collections.abc import Awaitable, Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import quote

from .._decision import NEVER, Decision, Verdict

_CLASSIC = ("x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset")
_IETF = ("ratelimit-policy", "ratelimit")
LIMIT_HEADERS = frozenset(_CLASSIC + _IETF)

_LARGEST_IETF_NUMBER = 10**15 - 1
_CLASSIC_REMAINING = re.compile(r"\A\s*([0-9]{1,20})\s*\Z")
_IETF_REMAINING = re.compile(r";\s*r=([0-9]{1,20})\s*(?:[;,]|\Z)")
_TOO_MANY = 429, "Too many requests"
_OTHER_REFUSALS = {"policy": (503, "Rate limiting is unavailable"), "cost": (400, "Invalid cost")}


class Refusal(NamedTuple):
    """The response to a refused request.

    `body` is sent as JSON unless it is bytes. `Retry-After` and the rate-limit headers are added.
    """

    status: int
    body: Any
    headers: Mapping[str, str] = MappingProxyType({})


RefusalCallback: TypeAlias = Callable[[Decision], Refusal | Awaitable[Refusal]]


def _whole_seconds(milliseconds: int) -> int:
    return -(-milliseconds // 1000)


def retry_after_seconds(verdict: Verdict) -> int | None:
    wait_ms = verdict.retry_after_ms
    return None if wait_ms == NEVER else max(1, _whole_seconds(wait_ms))


def json_refusal(decision: Decision) -> Refusal:
    """429; or 503 when the outage policy refused, and 400 for an invalid cost."""
    status, detail = _OTHER_REFUSALS.get(decision.tightest.origin, _TOO_MANY)
    wait = retry_after_seconds(decision.tightest)
    return Refusal(status, {"detail": detail, "retry_after": wait, "rule": decision.rule.label})


def envelope_refusal(decision: Decision) -> Refusal:
    """HTTP 200 with the error in a `code`, `data`, `msg`, `ok` envelope."""
    wait = (
        retry_after_seconds(decision.tightest) or _whole_seconds(decision.rule.terms.window_ms) or 1
    )
    message = f"请求过于频繁，请 {wait} 秒后再试"
    body = {"code": 1, "data": None, "msg": message, "ok": False}
    return Refusal(200, body, {"Cache-Control": "no-store"})


async def render(refuse: RefusalCallback, decision: Decision) -> tuple[int, bytes, dict[str, str]]:
    """The status, body and headers of a refusal."""
    refusal = refuse(decision)
    status, body, extra_headers = await refusal if inspect.isawaitable(refusal) else refusal
    if not isinstance(body, bytes):
        body = json.dumps(body, ensure_ascii=False).encode()
    headers = {"content-type": "application/json"}
    if (wait := retry_after_seconds(decision.tightest)) is not None:
        headers["retry-after"] = str(wait)
    headers.update((name.lower(), value) for name, value in extra_headers.items())
    return status, body, headers


def limit_lines(verdict: Verdict, now: float, is_ietf: bool) -> list[tuple[bytes, bytes]]:
    """The figures of one rule, if it has any to give."""
    if verdict.origin in _OTHER_REFUSALS or verdict.charge.rule.shadow:
        return []
    if is_ietf:
        return [(name.encode(), value.encode()) for name, value in _ietf_headers(verdict).items()]
    limit = b"x-ratelimit-limit", b"%d" % verdict.limit
    remaining = b"x-ratelimit-remaining", b"%d" % verdict.remaining
    if verdict.reset_after_ms == NEVER:
        return [limit, remaining]
    reset = _whole_seconds(int(now * 1000) + verdict.reset_after_ms)
    return [limit, remaining, (b"x-ratelimit-reset", b"%d" % reset)]


def _ietf_headers(verdict: Verdict) -> dict[str, str]:
    printable = quote(verdict.rule.label, safe=bytes(range(0x20, 0x7F)))
    name = '"' + printable.replace("\\", "\\\\").replace('"', '\\"') + '"'
    terms = verdict.charge.terms
    unit = (
        'qu="concurrent-requests"'
        if terms.is_concurrent
        else f"w={_whole_seconds(terms.window_ms)}"
    )
    state = f"{name};r={min(verdict.remaining, _LARGEST_IETF_NUMBER)}"
    if not verdict.allowed:
        wait = retry_after_seconds(verdict)
    else:
        wait = None if verdict.reset_after_ms == NEVER else _whole_seconds(verdict.reset_after_ms)
    return {
        _IETF[0]: f"{name};q={min(verdict.limit, _LARGEST_IETF_NUMBER)};{unit}",
        _IETF[1]: state if wait is None else f"{state};t={wait}",
    }


def tighter_headers(ours: dict[str, str], theirs: Mapping[str, str]) -> dict[str, str]:
    """What to send if the application has set rate-limit headers too, as from an upstream."""
    if _IETF[1] in ours:
        style, name, pattern = set(_IETF), _IETF[1], _IETF_REMAINING
    else:
        style, name, pattern = set(_CLASSIC), _CLASSIC[1], _CLASSIC_REMAINING
    (remaining,) = pattern.findall(ours[name])[-1:]
    if any(int(number) < int(remaining) for number in pattern.findall(theirs.get(name, ""))):
        return dict(theirs)
    return {name: value for name, value in theirs.items() if name not in style} | ours
