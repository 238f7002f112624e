"""Prometheus counters for decisions."""

from prometheus_client import REGISTRY, CollectorRegistry, Counter

from ._decision import Decision

__all__ = ["PrometheusMetrics"]


class PrometheusMetrics:
    """A limiter's `on_decision`. It counts `rl_decisions_total` by `rule` and `outcome`.

    A registry takes only one, which any number of limiters may share.
    """

    def __init__(self, registry: CollectorRegistry = REGISTRY) -> None:
        self._decisions = Counter(
            "rl_decisions", "Rate-limit decisions.", ("rule", "outcome"), registry=registry
        )

    def __call__(self, decision: Decision) -> None:
        for verdict in decision.verdicts:
            rule = verdict.rule
            # A rule that had room for a hit which another one refused decided nothing.
            if verdict.allowed and not decision.allowed and not rule.shadow:
                continue
            outcome = "allowed" if verdict.allowed else "denied"
            if verdict.degraded:
                outcome = f"degraded_{outcome}"
            if rule.shadow:
                outcome = f"shadow_{outcome}"
            self._decisions.labels(rule.label, outcome).inc()
