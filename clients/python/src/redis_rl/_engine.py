"""The calls of `Limiter` and `AsyncLimiter`, written once."""

import asyncio
import atexit
import logging
import os
import secrets
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from inspect import iscoroutinefunction
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

from . import _core
from ._core import Command, Job, Record
from ._decision import Decision, Usage, usage_of
from ._errors import LimiterError
from ._identity import IdentityValue, as_identity
from ._network.aio import AsyncRuntime, running_loop
from ._network.blocking import BlockingRuntime, run
from ._network.endpoint import ClusterLayout, Layout, location_of
from ._network.link import Failure
from ._rule import VALUES, Count, Rule, Rules, Seconds, as_rules, plain, values_of
from ._runner import Runner

logger = logging.getLogger("redis_rl")

Cost: TypeAlias = Count | Mapping[str, Count] | None
Who: TypeAlias = IdentityValue | Mapping[Any, Rules]
DecisionCallback: TypeAlias = Callable[[Decision], object]


class Memory(NamedTuple):
    """The store of `memory://`. Without a `clock` it follows `time.time`."""

    max_keys: int | None = None
    clock: Callable[[], float] | None = None


class Engine:
    def __init__(
        self,
        store: Layout | Memory,
        is_async: bool,
        prefix: str,
        deadline: Seconds,
        on_error: str,
        on_decision: DecisionCallback | None,
    ) -> None:
        if iscoroutinefunction(on_decision) or not (on_decision is None or callable(on_decision)):
            raise TypeError(f"on_decision must be a plain function, not {on_decision!r}")
        if not isinstance(prefix, str):
            raise ValueError(f"prefix must be text without braces, not {prefix!r}")
        layout, memory = (None, store) if isinstance(store, Memory) else (store, Memory())
        clock = time if memory.clock is None else SimpleNamespace(time=memory.clock)
        location = layout and location_of(layout)
        self.core = _core.Limiter(location, prefix, on_error, memory.max_keys, _seed(), clock)
        if isinstance(layout, ClusterLayout):
            self.core.set_cluster()
        self.layout = layout
        self.is_async = is_async
        self.on_decision = on_decision
        self._deadline = _core.milliseconds("deadline", plain(deadline)) / 1000
        self._callback_has_failed = False
        self._pid = os.getpid()
        # A connection works only in the process, and on the loop, that opened it.
        self._place: Callable[[], Any] = asyncio._get_running_loop if is_async else os.getpid
        self._runners: dict[Any, Runner] = {}
        weakref.finalize(self, _abandon, self._runners).atexit = False
        if not is_async:
            _blocking.add(self)

    def here(self) -> Runner:
        return self._runners.get(self._place()) or self._open()

    def _open(self) -> Runner:
        if self._pid != os.getpid():
            # In this order, no other thread gets a runner while the parent's debts are there.
            self.core.forked(_seed())
            self._pid = os.getpid()
        place = running_loop() if self.is_async else self._pid
        for loop in list(self._runners) if self.is_async else ():
            if loop.is_closed():
                self._runners.pop(loop, None)
        runtime = (AsyncRuntime if self.is_async else BlockingRuntime)(self._deadline)
        return self._runners.setdefault(place, Runner(self.core, self.layout, runtime))

    async def close(self) -> None:
        runner = self.here()
        try:
            await runner.settle_up()
        finally:
            runner.disconnect()
        await runner.runtime.drain()

    def job(
        self,
        verb: str,
        who: Who,
        given: Rules,
        options: Mapping[str, Any],
        timeout: float | None = None,
    ) -> tuple[Job, Record, list[Rule]]:
        """For a call without a request."""
        if isinstance(who, str) or not isinstance(who, Mapping):
            identity, rules = as_identity(who), as_rules(given)
            keyed = [(identity, rule._terms) for rule in rules]
        elif given:
            raise TypeError("with several identities, the rules go in the mapping")
        else:
            pairs = [(as_identity(one), rule) for one in who for rule in as_rules(who[one])]
            rules, keyed = [rule for _, rule in pairs], [(one, rule._terms) for one, rule in pairs]
        if options and (unknown := options.keys() - {*VALUES, "route"}):
            raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")
        if timeout is not None and not timeout >= 0:
            raise ValueError(f"timeout must be seconds from 0 up, or None, not {timeout!r}")
        values = values_of(options) if options else []
        for rule in rules:
            for setting in rule.callbacks:
                if not any(
                    value[:2] in ((setting, None), (setting, rule.name)) for value in values
                ):
                    raise ValueError(
                        f"without a request, the {setting} callback of {rule!r} cannot run: "
                        f"pass its value as {setting}="
                    )
        record, route = Record(), options.get("route")
        return self.core.judge(verb, record, keyed, route, values, timeout), record, rules

    async def judge(
        self,
        verb: str,
        who: Who,
        given: Rules,
        options: Mapping[str, Any],
        timeout: float | None = None,
    ) -> Decision:
        runner = self.here()
        job, record, rules = self.job(verb, who, given, options, timeout)
        allowed = False
        try:
            if verb == "charge":
                allowed = await runner.finish(job)
            elif verb == "wait" or (verb == "hit" and any(rule._takes_slots for rule in rules)):
                allowed = await runner.finish(job, record)
            else:
                allowed = await runner.advance(job)
        finally:
            decision = Decision(allowed, record, 0, rules)
            if self.on_decision and verb in ("hit", "wait") and job.index is not None:
                self.report(decision)
        return decision

    async def decide(self, job: Job, record: Record, rules: Sequence[Rule]) -> Decision:
        """For a hit that takes no slots, and has the record to itself."""
        self.report(decision := Decision(await self.here().advance(job), record, 0, rules))
        return decision

    def report(self, decision: Decision) -> None:
        try:
            if self.on_decision is not None:
                self.on_decision(decision)
        except Exception:
            if not self._callback_has_failed:
                self._callback_has_failed = True
                logger.exception("on_decision failed; its further failures are not logged")

    async def settle(
        self, decision: Decision | None, cost: Cost, named: Mapping[str, Count]
    ) -> bool:
        if decision is None:
            return False
        is_number = cost is not None and not isinstance(cost, Mapping)
        if is_number and any(verdict.rule.name == "cost" for verdict in decision.verdicts):
            named, cost = {**named, "cost": cost}, None  # type: ignore[dict-item]
        if (cost is None) == (not named):
            raise ValueError("give the true cost either as one argument or by the names of rules")
        costs = dict(cost) if isinstance(cost, Mapping) else dict(named) or cost
        record, index = decision._record, decision._index
        return await self.for_each(decision._engines, lambda it: it.settle(record, index, costs))

    async def follow_up(self, verb: str, decision: Decision | None) -> bool:
        if decision is None:
            return False
        record = decision._record
        return await self.for_each(decision._engines, lambda it: it.follow_up(verb, record))

    async def for_each(
        self, others: Sequence["Engine"], job_of: Callable[[_core.Limiter], Job]
    ) -> bool:
        """A request's guards may have several limiters, each of which acts on its own store."""
        engines = [self, *(it for it in others if it is not self and it.is_async == self.is_async)]
        jobs = [(engine.here(), job_of(engine.core)) for engine in engines]

        async def run_all() -> bool:
            return any([await runner.follow_up(job) for runner, job in jobs])

        runner, job = jobs[0]
        return await (runner.follow_up(job) if len(jobs) == 1 else runner.runtime.finish(run_all()))

    async def execute(self, *words: bytes) -> Any:
        """A command of the application's own, to which no outage policy applies."""
        runner = self.here()
        expires = runner.runtime.now + self._deadline
        if isinstance(reply := await runner.router.send(Command(*words), expires), Failure):
            raise LimiterError(reply.message)
        return reply

    async def usage(self, identity: IdentityValue) -> Usage:
        return usage_of(*await self.here().advance(self.core.usage(as_identity(identity))))

    async def override(
        self,
        identity: IdentityValue,
        rule: Rule | str,
        limit: Count,
        seconds: Seconds,
        route: str | None,
    ) -> None:
        if len(rules := as_rules(rule)) > 1:
            raise ValueError(f"an override is for one rule, not {len(rules)}")
        who, count = as_identity(identity), _core.count("limit", limit)
        job = self.core.override_limit(who, rules[0]._terms, route, count, plain(seconds))
        await self.here().advance(job)

    async def ban(self, identity: IdentityValue, seconds: Seconds, only_longer: bool) -> None:
        await self.here().advance(self.core.ban(as_identity(identity), plain(seconds), only_longer))

    async def reset(self, identity: IdentityValue, rules: Rules, route: str | None) -> None:
        terms = [rule._terms for rule in as_rules(rules)] if rules else []
        await self.here().advance(self.core.reset(as_identity(identity), terms, route or None))


def _seed() -> int:
    return secrets.randbits(64)


def _abandon(runners: dict[Any, Runner]) -> None:
    for place, runner in list(runners.items()):
        if place == os.getpid():
            runner.close()
        elif not isinstance(place, int):
            with suppress(RuntimeError):  # The loop is closed.
                place.call_soon_threadsafe(runner.close)


_blocking: "weakref.WeakSet[Engine]" = weakref.WeakSet()


@atexit.register
def _close_at_exit() -> None:
    """A worker of Django or Flask has no other moment at which to send what it owes."""
    for engine in list(_blocking):
        if os.getpid() in engine._runners:
            run(engine.close())
