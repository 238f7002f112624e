# Prometheus alerts on the metrics of `rl serve`. List this file under `rule_files`.
# Every gateway reports every node, so the alerts about a node take the gateways together.

groups:
  - name: rl
    rules:
      - alert: RlRedisUnreachable
        expr: rl_redis_up == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "Redis doesn't decide for {{ $labels.instance }}. Its log has the cause."

      - alert: RlLimitingDegraded
        expr: sum by (job, instance) (rate(rl_gateway_decisions_total{outcome="degraded"}[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The outage policy keeps deciding for {{ $labels.instance }}."

      - alert: RlNodeUnreadable
        expr: max by (job, node) (rl_node_up) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "No gateway can read INFO from {{ $labels.node }}."

      - alert: RlModuleMissing
        expr: min by (job, node) (rl_node_module_loaded) == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.node }} runs without the module, so it can't limit as a primary."

      - alert: RlKeysEvicted
        expr: max by (job, node) (increase(rl_node_evicted_keys_total[10m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.node }} evicts keys, which resets limits, quotas and bans."

      # A node counts the denials of all clients. A gateway on memory:// has only its own.
      - record: rl:denials:rate5m
        expr: |
          sum by (job) (max by (job, node) (rate(rl_node_denied_total[5m])))
          or sum by (job) (rate(rl_gateway_checks_total{result="denied"}[5m]))

      # More than one denial a second, and five times as many as in the hour before.
      - alert: RlDenialsJumped
        expr: |
          rl:denials:rate5m > 1
          and rl:denials:rate5m > 5 * avg_over_time(rl:denials:rate5m[1h] offset 15m)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Denials have jumped. `rl top` shows who is denied."

      - alert: RlReloadRefused
        expr: rl_gateway_last_reload_successful == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} refused its rules file, and runs on the earlier rules."
