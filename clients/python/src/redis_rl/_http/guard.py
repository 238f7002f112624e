"""A guard applies rules to requests. Every middleware, decorator and dependency has one."""

import logging
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from inspect import iscoroutinefunction, isfunction, signature
from typing import Any, TypedDict

from .. import _settings
from .._decision import Decision, refused
from .._hit import Charge, Hit, charge_of, require_known_names, values_for
from .._limiter import AsyncLimiter, Limiter
from .._rules.identity import Identity, address_identity, as_identity
from .._rules.policy import MAX_SCOPE
from .._rules.rule import Callback, Rule, Rules, as_rules, fitted
from .._rules.sources import BY_IP, BY_USER, Key, KeySource, as_source, id_of
from .address import AddressResolver, NetworkList, Networks
from .request import BaseRequest
from .responses import RefusalCallback, json_refusal, render
from .state import RequestState, Style

logger = logging.getLogger("redis_rl")

ADDRESS_OPTIONS = ("trusted_proxies", "trusted_hops", "ipv6_prefix", "address_header")
_VALUES = ("cost", "limit", "period_end")

# What reading a caller's input raises, as in int("abc"), int(None) or body["missing"].
_BAD_INPUT = (ValueError, LookupError, ArithmeticError, TypeError, AttributeError)
_UNREADABLE = {"cost": ("unreadable", "it was refused"), "key": (None, "it counted as missing")}


class GuardOptions(TypedDict, total=False):
    key: Key | Any
    """The identity for the rules that name none; by default `by_ip`."""
    cost: Callback | Any
    """Like a rule's callback, but for all rules. It may return a mapping by rule name."""
    limit: Callback | Any
    period_end: Callback | Any
    group: str | None
    """Guards with the same group share their counts."""
    trusted_proxies: NetworkList | None
    """The networks whose address header is believed, besides loopback."""
    trusted_hops: int | None
    """Instead, how many proxies every request has passed."""
    address_header: str | None
    """The header in which proxies name the client; by default `X-Forwarded-For`."""
    ipv6_prefix: int | None
    """IPv6 clients in a network of this length share a quota."""
    allow: NetworkList | None
    """Networks that are never limited."""
    exempt: Iterable[str] | None
    """Paths that are never limited; one that ends in `*` is a prefix."""
    methods: Iterable[str] | None
    """The only methods that are limited."""
    skip: Callback | None
    """Says whether a request is not to be limited."""
    refund_if: Callable[[int], object] | None
    """Says of the response's status whether the hit is given back."""
    headers: Style
    refusal: RefusalCallback
    """Makes the response from a refusing decision."""


def fallback_identity(rule: Rule, kind: str, address: str) -> Identity | None:
    """For a request that lacks the identity which `rule` needs."""
    if rule.missing in ("skip", "deny"):
        return None
    return address_identity(f"no-{kind}", "" if rule.missing == "shared" else address)


def header_style(headers: object) -> Style:
    if str(headers).strip().lower() == "ietf":
        return "ietf"
    try:
        return _settings.switch("headers", headers)
    except ValueError:
        raise ValueError(f"headers must be True, False or 'ietf', not {headers!r}") from None


class ExemptPaths:
    def __init__(self, given: Iterable[str] | str) -> None:
        paths = [path.strip() for path in ([given] if isinstance(given, str) else given)]
        for path in paths:
            if not path.startswith("/") or "*" in path[:-1]:
                raise ValueError(f"an exempt path starts with / and may end in *, not {path!r}")
        self._exact = {path for path in paths if not path.endswith("*")}
        self._prefixes = tuple(path[:-1] for path in paths if path.endswith("*"))

    def __contains__(self, path: str) -> bool:
        return path in self._exact or (path.startswith(self._prefixes) and "/.." not in path)


