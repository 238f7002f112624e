"""Applies a list of rules to an ASGI request, for the middleware and the dependency alike."""

from collections.abc import Awaitable, Iterable, Sequence
from functools import lru_cache
from inspect import isawaitable
from typing import Any

from . import _settings
from ._address import Client, NetworkList, Networks
from ._check import Check
from ._decision import NEVER, Decision, Verdict
from ._keys import Identity, as_identity
from ._limiter import AsyncLimiter
from ._request import Headers, Request, Scope, is_preflight
from ._rule import Rule, as_rules, require_distinct_sources, unix_ms
from ._sources import by_ip
from ._tally import Tally


def fallback_identity(rule: Rule, client: Client) -> Identity:
    """For a request that lacks the identity which `rule` needs."""
    return Identity(f"no-{rule.key.kind}", "" if rule.missing == "shared" else client.address)


def anonymous_refusal(rule: Rule) -> Decision:
    check = Check(rule, b"", rule.limit, rule.cost)
    return Decision([Verdict(check, (0, 0, NEVER, NEVER), "missing")])


class _ExemptPaths:
    def __init__(self, given: Iterable[str] | str) -> None:
        paths = [path.strip() for path in ([given] if isinstance(given, str) else given)]
        for path in paths:
            if not path.startswith("/") or "*" in path[:-1]:
                raise ValueError(f"an exempt path starts with / and may end in *, not {path!r}")
        self._exact = {path for path in paths if not path.endswith("*")}
        self._prefixes = tuple(path[:-1] for path in paths if path.endswith("*"))

    def match(self, scope: Scope) -> bool:
        path: str = scope["path"]
        root: str = scope.get("root_path", "")
        if root and path.startswith(root + "/"):
            path = path[len(root) :]
        return path in self._exact or (path.startswith(self._prefixes) and "/.." not in path)


async def _no_decision() -> None:
    return None


class Gate:
    def __init__(
        self,
        limiter: AsyncLimiter,
        rules: Iterable[Rule | str] | Rule | str,
        allow: NetworkList | None,
        exempt: Iterable[str] | str | None,
    ) -> None:
        if not isinstance(limiter, AsyncLimiter):
            raise TypeError(f"limiter must be an AsyncLimiter, not {type(limiter).__name__}")
        self._engine = limiter._engine
        self.keyspace = limiter._connections.layout, self._engine.prefix
        self.rules = as_rules(rules)
        require_distinct_sources(self.rules)
        self._allowed_networks = Networks("allow", allow) or None
        self._exempt = _ExemptPaths(exempt) if exempt else None
        # With the default options, all requests of a client send the same command.
        self._depends_on_address_alone = all(
            rule.key is by_ip() and not rule.callbacks and not rule.has_periods
            for rule in self.rules
        )
        self._checks_for_address = lru_cache(maxsize=4096)(self._make_checks_for_address)

    def decide(
        self, scope: Scope, client: Client, tally: Tally, route: str | None = None
    ) -> Awaitable[Decision | None]:
        """`None` when no rule applies to the request."""
        if (
            (self._exempt is not None and self._exempt.match(scope))
            or (self._allowed_networks is not None and client.ip in self._allowed_networks)
            or (scope.get("method") == "OPTIONS" and is_preflight(Headers(scope)))
        ):
            return _no_decision()
        if self._depends_on_address_alone and not tally.decisions:
            return self._engine.hit(self._checks_for_address(client.identity, route))
        return self._decide_on_request(Request(scope, client), tally.decisions, route)

    def _make_checks_for_address(self, identity: Identity, route: str | None) -> list[Check]:
        return self._engine.checks(identity, self.rules, route=route)

    async def _decide_on_request(
        self, request: Request, earlier: Sequence[Decision], route: str | None
    ) -> Decision | None:
        checks: list[Check] = []
        for rule in self.rules:
            identity = rule.key.read(request)
            if type(identity) is not Identity:
                value = await identity if isawaitable(identity) else identity
                if value is not None and value not in ("", b""):
                    identity = as_identity(value, rule.key.kind)
                elif rule.missing in ("address", "shared"):
                    identity = fallback_identity(rule, request.client)
                elif rule.missing == "skip" or rule.shadow:
                    continue
                else:
                    return self._refuse_anonymous(rule)
            key = rule.key_for(self._engine.prefix, identity, route)
            if checks or earlier:
                key = _unused(key, checks, earlier)
            if rule.callbacks:
                checks.append(await _chosen_check(rule, key, request))
            else:
                checks.append(Check(rule, key, rule.limit, rule.cost, rule.period_end_ms))
        return await self._engine.hit(checks) if checks else None

    def _refuse_anonymous(self, rule: Rule) -> Decision:
        decision = anonymous_refusal(rule)
        self._engine.report(decision)
        return decision


def _unused(key: bytes, checks: Sequence[Check], earlier: Sequence[Decision]) -> bytes:
    """Keeps apart what start-up cannot compare, such as callbacks that return one `Identity`."""
    used = [check.base for check in checks]
    used += [verdict.check.base for decision in earlier for verdict in decision.verdicts]
    while key in used:
        key += b":again"
    return key


async def _chosen_check(rule: Rule, key: bytes, request: Request) -> Check:
    chosen: dict[str, Any] = {}
    for setting, callback in rule.callbacks.items():
        value = callback(request)
        value = await value if isawaitable(value) else value
        if value is not None:
            chosen[setting] = value
    cost = chosen.get("cost", rule.cost)
    if isinstance(cost, int | float) and not 0 <= cost <= _settings.MAX_COUNT:
        # A cost often comes from the request. An absurd one is refused like any that cannot fit.
        cost = _settings.MAX_COUNT
    return Check(
        rule,
        key,
        rule.checked_limit(chosen.get("limit", rule.limit)),
        _settings.count("cost", cost),
        unix_ms(chosen["period_end"]) if "period_end" in chosen else rule.period_end_ms,
    )
