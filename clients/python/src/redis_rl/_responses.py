"""What HTTP clients are told, in any framework."""

import inspect
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

from ._decision import NEVER, Decision, tightest

RawHeaders: TypeAlias = list[tuple[bytes, bytes]]


class Refusal(NamedTuple):
    """The response to a refused request.

    `body` is sent as JSON unless it is bytes. `Retry-After` and the rate-limit headers are added.
    """

    status: int
    body: Any
    headers: Mapping[str, str] = MappingProxyType({})


RefusalCallback: TypeAlias = Callable[[Decision], Refusal | Awaitable[Refusal]]


def retry_after_seconds(decision: Decision) -> int | None:
    wait_ms = decision.tightest.retry_after_ms
    return None if wait_ms == NEVER else max(1, -(-wait_ms // 1000))


def json_refusal(decision: Decision) -> Refusal:
    """429, or 503 when the outage policy refused."""
    unavailable = decision.tightest.origin == "policy"
    detail = "Rate limiting is unavailable" if unavailable else "Too many requests"
    body = {"detail": detail, "retry_after": retry_after_seconds(decision)}
    return Refusal(503 if unavailable else 429, body)


def envelope_refusal(decision: Decision) -> Refusal:
    """HTTP 200 with the error in a `code`, `data`, `msg`, `ok` envelope."""
    wait = retry_after_seconds(decision) or -(-decision.rule.rate.window_ms // 1000)
    message = f"请求过于频繁，请 {wait} 秒后再试"
    body = {"code": 1, "data": None, "msg": message, "ok": False}
    return Refusal(200, body, {"Cache-Control": "no-store"})


def checked_refusal(refusal: RefusalCallback) -> RefusalCallback:
    if not callable(refusal):
        raise TypeError(f"refusal must be a function that returns a Refusal, not {refusal!r}")
    return refusal


async def render(refuse: RefusalCallback, decision: Decision) -> tuple[int, bytes, dict[str, str]]:
    """The status, body and headers of a refusal."""
    refusal = refuse(decision)
    status, body, extra_headers = await refusal if inspect.isawaitable(refusal) else refusal
    if not isinstance(body, bytes):
        body = json.dumps(body, ensure_ascii=False).encode()
    headers = {"content-type": "application/json"}
    if (wait := retry_after_seconds(decision)) is not None:
        headers["retry-after"] = str(wait)
    headers.update((name.lower(), value) for name, value in extra_headers.items())
    return status, body, headers


def limit_headers(decisions: Sequence[Decision]) -> RawHeaders:
    """The figures of the tightest rule, if there are any to give."""
    if not decisions:
        return []
    verdict = (
        decisions[0].tightest if len(decisions) == 1 else tightest([d.tightest for d in decisions])
    )
    if verdict.origin == "policy" or verdict.check.rule.shadow:
        return []
    headers = [
        (b"x-ratelimit-limit", b"%d" % verdict.check.limit),
        (b"x-ratelimit-remaining", b"%d" % verdict.remaining),
    ]
    if verdict.reset_after_ms != NEVER:
        reset_ms = int(decisions[-1].decided_at * 1000) + verdict.reset_after_ms
        headers.append((b"x-ratelimit-reset", b"%d" % -(-reset_ms // 1000)))
    return headers


def text_limit_headers(decisions: Sequence[Decision]) -> dict[str, str]:
    return {name.decode(): value.decode() for name, value in limit_headers(decisions)}
