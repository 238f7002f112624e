"""Everything that `Limiter` and `AsyncLimiter` do, written once."""

import logging
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from inspect import iscoroutinefunction
from time import monotonic
from typing import Any, TypeAlias

from . import _commands, _settings
from ._check import Check
from ._commands import FORCE, HIT, PEEK, Arguments
from ._decision import Decision, Verdict, all_allowed
from ._errors import LimiterError, NeverFitsError, WaitTimeoutError
from ._keys import IdentityValue, as_identity, checked_prefix
from ._memory import MemoryStorage
from ._net.routers import Router
from ._net.runtime import Failure, Runtime
from ._rule import OUTAGE_POLICIES, Rule, as_rules, require_distinct
from ._settings import Count

logger = logging.getLogger("redis_rl")

Cost: TypeAlias = Count | Mapping[str, Count] | None
DecisionCallback: TypeAlias = Callable[[Decision], object]

_OUTAGE_RETRY_MS = 1000
_OUTAGE_POLL = 0.1
# A refund, a settlement or a reset can make room before the advertised wait is over.
_LONGEST_POLL = 1.0


def _costs(rules: Sequence[Rule], cost: Cost, defaults: Iterable[int]) -> list[int]:
    """Each rule's cost, from one for all of them or a mapping by name."""
    if cost is None:
        return list(defaults)
    if not isinstance(cost, Mapping):
        return [_settings.count("cost", cost)] * len(rules)
    if unknown := cost.keys() - {rule.name for rule in rules}:
        raise ValueError(f"a cost is given for {unknown.pop()!r}, but no rule has that name")
    return [
        _settings.count(f"the cost of {rule.name}", cost[rule.name])
        if rule.name is not None and rule.name in cost
        else default
        for rule, default in zip(rules, defaults, strict=True)
    ]


def _by_slot(router: Router, checks: Iterable[Check]) -> dict[int, list[Check]]:
    groups: dict[int, list[Check]] = {}
    for check in checks:
        groups.setdefault(router.slot(check.key), []).append(check)
    return groups


def _for_next_slot(runtime: Runtime, expires: float) -> float:
    """A silent node may have spent the deadline; the healthy ones still get their say."""
    return max(expires, runtime.now() + runtime.deadline / 5)


