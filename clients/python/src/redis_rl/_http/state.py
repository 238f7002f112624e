"""What the guards that one request passes know of it, and what follows for its response."""

import weakref
from collections.abc import Callable, Iterable, MutableMapping, Sequence
from typing import Any, TypeAlias

from .._core import Job, Record
from .._decision import Decision
from .._engine import Engine
from .._rule import Rule

_KEY = "redis_rl.state"

RefundIf: TypeAlias = Callable[[int], object]


class RequestState:
    # Defaults of the class, so that a request pays only for what it changes.
    is_watched = False
    """Whether some layer will see the response, add the headers and call `end`."""
    needs_end = False
    refund_tests: tuple[tuple[int, RefundIf], ...] = ()
    """Each `refund_if` that awaits the response's status, with the index of its decision."""
    _renewals: tuple[Callable[[], object], ...] = ()
    _checks: tuple[Callable[[], None], ...] = ()

    def __init__(self) -> None:
        self.record = Record()
        self.engines: list[Engine] = []

    def add(
        self, engine: Engine, job: Job, allowed: bool, rules: Sequence[Rule]
    ) -> Decision | None:
        """For a guard's job that has ended. `None` if no rule applied."""
        if (index := job.index) is None:
            return None
        if engine not in self.engines:
            self.engines.append(engine)
        decision = Decision(allowed, self.record, index, rules, self.engines)
        if engine.on_decision is not None and self.record.is_news(index):
            engine.report(decision)
        return decision

    def hold_slots(self, engine: Engine) -> None:
        if self.record.renewal_ms is not None:
            # If a response is dropped unsent and `end` never comes, the leases must run out.
            self._renewals += (weakref.finalize(self, engine.here().keep_renewed(self.record)),)
            self.needs_end = True

    @property
    def holds_slots(self) -> bool:
        return bool(self._renewals)

    def at_end(self, check: Callable[[], None]) -> None:
        self._checks += (check,)
        self.needs_end = True

    async def _follow_up(self, verb: str, agreeing: Sequence[int] = ()) -> None:
        record, engines = self.record, self.engines
        await engines[0].for_each(engines, lambda core: core.follow_up(verb, record, agreeing))

    async def refused(self, refusal: Decision) -> None:
        """A request that any guard refuses is charged by none."""
        if refusal._index:
            await self._follow_up("take_back")

    async def responded(self, status: int) -> None:
        tests, self.refund_tests = self.refund_tests, ()
        if agreeing := [index for index, refund_if in tests if refund_if(status)]:
            await self._follow_up("give_back", agreeing)

    async def end(self) -> None:
        """The response is complete, or its handler has ended. Its slots are freed."""
        if not self.needs_end:
            return
        self.needs_end = False
        for stop_renewing in self._renewals:
            stop_renewing()
        if self._renewals:
            await self._follow_up("release")
        checks, self._checks = self._checks, ()
        for check in checks:
            check()


def with_headers(record: Record, lines: Iterable[Any], as_bytes: bool) -> list[Any]:
    """A response's lines, with the rate-limit headers once each."""
    lines = [*lines]
    stale, ours = record.headers(lines, as_bytes)
    if stale:
        lines = [line for line in lines if line[0].lower() not in stale]
    lines += ours
    return lines


def set_headers(record: Record, headers: Any) -> None:
    """For the mutable headers of a framework's response, whose names have no letter case."""
    stale, ours = record.headers(headers.items(), False)
    for name in stale:
        del headers[name]
    for name, value in ours:
        headers[name] = value


def state_of(holder: MutableMapping[str, Any]) -> RequestState:
    """`holder` lasts as long as the request: its ASGI scope or its WSGI environ."""
    state: RequestState | None = holder.get(_KEY)
    if state is None:
        state = holder[_KEY] = RequestState()
    return state
