"""Deciding and settling for `Limiter` and `AsyncLimiter`, written once."""

import logging
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from inspect import iscoroutinefunction
from typing import Any, TypeAlias, get_args

from . import _settings
from ._decision import Decision, Receipt, Usage, Verdict, all_allowed, usage_of
from ._errors import LimiterError
from ._hit import (
    FORCE,
    HIT,
    PEEK,
    Call,
    Charge,
    Hit,
    Mode,
    by_slot,
    charge_of,
    require_known_names,
    values_for,
)
from ._rules.identity import IdentityValue, as_identity, checked_prefix
from ._rules.policy import MAX_RULES
from ._rules.rule import OnError, Rule, Rules, as_rules, varied
from ._settings import MAX_COUNT, Count, Seconds
from ._stores.memory import Memory
from ._stores.opened import Opened
from ._stores.store import Cause, Command, Failure

logger = logging.getLogger("redis_rl")

Cost: TypeAlias = Count | Mapping[str, Count] | None
Who: TypeAlias = IdentityValue | Mapping[Any, Rules]
DecisionCallback: TypeAlias = Callable[[Decision], object]

_OUTAGE_RETRY_MS = 1000
_RELEASE_TRIES, _RELEASE_PAUSE = 120, 0.5


class Engine:
    def __init__(
        self, stores: Opened, prefix: str, on_error: str, on_decision: DecisionCallback | None
    ) -> None:
        if iscoroutinefunction(on_decision) or not (on_decision is None or callable(on_decision)):
            raise TypeError(f"on_decision must be a plain function, not {on_decision!r}")
        self.stores = stores
        self.prefix = checked_prefix(prefix)
        self._on_error = _settings.choice("on_error", on_error, get_args(OnError))
        self._on_decision = on_decision
        self._callback_has_failed = False
        self._local = Memory()

    def key(self, identity: IdentityValue) -> bytes:
        return b"%b{%b}" % (self.prefix, as_identity(identity).encode())

    def hit_of(self, charges: Sequence[Charge], rules: Sequence[Rule] = ()) -> Hit:
        return Hit(charges, [Call(group) for group in by_slot(charges, self.stores.slot_of)], rules)

    def direct_hit(self, who: Who, rules: Rules, options: Mapping[str, Any]) -> Hit:
        """The hit that a call without a request describes."""
        cost = options.get("cost")
        is_plain = len(options) == (cost is not None) and (cost is None or type(cost) is int)
        if is_plain and isinstance(who, str | int):
            return _template(tuple(as_rules(rules)), cost).for_key(self.key(who))
        if isinstance(who, Mapping) and rules:
            raise TypeError("with several identities, the rules go in the mapping")
        policies = who.items() if isinstance(who, Mapping) else [(who, rules)]
        keyed = [(self.key(one), rule) for one, policy in policies for rule in as_rules(policy)]
        all_rules = [rule for _, rule in keyed]
        if charges := _direct_charges(keyed, options):
            return self.hit_of(charges, all_rules)
        return Hit([Charge(all_rules[0], b"", all_rules[0].terms, 0)], [], all_rules)

    def hit(self, hit: Hit) -> Coroutine[Any, Any, Decision]:
        if hit.has_slots or self._on_decision is not None:
            return self._hit_and_report(hit)
        return self._judge_call(hit, hit.calls[0], HIT) if hit.has_one_key else self.judge(hit, HIT)

    async def _hit_and_report(self, hit: Hit) -> Decision:
        judging = self.judge(hit, HIT)
        # If the caller is cancelled meanwhile, the slots must not stay taken.
        decision = await (
            self.stores.here().runtime.finish(judging, self.refund) if hit.has_slots else judging
        )
        self.report(decision)
        return decision

    async def force(self, hit: Hit) -> Decision:
        return await self.stores.here().runtime.finish(self.judge(hit, FORCE))

    def judge(
        self, hit: Hit, mode: Mode, on_error: str | None = None
    ) -> Coroutine[Any, Any, Decision]:
        if hit.has_one_key:
            return self._judge_call(hit, hit.calls[0], mode, on_error)
        return self._judge_in_turn(hit, mode, on_error)

    async def _judge_call(
        self, hit: Hit, call: Call, mode: Mode, on_error: str | None = None, expires: float = 0
    ) -> Decision:
        store = self.stores.here()
        runtime, command = store.runtime, call.judge(mode)
        if call.has_slots:
            command.on_late = partial(self._free_late, hit, call)
        reply = await store.send(command, expires or runtime.now + runtime.deadline)
        if isinstance(reply, Failure):
            if reply.cause is Cause.IN_CLUSTER:
                self.stores.is_cluster = True
                slots = by_slot(call.charges, self.stores.slot_of)
                calls = [call] if call.has_one_key else [type(call)(group) for group in slots]
                return await self.judge(Hit(call.charges, calls, hit.rules), mode, on_error)
            receipts: list[Receipt] = []
            verdicts = self.without_redis(call.charges, mode, receipts, on_error)
            return Decision(_in_order(verdicts, hit), receipts, hit)
        receipt, rows = call.read(reply)
        if len(rows) == 1:  # The usual case, in half the time.
            verdicts = [Verdict(call.charges[0], rows[0])]
        else:
            verdicts = [*map(Verdict, call.charges, rows)]
        return Decision(verdicts, None if receipt is None else [(call, receipt, False)], hit)

    def _free_late(self, hit: Hit, call: Call, reply: Any) -> None:
        """Redis ran a hit after its deadline, and nobody holds the slots that it took."""
        if isinstance(reply, list):
            receipt, rows = call.read(reply)
            if receipt is not None:
                late = Decision([*map(Verdict, call.charges, rows)], [(call, receipt, False)], hit)
                self.stores.here().runtime.spawn(self.let_go(late))

    async def _judge_in_turn(self, hit: Hit, mode: Mode, on_error: str | None) -> Decision:
        """Sends the calls in order. A denial stops them, and the earlier ones are refunded."""
        if not hit.calls:
            verdict = Verdict(hit.charges[0], (1, MAX_COUNT, 0, 0, MAX_COUNT), "unlimited")
            return Decision([verdict], hit=hit)
        runtime = self.stores.here().runtime
        expires = runtime.now + runtime.deadline
        verdicts: list[Verdict] = []
        receipts: list[Receipt] = []
        for call in hit.calls:
            part = await self._judge_call(hit, call, mode, on_error, expires)
            verdicts += part.verdicts
            receipts += part._unsettled
            if not part.allowed and mode not in (PEEK, FORCE):
                if receipts:
                    await self.refund(Decision(verdicts, receipts, hit))
                return Decision(_in_order(verdicts, hit), hit=hit)
            # A silent node may have spent the deadline; the healthy ones still get their say.
            expires = max(expires, runtime.now + runtime.deadline / 5)
        return Decision(_in_order(verdicts, hit), receipts, hit)

    def without_redis(
        self,
        charges: Sequence[Charge],
        mode: Mode,
        receipts: list[Receipt],
        on_error: str | None = None,
    ) -> list[Verdict]:
        """Applies the outage policy. A charge in local memory adds to `receipts`."""
        verdicts, local = [], []
        for charge in charges:
            policy, limit = on_error or charge.rule.on_error or self._on_error, charge.terms.limit
            if policy == "local":
                local.append(charge)
            elif policy == "allow":
                verdicts.append(Verdict(charge, (1, limit, 0, 0, limit), "policy"))
            else:
                verdicts.append(Verdict(charge, (0, 0, _OUTAGE_RETRY_MS, 0, limit), "policy"))
        if local:
            call = Call(local)
            command = call.judge(mode if all_allowed(verdicts) else PEEK)
            receipt, rows = call.read(self._local.execute(command.words))
            verdicts += map(partial(Verdict, origin="local"), call.charges, rows)
            if receipt is not None:
                receipts.append((call, receipt, True))
        return verdicts

    def report(self, decision: Decision) -> None:
        try:
            if self._on_decision is not None:
                self._on_decision(decision)
        except Exception:
            if not self._callback_has_failed:
                self._callback_has_failed = True
                logger.exception("on_decision failed; its further failures are not logged")

    async def settle(
        self, decision: Decision | None, cost: Cost, named: Mapping[str, Count]
    ) -> bool:
        if decision is None:
            return False
        true_costs = _true_costs(decision, cost, named)
        return await self.stores.here().runtime.finish(self._settle(decision, true_costs))

    async def refund(self, decision: Decision | None, keeps_slots: bool = False) -> bool:
        async def refund(decision: Decision) -> bool:
            nothing = {verdict.rule.name: 0 for verdict in decision.verdicts}
            is_settled = await self._settle(decision, nothing)
            if not keeps_slots:
                await self._release(decision)
            return is_settled

        return decision is not None and await self.stores.here().runtime.finish(refund(decision))

    async def release(self, decision: Decision | None) -> bool:
        if decision is None or not decision._held:
            return False
        return await self.stores.here().runtime.finish(self._release(decision))

    async def let_go(self, decision: Decision) -> None:
        """Releases for a scope that ends. No caller is left to try again, so a job does that."""
        runtime = self.stores.here().runtime

        async def release() -> None:
            if not await self._release(decision) and decision._held:
                runtime.spawn(try_again())

        async def try_again() -> None:
            for _ in range(_RELEASE_TRIES):
                await runtime.sleep(_RELEASE_PAUSE)
                if await self._release(decision) or not decision._held:
                    return

        if decision._held:
            await runtime.finish(release())

    async def renew(self, decision: Decision | None) -> bool:
        held = list(decision._held) if decision is not None else []
        replies = [
            await self._send(call.command(b"RENEW", value), is_local)
            for call, value, is_local in held
        ]
        return bool(held) and all(not isinstance(r, Failure) and r[0] == 1 for r in replies)

    async def _settle(self, decision: Decision, true_costs: Mapping[str | None, int]) -> bool:
        receipts = _claim(decision._unsettled)
        is_complete = bool(receipts) and all(v.origin != "policy" for v in decision.verdicts)
        for call, value, is_local in receipts:
            command = call.settle(value, true_costs)
            if command and isinstance(reply := await self._send(command, is_local), Failure):
                is_complete = False
                if not reply.may_have_run:
                    decision._unsettled.append((call, value, is_local))
        return is_complete

    async def _release(self, decision: Decision) -> bool:
        receipts = _claim(decision._held)
        for call, value, is_local in receipts:
            if isinstance(await self._send(call.command(b"RELEASE", value), is_local), Failure):
                decision._held.append((call, value, is_local))
        return bool(receipts) and not decision._held

    async def _send(self, command: Command, is_local: bool = False) -> Any:
        if is_local:
            return self._local.execute(command.words)
        store = self.stores.here()
        reply = await store.send(command, store.runtime.now + store.runtime.deadline)
        if isinstance(reply, Failure) and reply.cause is Cause.IN_CLUSTER:
            self.stores.is_cluster = True
            return await self._send(command)
        return reply

    async def execute(self, *words: bytes) -> Any:
        """A command to which no outage policy applies."""
        reply = await self._send(Command(*words))
        if isinstance(reply, Failure):
            raise LimiterError(reply.message)
        return reply

    async def usage(self, identity: IdentityValue) -> Usage:
        return usage_of(await self.execute(b"RL.USAGE", self.key(identity)))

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
        amount = b"%d" % _settings.count("limit", limit)
        words = self.key(identity), _policy(rules, route), amount, _duration(seconds)
        await self.execute(b"RL.OVERRIDE", *words)

    async def ban(self, identity: IdentityValue, seconds: Seconds) -> None:
        await self.execute(b"RL.BAN", self.key(identity), _duration(seconds))

    async def reset(self, identity: IdentityValue, rules: Rules, route: str | None) -> None:
        if route and not rules:
            raise ValueError("with a route, name the rules to reset")
        words = [b"RL.RESET", self.key(identity)]
        if rules:
            words.append(_policy(as_rules(rules), route))
        self._local.execute(words)
        await self.execute(*words)


