"""Waiting for a turn, and holding slots for as long as the work lasts."""

import random
import threading
from collections.abc import Callable
from math import inf
from time import monotonic
from weakref import WeakKeyDictionary

from . import _settings
from ._decision import NEVER, Decision
from ._engine import Engine
from ._errors import NeverFitsError, WaitTimeoutError
from ._hit import HIT, Hit
from ._stores.store import Runtime, Store

_FURTHEST_BOOKING = 60.0
_OUTAGE_POLL = 0.1
# A reset, an override or a refund may make room long before the wait is over.
_LONGEST_PAUSE = 10.0


async def wait(engine: Engine, hit: Hit, timeout: float | None) -> Decision:
    if timeout is not None and not timeout >= 0:
        raise ValueError(f"timeout must be seconds from 0 up, or None, not {timeout!r}")
    runtime = engine.stores.here().runtime
    started, waited = monotonic(), 0.0
    patience = inf if timeout is None else timeout
    while True:
        ahead = max(0.0, min(patience - waited, _FURTHEST_BOOKING)) if hit.has_one_key else 0.0
        mode = (b"WAIT", _settings.seconds_text(int(ahead * 1000)).encode())
        # Under `deny` an outage charges nothing, so it can be waited out.
        asking = engine.judge(hit, mode if hit.has_one_key else HIT, on_error="deny")
        decision = await runtime.finish(asking, engine.refund)
        if decision.allowed:
            return await _sleep_until_booked(engine, runtime, decision)
        # A test's frozen clock must not stop the timeout, so the pauses count in any case.
        waited = max(waited, monotonic() - started)
        try:
            pause = _pause(decision, waited, patience, ahead)
        except (NeverFitsError, WaitTimeoutError):
            engine.report(decision)
            raise
        await runtime.sleep(pause)
        waited = max(waited + pause, monotonic() - started)


async def _sleep_until_booked(engine: Engine, runtime: Runtime, decision: Decision) -> Decision:
    sleep_ms = 0 if decision.rule.shadow else decision.tightest.retry_after_ms
    if sleep_ms:
        try:
            await runtime.sleep(sleep_ms / 1000)
        except BaseException:
            await engine.refund(decision)
            raise
    engine.report(decision)
    return decision


def _pause(decision: Decision, waited: float, patience: float, ahead: float) -> float:
    """How long to sleep before asking again. Raises if that is of no use."""
    left, pause, cause = patience - waited, 0.0, ""
    for verdict in decision.verdicts:
        if verdict.allowed or verdict.rule.shadow:
            continue
        if verdict.retry_after_ms == NEVER:
            raise NeverFitsError(f"no wait would make room under {verdict.rule!r}")
        wait, cause = verdict.retry_after_ms / 1000, f"{verdict.rule!r} has no room"
        if verdict.origin == "policy":
            wait, cause = _OUTAGE_POLL, "Redis is unavailable"
        elif verdict.charge.terms.is_concurrent and wait <= 1:
            # A slot may be freed at any moment. Those who have waited long ask less often.
            wait = min(wait, 0.01 + waited / 10)
        elif wait > left:
            left = 0
            break
        elif wait > ahead:
            wait -= ahead
        pause = max(pause, min(wait, _LONGEST_PAUSE))
    if left <= 0:
        raise WaitTimeoutError(f"{cause} within {patience} s")
    # Workers that were told the same wait should not all return at once.
    return min(pause + random.uniform(0, min(pause, 1) / 10 + 0.002), left)


class _Leases:
    """The held slots of one process or event loop. One job renews all that have the same lease."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.by_lease: dict[int, set[Decision]] = {}


_leases: WeakKeyDictionary[Store, _Leases] = WeakKeyDictionary()


def keep_renewed(engine: Engine, decision: Decision) -> Callable[[], None]:
    """Renews the decision's slots until the function that it returns is called."""
    terms = [verdict.charge.terms for verdict in decision.verdicts]
    lease_ms = min((each.lease_ms for each in terms if each.is_concurrent), default=0)
    if not decision._held:
        return lambda: None
    store = engine.stores.here()
    leases, runtime = _leases.setdefault(store, _Leases()), store.runtime

    async def renew(held: set[Decision]) -> None:
        while True:
            await runtime.sleep(lease_ms / 3000)
            with leases.lock:
                if not held:
                    del leases.by_lease[lease_ms]
                    return
            await runtime.together(map(engine.renew, held.copy()))

    with leases.lock:
        is_new = lease_ms not in leases.by_lease
        held = leases.by_lease.setdefault(lease_ms, set())
        held.add(decision)
    if is_new:
        runtime.spawn(renew(held))
    return lambda: held.discard(decision)
