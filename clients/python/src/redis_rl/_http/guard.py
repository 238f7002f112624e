"""A guard applies rules to requests. Every middleware, decorator and dependency has one.

The core reads the request and decides. This file runs the application's callbacks.
"""

import logging
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from inspect import iscoroutinefunction, isfunction, signature
from typing import Any, Literal, TypedDict

from .. import _core
from .._core import Job
from .._decision import Decision
from .._identity import Identity, as_identity
from .._limiter import AsyncLimiter, Limiter
from .._rule import VALUES, Callback, Rules, Value, as_rules, values_of
from .._sources import BY_IP, BY_USER, Key, KeySource, as_source, id_of
from .request import BaseRequest
from .responses import RefusalCallback, json_refusal, render
from .state import RequestState

logger = logging.getLogger("redis_rl")

ADDRESS_OPTIONS = ("trusted_proxies", "trusted_hops", "ipv6_prefix", "address_header")
_CORE_OPTIONS = (*ADDRESS_OPTIONS, "allow", "exempt", "methods", "group", "headers")
_FUNCTIONS = ("skip", "refund_if", "refusal", *VALUES)

# What reading a caller's input raises, as in int("abc"), int(None) or body["missing"].
_BAD_INPUT = (ValueError, LookupError, ArithmeticError, TypeError, AttributeError, RecursionError)
_UNREADABLE = {"cost": ("unreadable", "it was refused"), "key": (None, "it counted as missing")}

FROM_DEPENDENCY = KeySource("id", lambda request: None)
"""Stands for a key that one of FastAPI's dependencies supplies."""


class GuardOptions(TypedDict, total=False):
    key: Key | Any
    """The identity for the rules that name none; by default `by_ip`."""
    cost: Callback | Any
    """Like a rule's callback, but for all rules. It may return a mapping by rule name."""
    limit: Callback | Any
    period_end: Callback | Any
    group: str | None
    """Guards with the same group share their counts."""
    trusted_proxies: str | Iterable[object] | None
    """The networks whose address header is believed, besides loopback."""
    trusted_hops: int | None
    """Instead, how many proxies every request has passed."""
    address_header: str | None
    """The header in which proxies name the client; by default `X-Forwarded-For`."""
    ipv6_prefix: int | None
    """IPv6 clients in a network of this length share a quota."""
    allow: str | Iterable[object] | None
    """Networks that are never limited."""
    exempt: Iterable[str] | None
    """Paths that are never limited; one that ends in `*` is a prefix."""
    methods: Iterable[str] | None
    """The only methods that are limited."""
    skip: Callback | None
    """Says whether a request is not to be limited."""
    refund_if: Callable[[int], object] | None
    """Says of the response's status whether the hit is given back."""
    headers: bool | Literal["ietf"]
    refusal: RefusalCallback
    """Makes the response from a refusing decision."""


def core_guard(options: Mapping[str, Any], rules: Iterable[Any] = ()) -> _core.Guard:
    pairs: list[tuple[str, object]] = []
    for name in _CORE_OPTIONS:
        if (value := options.get(name)) is None or (value == "" and name != "methods"):
            continue
        is_list = isinstance(value, Iterable) and not isinstance(value, str)
        # One network iterates over its addresses.
        entries = list(value) if is_list and not hasattr(value, "prefixlen") else [value]
        pairs += [(name, entry) for entry in entries or [""] * (name == "methods")]
    return _core.Guard(list(rules), pairs, time.time())


def guard_of_variables(variables: Mapping[str, Any]) -> _core.Guard:
    """One without rules, from settings such as `RATE_LIMIT_TRUSTED_HOPS`. An error names them."""
    options = {name: variables.get(f"RATE_LIMIT_{name.upper()}") for name in ADDRESS_OPTIONS}
    try:
        return core_guard(
            {name: it.strip() if isinstance(it, str) else it for name, it in options.items()}
        )
    except ValueError as error:
        text = str(error)
        for name in ADDRESS_OPTIONS:
            text = text.replace(name, f"RATE_LIMIT_{name.upper()}")
        raise ValueError(text) from None