def _direct_charges(
    keyed: Sequence[tuple[bytes, Rule]], options: Mapping[str, Any]
) -> list[Charge]:
    if unknown := options.keys() - {"cost", "limit", "period_end", "route"}:
        raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")
    if not 1 <= len(keyed) <= MAX_RULES:
        raise ValueError(f"give from 1 to {MAX_RULES} rules, not {len(keyed)}")
    given = {setting: value for setting, value in options.items() if value is not None}
    route = given.pop("route", None)
    require_known_names([rule for _, rule in keyed], given)
    charges: dict[object, Charge] = {}
    for key, rule in keyed:
        values = values_for(rule, given)
        if lacking := rule.callbacks.keys() - values.keys():
            raise ValueError(
                f"without a request, the {min(lacking)} callback of {rule!r} cannot run: "
                f"pass its value as {min(lacking)}="
            )
        charge = charge_of(rule, key, route, values)
        if charge and charges.setdefault(charge.counter, charge) is not charge:
            raise ValueError(f"{rule!r} is given twice: give one of them another name")
    return list(charges.values())


@lru_cache(maxsize=1024)
def _template(rules: tuple[Rule, ...], cost: int | None) -> Hit:
    charges = _direct_charges([(b"", rule) for rule in rules], {"cost": cost})
    return Hit(charges, [Call(charges)], rules)


