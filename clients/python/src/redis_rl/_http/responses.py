"""The response to a refused request, in any framework."""

import inspect
import json
from collections.abc import Awaitable, Callable, Mapping
from math import ceil
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

from .._decision import Decision


class Refusal(NamedTuple):
    """The response to a refused request.

    `body` is sent as JSON unless it is bytes. `Retry-After` and the rate-limit headers are added.
    """

    status: int
    body: Any
    headers: Mapping[str, str] = MappingProxyType({})


RefusalCallback: TypeAlias = Callable[[Decision], Refusal | Awaitable[Refusal]]


def _usual(decision: Decision) -> tuple[int, bytes, int | None]:
    """The status, the body and the seconds of `Retry-After`."""
    if (refusal := decision._record.refusal(decision._index)) is None:
        raise ValueError("this decision is no refusal")
    return refusal


def json_refusal(decision: Decision) -> Refusal:
    """429; or 503 when the outage policy refused, and 400 for an invalid cost."""
    status, body, _ = _usual(decision)
    return Refusal(status, json.loads(body))


def envelope_refusal(decision: Decision) -> Refusal:
    """HTTP 200 with the error in a `code`, `data`, `msg`, `ok` envelope."""
    wait = _usual(decision)[2] or ceil(decision.rule._window_ms / 1000) or 1
    message = f"请求过于频繁，请 {wait} 秒后再试"
    body = {"code": 1, "data": None, "msg": message, "ok": False}
    return Refusal(200, body, {"Cache-Control": "no-store"})


async def render(refuse: RefusalCallback, decision: Decision) -> tuple[int, bytes, dict[str, str]]:
    """The status, body and headers of a refusal."""
    status, body, wait = _usual(decision)
    headers = {"content-type": "application/json"}
    if wait is not None:
        headers["retry-after"] = str(wait)
    if refuse is not json_refusal:
        refusal = refuse(decision)
        status, own, extra_headers = await refusal if inspect.isawaitable(refusal) else refusal
        body = own if isinstance(own, bytes) else json.dumps(own, ensure_ascii=False).encode()
        headers.update((name.lower(), value) for name, value in extra_headers.items())
    return status, body, headers