class Engine:
    def __init__(
        self,
        router: Callable[[], Router],
        *,
        prefix: str,
        on_error: str,
        on_decision: DecisionCallback | None,
    ) -> None:
        if iscoroutinefunction(on_decision) or not (on_decision is None or callable(on_decision)):
            raise TypeError(f"on_decision must be a plain function, not {on_decision!r}")
        self.prefix = checked_prefix(prefix)
        self.on_error = _settings.choice("on_error", on_error, OUTAGE_POLICIES)
        self._router = router
        self._on_decision = on_decision
        self._callback_has_failed = False
        self._local = MemoryStorage()

    def checks(
        self,
        identity: IdentityValue,
        given: Sequence[Rule | str],
        cost: Cost = None,
        route: str | None = None,
    ) -> list[Check]:
        rules, who = as_rules(given), as_identity(identity)
        checks = []
        for rule, units in zip(rules, _costs(rules, cost, (r.cost for r in rules)), strict=True):
            if "period_end" in rule.callbacks:
                raise ValueError(f"without a request, {rule!r} needs a value for period_end")
            key = rule.key_for(self.prefix, who, route)
            checks.append(Check(rule, key, rule.limit, units, rule.period_end_ms))
        if len(checks) > 1:
            require_distinct((check.base, check.rule) for check in checks)
        return checks

    async def hit(self, checks: Sequence[Check]) -> Decision:
        if len(checks) == 1:
            check, router = checks[0], self._router()
            if not check.lone_hit:
                check.lone_hit = (_commands.judge(checks, HIT),)
            expires = router.runtime.now() + router.runtime.deadline
            (reply,) = await router.send(check.key, check.lone_hit, expires)
            decision = Decision(self._verdicts(checks, reply, HIT))
        else:
            decision = Decision(await self._judge(checks, HIT))
        if decision.allowed:
            decision._mark_charged()
        if self._on_decision is not None:
            self.report(decision)
        return decision

    def hit_without_redis(self, checks: Sequence[Check]) -> Decision:
        decision = Decision(self._apply_outage_policy(checks, HIT))
        self.report(decision)
        return decision

    async def peek(self, checks: Sequence[Check]) -> Decision:
        return Decision(await self._judge(checks, PEEK))

    async def refund(self, decision: Decision | None) -> bool:
        return await self.settle(decision, 0, {})

    async def settle(
        self, decision: Decision | None, cost: Cost, named: Mapping[str, Count]
    ) -> bool:
        if decision is None:
            return False
        verdicts = decision.verdicts
        if isinstance(cost, int | float | str) and any(
            verdict.rule.name == "cost" for verdict in verdicts
        ):
            named = {**named, "cost": cost}
            cost = None
        if (cost is None) == (not named):
            raise ValueError("give the true cost either as one argument or by the names of rules")
        true_costs = _costs(
            [verdict.rule for verdict in verdicts],
            named or cost,
            (verdict.check.cost for verdict in verdicts),
        )
        age_ms = decision._claim_age_ms()
        if age_ms is None:
            return False
        return await self._correct(zip(verdicts, true_costs, strict=True), age_ms)

    async def reset(self, checks: Sequence[Check]) -> None:
        keys = [key for check in checks for key in check.keys]
        self._local._forget(keys)
        # One key at a time, because a command with several is refused while their slot moves.
        await self.execute(keys[0], [_commands.command(b"DEL", key) for key in keys])

    async def wait(self, make_checks: Callable[[], list[Check]], timeout: float | None) -> Decision:
        if timeout is not None and not timeout >= 0:
            raise ValueError(f"timeout must be seconds from 0 up, or None, not {timeout!r}")
        started = monotonic()
        while True:
            decision = await self.hit(make_checks())
            left = float("inf") if timeout is None else started + timeout - monotonic()
            unjudged = any(v.origin == "policy" and not v.rule.shadow for v in decision.verdicts)
            if decision.retry_after is None:
                raise NeverFitsError(f"no wait would make room under {decision.rule!r}")
            if unjudged:
                await self.refund(decision)
                pause = _OUTAGE_POLL
            elif decision.allowed:
                return decision
            else:
                pause = min(decision.retry_after, _LONGEST_POLL)
            if left <= 0:
                cause = "Redis is unavailable" if unjudged else f"{decision.rule!r} has no room"
                raise WaitTimeoutError(f"{cause} within {timeout} s")
            # Workers that were told the same wait should not all return at once.
            jitter = random.uniform(0, pause / 10 + 0.002)
            await self._router().runtime.sleep(min(pause + jitter, left))

    async def execute(self, key: bytes, commands: Sequence[bytes]) -> list[Any]:
        """Commands to which no outage policy applies."""
        router = self._router()
        replies = await router.send(key, commands, router.runtime.now() + router.runtime.deadline)
        for reply in replies:
            if isinstance(reply, Failure):
                raise LimiterError(reply.message)
        return replies

    def report(self, decision: Decision) -> None:
        try:
            if self._on_decision is not None:
                self._on_decision(decision)
        except Exception:
            if not self._callback_has_failed:
                self._callback_has_failed = True
                logger.exception("on_decision failed; its further failures are not logged")

    async def _judge(self, checks: Sequence[Check], mode: Arguments) -> list[Verdict]:
        """One pipeline for each slot: the enforced rules as one command, then each shadow rule."""
        router = self._router()
        runtime = router.runtime
        expires = runtime.now() + runtime.deadline
        verdicts: list[Verdict] = []
        last_reply_at = None
        for group in _by_slot(router, sorted(checks, key=lambda c: c.rule.shadow)).values():
            enforced = [check for check in group if not check.rule.shadow]
            batches = [enforced] if enforced else []
            batches += [[check] for check in group if check.rule.shadow]
            commands = [_commands.judge(batch, mode) for batch in batches]
            replies = await router.send(group[0].key, commands, expires)
            earlier = verdicts.copy()
            for batch, reply in zip(batches, replies, strict=True):
                verdicts += self._verdicts(batch, reply, mode)
            if mode is HIT and not all_allowed(verdicts):
                if last_reply_at is not None:
                    charged = [(verdict, 0) for verdict in earlier if not verdict.rule.shadow]
                    await self._correct(charged, int((monotonic() - last_reply_at) * 1000))
                break
            last_reply_at = monotonic()
            expires = _for_next_slot(runtime, expires)
        return sorted(verdicts, key=lambda verdict: checks.index(verdict.check))

    def _verdicts(self, checks: Sequence[Check], reply: Any, mode: Arguments) -> list[Verdict]:
        if isinstance(reply, Failure):
            return self._apply_outage_policy(checks, mode)
        if len(reply) == 4:
            return [Verdict(checks[0], reply, "redis")]
        return [Verdict(check, row, "redis") for check, row in zip(checks, reply[2], strict=True)]

    def _apply_outage_policy(self, checks: Sequence[Check], mode: Arguments) -> list[Verdict]:
        verdicts, local = [], []
        for check in checks:
            policy = check.rule.on_error or self.on_error
            if policy == "local":
                local.append(check)
            elif policy == "allow":
                verdicts.append(Verdict(check, (1, check.limit, 0, 0), "policy"))
            else:
                verdicts.append(Verdict(check, (0, 0, _OUTAGE_RETRY_MS, 0), "policy"))
        if local:
            charge = mode is HIT and all_allowed(verdicts)
            verdicts += (self._local._hit if charge else self._local._peek)(local, "local")
        return verdicts

    async def _correct(self, true_costs: Iterable[tuple[Verdict, int]], age_ms: int) -> bool:
        """Refunds or forces the difference wherever a hit is known to have been charged."""
        refunds, surcharges, complete = [], [], True
        for verdict, true_cost in true_costs:
            difference = true_cost - verdict.check.cost
            if not difference or not verdict.allowed:
                continue
            if verdict.origin == "policy":
                complete = False
            elif difference < 0:
                refund = verdict.check.refund_of(-difference)
                if verdict.origin == "redis":
                    refunds.append(refund)
                else:
                    self._local._refund(refund, age_ms)
            elif surcharge := verdict.check.surcharge_of(difference):
                if verdict.origin == "redis":
                    surcharges.append(surcharge)
                else:
                    self._local._force(surcharge)

        router = self._router()
        runtime = router.runtime
        expires = runtime.now() + runtime.deadline
        for checks, mode in ((refunds, _commands.refund(age_ms)), (surcharges, FORCE)):
            for group in _by_slot(router, checks).values():
                (reply,) = await router.send(group[0].key, [_commands.judge(group, mode)], expires)
                complete = complete and not isinstance(reply, Failure)
                expires = _for_next_slot(runtime, expires)
        return complete