def _in_order(verdicts: list[Verdict], hit: Hit) -> list[Verdict]:
    return sorted(verdicts, key=lambda verdict: hit.charges.index(verdict.charge))


def _policy(rules: Sequence[Rule], route: str | None) -> bytes:
    return ";".join(varied(rule.terms, route, None, None).text for rule in rules).encode()


def _duration(seconds: Seconds) -> bytes:
    return _settings.seconds_text(_settings.milliseconds("seconds", seconds, least="0")).encode()


def _claim(receipts: list[Receipt]) -> list[Receipt]:
    """Empties the list. Each receipt goes to one caller, since `pop` is atomic among threads."""
    claimed = []
    with suppress(IndexError):
        while True:
            claimed.append(receipts.pop(0))
    return claimed


def _true_costs(
    decision: Decision, cost: Cost, named: Mapping[str, Count]
) -> dict[str | None, int]:
    """The true costs by the names of rules, where `None` stands for the rules without a name."""
    rates = [v.charge for v in decision.verdicts if not v.charge.terms.is_concurrent]
    if isinstance(cost, int | float | str) and any(rate.rule.name == "cost" for rate in rates):
        named, cost = {**named, "cost": cost}, None
    if (cost is None) == (not named):
        raise ValueError("give the true cost either as one argument or by the names of rules")
    if named or isinstance(cost, Mapping):
        by_name = cost if isinstance(cost, Mapping) else named
        require_known_names(
            [*(rate.rule for rate in rates), *(decision._hit.rules if decision._hit else ())],
            {"cost": by_name},
        )
        return {name: _settings.count(f"the cost of {name}", by_name[name]) for name in by_name}
    if len({rate.cost for rate in rates}) > 1:
        raise ValueError(
            "the rules were charged different costs, so give the true ones by name, "
            "as in settle(decision, tokens=1500)"
        )
    return dict.fromkeys([rate.rule.name for rate in rates], _settings.count("cost", cost))
