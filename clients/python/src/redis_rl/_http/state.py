"""What the guards that one request passes know of it, and what follows for its response."""

import weakref
from collections.abc import Callable, Iterable, MutableMapping
from typing import Any, Literal, TypeAlias

from .._decision import Decision, tightest
from .._engine import Engine
from .._waiting import keep_renewed
from .address import Client
from .request import Headers
from .responses import LIMIT_HEADERS, limit_lines, tighter_headers

_KEY = "redis_rl.state"

Style: TypeAlias = bool | Literal["ietf"]
RefundIf: TypeAlias = Callable[[int], object] | None
Outcome: TypeAlias = tuple[Engine, Decision, RefundIf]


class RequestState:
    # Defaults of the class, so that a request pays only for what it changes.
    client: Client | None = None
    outcomes: tuple[Outcome, ...] = ()
    shown: Decision | None = None
    """The tightest of the decisions whose figures may go into headers."""
    is_watched = False
    """Whether some layer will see the response, add the headers and call `end`."""
    is_ietf = needs_status = needs_end = False
    _renewals: tuple[Callable[[], object], ...] = ()
    _checks: tuple[Callable[[], None], ...] = ()

    def add(self, engine: Engine, decision: Decision, refund_if: RefundIf, style: Style) -> None:
        if decision._held:
            # If a response is dropped unsent and `end` never comes, the leases must run out.
            self._renewals += (weakref.finalize(self, keep_renewed(engine, decision)),)
            self.needs_end = True
        self.outcomes += ((engine, decision, refund_if),)
        if refund_if is not None:
            self.needs_status = True
        if style == "ietf":
            self.is_ietf = True
        if style:
            self.shown = decision if self.shown is None else tightest([self.shown, decision])

    async def refund(self) -> None:
        """Before a refusal is added: a request that any guard refuses is charged by none."""
        self.shown = None
        for engine, decision, _ in self.outcomes:
            await engine.refund(decision)

    def at_end(self, check: Callable[[], None]) -> None:
        self._checks += (check,)
        self.needs_end = True

    async def responded(self, status: int) -> None:
        if self.needs_status:
            self.needs_status = False
            for engine, decision, refund_if in self.outcomes:
                if refund_if is not None and decision.allowed and refund_if(status):
                    await engine.refund(decision, keeps_slots=True)

    async def end(self) -> None:
        """The response is complete, or nobody is left to take it. Its slots are freed."""
        if not self.needs_end:
            return
        self.needs_end = False
        for stop_renewing in self._renewals:
            stop_renewing()
        await self._release(self.outcomes)
        checks, self._checks = self._checks, ()
        for check in checks:
            check()

    async def _release(self, outcomes: tuple[Outcome, ...]) -> None:
        if outcomes and self._renewals:
            try:
                await outcomes[0][0].let_go(outcomes[0][1])
            finally:  # A cancellation must not keep the other guards' slots taken.
                await self._release(outcomes[1:])

    @property
    def holds_slots(self) -> bool:
        return bool(self._renewals)

    def headers(self, own: Iterable[tuple[str, str]] = ()) -> dict[str, str]:
        """The rate-limit headers that replace the application's `own`, if there are any."""
        if (shown := self.shown) is None:
            return {}
        lines = limit_lines(shown.tightest, shown.decided_at, self.is_ietf)
        ours = {name.decode(): value.decode() for name, value in lines}
        return tighter_headers(ours, Headers(own)) if own and ours else ours

    def set_headers(self, headers: Any) -> None:
        """For the mutable headers of a framework's response."""
        own = [(name, value) for name, value in headers.items() if name.lower() in LIMIT_HEADERS]
        if final := self.headers(own):
            for name in Headers(own):
                del headers[name]
            for name, value in final.items():
                headers[name] = value


def state_of(holder: MutableMapping[str, Any]) -> RequestState:
    """`holder` lasts as long as the request: its ASGI scope or its WSGI environ."""
    state: RequestState | None = holder.get(_KEY)
    if state is None:
        state = holder[_KEY] = RequestState()
    return state