class Guard:
    def __init__(
        self,
        limiter: object,
        kind: type[Limiter | AsyncLimiter],
        rules: Rules,
        options: Mapping[str, Any],
    ) -> None:
        if not isinstance(limiter, kind):
            wanted = "a Limiter" if kind is Limiter else "an AsyncLimiter"
            raise TypeError(f"limiter must be {wanted}, not {type(limiter).__name__}")
        if unknown := options.keys() - GuardOptions.__annotations__.keys():
            known = ", ".join(GuardOptions.__annotations__)
            raise TypeError(f"there is no option {min(unknown)!r}; the options are {known}")
        for name in _FUNCTIONS:
            if options.get(name) is not None and not callable(options[name]):
                raise TypeError(f"{name} must be a function, not {options[name]!r:.40}")
        self.engine = limiter._engine
        self.rules = as_rules(rules)
        default_source = as_source(options.get("key") or BY_IP)
        sources = [rule.key or default_source for rule in self.rules]
        # The core finds the other identities by itself.
        self._sources = [it for it in dict.fromkeys(sources) if it.kind in ("id", "user")]
        place = {source: index for index, source in enumerate(self._sources)}.get
        pairs = zip(self.rules, sources, strict=True)
        self._core = core_guard(options, [(rule._terms, it.kind, place(it)) for rule, it in pairs])
        self._skip = options.get("skip")
        self._callbacks = {name: options[name] for name in VALUES if options.get(name)}
        self.refund_if = options.get("refund_if")
        self.refusal = options.get("refusal") or json_refusal
        self.has_slots = any(rule._takes_slots for rule in self.rules)
        self.reads_user = BY_USER in sources
        self._logged: set[str] = set()
        callbacks = [self._skip, *self._callbacks.values(), *(it.read for it in self._sources)]
        callbacks += [callback for rule in self.rules for callback in rule.callbacks.values()]
        self._has_callbacks = any(callbacks)
        self.is_simple = not (
            self._has_callbacks or self.has_slots or self.refund_if or self._core.reads_path
        )
        """Whether `simple_job` can stand in for `decide`."""
        self._require_plain([*callbacks, self.refusal], kind is Limiter)

    def _require_plain(self, callbacks: list[Any], is_blocking: bool) -> None:
        if iscoroutinefunction(self.refund_if):
            raise TypeError("refund_if must be a plain function")
        for callback in filter(isfunction, callbacks):
            try:  # Later, this mistake would pass for a caller's bad input.
                signature(callback, follow_wrapped=False).bind(None)
            except TypeError:
                raise TypeError(f"{callback.__name__} must take one argument") from None
        if is_blocking and (found := next(filter(iscoroutinefunction, callbacks), None)):
            raise TypeError(f"with a Limiter, a callback cannot be async as {found.__name__} is")

    def covers(self, method: str, path: str = "") -> bool:
        return self._core.covers(method, path)

    def simple_job(self, state: RequestState, method: str, lines: Any, peer: str) -> Job | None:
        """The ASGI middleware's short cut. Its caller runs the job, and adds it to the state."""
        visit = self._core.visit(state.record, True, None, method, lines, peer)
        if visit.notice is not None:
            logger.warning("%s", visit.notice)
        return self.engine.core.admit(state.record, visit, None)

    async def decide(
        self,
        request: BaseRequest,
        state: RequestState,
        route: str | None = None,
        given: Mapping[str, Any] | None = None,
    ) -> Decision | None:
        """`None` when no rule applies. `given` has what FastAPI's dependencies have found."""
        engine, record = self.engine, state.record
        runner, visit = engine.here(), request.visit(self._core, record, route is None)
        if not ((self._has_callbacks or given) and visit.meets_rules):
            job = engine.core.admit(record, visit, route)
        elif not (job := engine.core.screen(record, visit)) and not (
            self._skip and await _result(self._skip(request))
        ):
            found = [await self._identity(it, request, state, given or {}) for it in self._sources]
            values = await self._values(request, visit.needing_values(found), given or {})
            job = engine.core.admit(record, visit, route, found, values)
        if job is None:
            runner.tend()
            return None
        allowed = await (runner.finish(job, record) if self.has_slots else runner.advance(job))
        if (decision := state.add(engine, job, allowed, self.rules)) is None:
            return None
        if not allowed:
            await state.refused(decision)
            return decision
        if self.has_slots:
            state.hold_slots(engine)
        if self.refund_if is not None:
            state.refund_tests += ((decision._index, self.refund_if),)
        return decision

    async def refuse(self, decision: Decision) -> tuple[int, bytes, dict[str, str]]:
        """The status, body and headers of the refusal."""
        return await render(self.refusal, decision)

    async def _identity(
        self, source: KeySource, request: BaseRequest, state: RequestState, given: Mapping[str, Any]
    ) -> Identity | None:
        if source is BY_USER and "user" in given:
            value = given["user"]
        elif source is FROM_DEPENDENCY:
            value = given["key"]
        elif source.kind == "id":
            try:
                value = await _result(source.read(request))
            except _BAD_INPUT:
                value = self._unreadable("key")
        else:
            value = await _result(source.read(request))
            if source is BY_USER and "user" not in self._logged and id_of(value) is None:
                state.at_end(partial(self._report_late_user, request))
        if source.kind == "user" and not isinstance(value, list):
            value = id_of(value)
        # A caller can put any of these in a JSON body.
        if isinstance(value, list | dict) or (isinstance(value, float) and not value.is_integer()):
            value = repr(value)
        return None if value is None or value in ("", b"") else as_identity(value, source.kind)

    async def _values(
        self, request: BaseRequest, positions: list[int], given: Mapping[str, Any]
    ) -> list[Value]:
        """The costs, limits and periods' ends for the rules at these positions."""
        if not positions:
            return []
        values = values_of({**given, **await self._chosen(self._callbacks, request)})
        for position in positions:
            if callbacks := self.rules[position].callbacks:
                values += values_of(await self._chosen(callbacks, request), position)
        return values

    async def _chosen(
        self, callbacks: Mapping[str, Callback], request: BaseRequest
    ) -> dict[str, Any]:
        chosen = {}
        for setting, callback in callbacks.items():
            try:
                chosen[setting] = await _result(callback(request))
            except _BAD_INPUT:
                if setting != "cost":
                    raise
                chosen[setting] = self._unreadable("cost")
        return chosen

    def _unreadable(self, setting: str) -> str | None:
        """What stands for the value. The cause may be the callback's own, so it is logged once."""
        value, outcome = _UNREADABLE[setting]
        if setting not in self._logged:
            self._logged.add(setting)
            logger.exception("A request's %s was unreadable, so %s. Logged once", setting, outcome)
        return value

    def _report_late_user(self, request: BaseRequest) -> None:
        try:
            is_late = id_of(request.user) is not None
        except TypeError:
            is_late = True
        if is_late and not request.has_login_session and "user" not in self._logged:
            self._logged.add("user")
            logger.error(
                "A request got its user only after the limiter had run, so by_user treated it as "
                "anonymous. Authenticate first; in FastAPI, pass user=Depends(...) to RateLimit"
            )


async def _result(value: Any) -> Any:
    # `inspect.isawaitable` looks at the class, and so takes Flask's proxies for awaitables.
    return await value if hasattr(value, "__await__") else value