def _methods(given: Iterable[str] | str | None) -> frozenset[str] | None:
    if given is None:
        return None
    methods = {method.upper() for method in _settings.items(given)}
    if not methods or not all(re.fullmatch(r"[A-Z-]+", method) for method in methods):
        raise ValueError(f"methods must be some HTTP methods, such as ['POST'], not {given!r}")
    return frozenset(methods | {"HEAD"} if "GET" in methods else methods)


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
        option = options.get
        self.engine = limiter._engine
        self.rules = as_rules(rules)
        default_source = as_source(option("key") or BY_IP)
        self._sources = [rule.key or default_source for rule in self.rules]
        self._require_distinct_rules()
        self._group = option("group") and fitted("group", options["group"], MAX_SCOPE)
        self._resolver = AddressResolver(*map(option, ADDRESS_OPTIONS))
        self._inherits_client = all(option(name) is None for name in ADDRESS_OPTIONS)
        self._allowed_networks = Networks("allow", option("allow")) or None
        self._exempt = ExemptPaths(option("exempt") or ())
        self.methods = _methods(option("methods"))
        self._is_selective = bool(option("exempt") or self.methods)
        self._skip = _settings.function("skip", option("skip"))
        self._callbacks = {n: _settings.function(n, options[n]) for n in _VALUES if option(n)}
        self.refund_if = _settings.function("refund_if", option("refund_if"))
        self.refusal = _settings.function("refusal", option("refusal")) or json_refusal
        self.style = header_style(option("headers", True))
        self.has_slots = any(rule.terms.is_concurrent for rule in self.rules)
        self.reads_user = BY_USER in self._sources
        self._logged: set[str] = set()
        self._require_plain_callbacks(kind is Limiter)
        # Then requests differ only in their key, and recent callers have their command ready.
        self._is_plain = len(set(self._sources)) == 1 and not (
            self._callbacks or any(rule.callbacks for rule in self.rules)
        )
        self._is_by_address = self._is_plain and self._sources[0] is BY_IP and not self._skip
        self._template = lru_cache(maxsize=1024)(self._make_template)
        self._plain_hit = lru_cache(maxsize=4096)(self._make_plain_hit)

    def _require_distinct_rules(self) -> None:
        seen: dict[object, int] = {}
        for position, (rule, source) in enumerate(zip(self.rules, self._sources, strict=True)):
            identity = source if source.kind in ("id", "user") else source.kind
            if seen.setdefault((identity, rule.terms.identity), position) != position:
                raise ValueError(f"{rule!r} is given twice: give one of them another name")

    def _require_plain_callbacks(self, is_blocking: bool) -> None:
        if iscoroutinefunction(self.refund_if):
            raise TypeError("refund_if must be a plain function")
        callbacks = [self._skip, self.refusal, *self._callbacks.values()]
        callbacks += [source.read for source in self._sources]
        callbacks += [callback for rule in self.rules for callback in rule.callbacks.values()]
        for callback in filter(isfunction, callbacks):
            try:  # Later, this mistake would pass for a caller's bad input.
                signature(callback, follow_wrapped=False).bind(None)
            except TypeError:
                raise TypeError(f"{callback.__name__} must take one argument") from None
        if is_blocking and (found := next(filter(iscoroutinefunction, callbacks), None)):
            raise TypeError(f"with a Limiter, a callback cannot be async as {found.__name__} is")

    def covers(self, method: str, path: str) -> bool:
        return path not in self._exempt and (self.methods is None or method in self.methods)

    def _applies(self, request: BaseRequest, state: RequestState, route: str | None) -> bool:
        """`skip` aside. It also gives the request its client."""
        if not self._inherits_client or (client := state.client) is None:
            client = request.find_client(self._resolver)
            if route is None:
                state.client = client
        request.client = client
        method = request.method
        return not (
            (self._is_selective and not self.covers(method, request.path_in_application))
            or (self._allowed_networks is not None and client.ip in self._allowed_networks)
            or (method == "OPTIONS" and request.is_preflight)
        )

    def ready_hit(self, request: BaseRequest, state: RequestState) -> Hit | None:
        """A middleware's short cut, if the address is all that counts. The caller sends the hit."""
        if self._is_by_address and not state.outcomes and self._applies(request, state, None):
            return self._plain_hit(request.client.identity, self._group)
        return None

    async def decide(
        self,
        request: BaseRequest,
        state: RequestState,
        route: str | None = None,
        given: Mapping[str, Any] | None = None,
    ) -> Decision | None:
        """`None` when no rule applies. `given` has what FastAPI's dependencies have found."""
        if not self._applies(request, state, route) or (
            self._skip and await _result(self._skip(request))
        ):
            return None
        route, given = self._group or route, given or {}
        identities: dict[KeySource, Identity | None] = {}
        hit = None
        if self._is_plain and not given.keys() & _VALUES:
            source = self._sources[0]
            identity = identities[source] = await self._identity(source, request, state, given)
            hit = None if identity is None else self._plain_hit(identity, route)
        found = (
            hit.charges if hit else await self._charges(request, state, route, given, identities)
        )
        if isinstance(found, Decision):
            self.engine.report(decision := found)
        elif hit and not state.outcomes:
            decision = await self.engine.hit(hit)
        elif charges := self._not_yet_charged(found, state):
            decision = await self.engine.hit(
                hit if hit and charges == found else self.engine.hit_of(charges, self.rules)
            )
        else:
            return self._earlier_charges(state)[found[0].counter][1] if found else None
        if not decision.allowed:
            await state.refund()
        state.add(self.engine, decision, self.refund_if, self.style)
        return decision

    async def refuse(self, decision: Decision) -> tuple[int, bytes, dict[str, str]]:
        """The status, body and headers of the refusal."""
        return await render(self.refusal, decision)

    def _make_template(self, route: str | None) -> Hit:
        charges = [charge for rule in self.rules if (charge := charge_of(rule, b"", route, {}))]
        return self.engine.hit_of(self._not_yet_charged(charges, RequestState()))

    def _make_plain_hit(self, identity: Identity, route: str | None) -> Hit:
        return self._template(route).for_key(self.engine.key(identity))

    async def _charges(
        self,
        request: BaseRequest,
        state: RequestState,
        route: str | None,
        given: Mapping[str, Any],
        identities: dict[KeySource, Identity | None],
    ) -> list[Charge] | Decision:
        """The request's charges, or a refusal that needs no store. `identities` are those known."""
        charges = []
        shared = {name: given[name] for name in _VALUES if given.get(name) is not None}
        if self._callbacks:
            shared |= await self._chosen(self._callbacks, request)
        for setting, value in shared.items():
            try:
                require_known_names(self.rules, {setting: value})
            except ValueError:
                if setting != "cost":
                    raise
                shared[setting] = self._unreadable("cost")
        for rule, source in zip(self.rules, self._sources, strict=True):
            if source not in identities:
                identities[source] = await self._identity(source, request, state, given)
            identity = identities[source] or fallback_identity(rule, source.kind, request.address)
            if identity is None:
                if rule.missing == "skip" or rule.shadow:
                    continue
                return refused(rule, "missing")
            values = values_for(rule, shared)
            if rule.callbacks:
                values |= await self._chosen(rule.callbacks, request)
            if not rule.terms.is_concurrent and not _is_cost(values.get("cost")):
                if rule.shadow:
                    continue
                return refused(rule, "cost")
            if charge := charge_of(rule, self.engine.key(identity), route, values):
                charges.append(charge)
        return charges

    async def _identity(
        self, source: KeySource, request: BaseRequest, state: RequestState, given: Mapping[str, Any]
    ) -> Identity | None:
        if source is BY_IP:
            return request.client.identity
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
        if source.kind == "user" and not isinstance(value, float | list):
            value = id_of(value)
        elif isinstance(value, float | list | dict):  # A caller can put these in a JSON body.
            value = repr(value)
        return None if value is None or value in ("", b"") else as_identity(value, source.kind)

    async def _chosen(
        self, callbacks: Mapping[str, Callback], request: BaseRequest
    ) -> dict[str, Any]:
        chosen = {}
        for setting, callback in callbacks.items():
            try:
                value = await _result(callback(request))
            except _BAD_INPUT:
                if setting != "cost":
                    raise
                value = self._unreadable("cost")
            if value is not None:
                chosen[setting] = value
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

    def _earlier_charges(self, state: RequestState) -> dict[object, tuple[Charge, Decision]]:
        return {
            verdict.charge.counter: (verdict.charge, decision)
            for engine, decision, _ in reversed(state.outcomes)
            if engine.stores.location == self.engine.stores.location
            for verdict in decision.verdicts
        }

    def _not_yet_charged(self, charges: Sequence[Charge], state: RequestState) -> list[Charge]:
        """A count that one request meets twice is charged once, and its lower limit holds."""
        earlier = self._earlier_charges(state)
        fresh: dict[object, Charge] = {}
        for charge in sorted(charges, key=lambda charge: charge.terms.limit):
            fresh.setdefault(charge.counter, charge)
        kept = []
        for charge in charges:
            if fresh[charge.counter] is not charge:
                continue
            if charge.counter not in earlier:
                kept.append(charge)
                continue
            paid, _ = earlier[charge.counter]
            is_stricter = charge.cost > paid.cost or charge.terms.limit < paid.terms.limit
            if is_stricter and not charge.terms.is_concurrent:
                kept.append(charge._replace(cost=max(0, charge.cost - paid.cost)))
        return kept


FROM_DEPENDENCY = KeySource("id", lambda request: None)
"""Stands for a key that one of FastAPI's dependencies supplies."""


async def _result(value: Any) -> Any:
    # `inspect.isawaitable` looks at the class, and so takes Flask's proxies for awaitables.
    return await value if hasattr(value, "__await__") else value


def _is_cost(value: object) -> bool:
    try:
        return value is None or _settings.count("cost", value) >= 0
    except ValueError:
        return False
