# For `promtool test rules`. Each test has a case that fires and one that must not.

rule_files: [../../alerts.yml]
evaluation_interval: 1m

tests:
  - name: Redis is away for minutes at one gateway, and for a moment at the other
    interval: 1m
    input_series:
      - { series: 'rl_redis_up{job="rl",instance="a"}', values: 1 1 0 0 0 1 }
      - { series: 'rl_redis_up{job="rl",instance="b"}', values: 1 1 1 0 1 1 }
    alert_rule_test:
      - eval_time: 3m
        alertname: RlRedisUnreachable
        exp_alerts:
          - exp_labels: { severity: critical, job: rl, instance: a }
            exp_annotations: { summary: "Redis doesn't decide for a. Its log has the cause." }
      - { eval_time: 5m, alertname: RlRedisUnreachable }

  - name: one gateway stays degraded, and the other was so once
    interval: 1m
    input_series:
      - series: 'rl_gateway_decisions_total{job="rl",instance="a",outcome="degraded"}'
        values: 0+5x20
      - series: 'rl_gateway_decisions_total{job="rl",instance="b",outcome="degraded"}'
        values: 0 900x19
      - series: 'rl_gateway_decisions_total{job="rl",instance="b",outcome="allowed"}'
        values: 0+900x20
    alert_rule_test:
      - { eval_time: 4m, alertname: RlLimitingDegraded }
      - eval_time: 12m
        alertname: RlLimitingDegraded
        exp_alerts:
          - exp_labels: { severity: warning, job: rl, instance: a }
            exp_annotations: { summary: The outage policy keeps deciding for a. }

  - name: one node is lost to both gateways, and another to one of them
    interval: 1m
    input_series:
      - { series: 'rl_node_up{job="rl",instance="a",node="x:1"}', values: 0x9 }
      - { series: 'rl_node_up{job="rl",instance="b",node="x:1"}', values: 0x9 }
      - { series: 'rl_node_up{job="rl",instance="a",node="y:1"}', values: 0x9 }
      - { series: 'rl_node_up{job="rl",instance="b",node="y:1"}', values: 1x9 }
    alert_rule_test:
      - eval_time: 6m
        alertname: RlNodeUnreadable
        exp_alerts:
          - exp_labels: { severity: warning, job: rl, node: "x:1" }
            exp_annotations: { summary: "No gateway can read INFO from x:1." }

  - name: two gateways see one node without the module, and another that evicts
    interval: 1m
    input_series:
      - { series: 'rl_node_module_loaded{job="rl",instance="a",node="x:1"}', values: 0x9 }
      - { series: 'rl_node_module_loaded{job="rl",instance="b",node="x:1"}', values: 0x9 }
      - { series: 'rl_node_module_loaded{job="rl",instance="a",node="y:1"}', values: 1x9 }
      - { series: 'rl_node_evicted_keys_total{job="rl",instance="a",node="x:1"}', values: 70x3 0x5 }
      - { series: 'rl_node_evicted_keys_total{job="rl",instance="a",node="y:1"}', values: 7x3 8x25 }
      - { series: 'rl_node_evicted_keys_total{job="rl",instance="b",node="y:1"}', values: 7x3 8x25 }
    alert_rule_test:
      - eval_time: 2m
        alertname: RlModuleMissing
        exp_alerts:
          - exp_labels: { severity: critical, job: rl, node: "x:1" }
            exp_annotations:
              summary: "x:1 runs without the module, so it can't limit as a primary."
      - eval_time: 5m
        alertname: RlKeysEvicted
        exp_alerts:
          - exp_labels: { severity: warning, job: rl, node: "y:1" }
            exp_annotations: { summary: "y:1 evicts keys, which resets limits, quotas and bans." }
      - { eval_time: 20m, alertname: RlKeysEvicted }

  - name: denials jump on Redis and in memory, and elsewhere are steady or few
    interval: 1m
    input_series:
      - series: 'rl_node_denied_total{job="redis",instance="a",node="x:1"}'
        values: 0+60x90 6000+600x20
      - series: 'rl_gateway_checks_total{job="memory",instance="a",result="denied"}'
        values: 0x90 600+600x20
      - { series: 'rl_node_denied_total{job="steady",instance="a",node="x:1"}', values: 0+6000x111 }
      - { series: 'rl_node_denied_total{job="few",instance="a",node="x:1"}', values: 0x90 40+40x20 }
      - { series: 'rl_node_denied_total{job="few",instance="b",node="x:1"}', values: 0x90 40+40x20 }
    alert_rule_test:
      - { eval_time: 10m, alertname: RlDenialsJumped }
      - { eval_time: 90m, alertname: RlDenialsJumped }
      - eval_time: 102m
        alertname: RlDenialsJumped
        exp_alerts:
          - exp_labels: { severity: warning, job: redis }
            exp_annotations: { summary: "Denials have jumped. `rl top` shows who is denied." }
          - exp_labels: { severity: warning, job: memory }
            exp_annotations: { summary: "Denials have jumped. `rl top` shows who is denied." }

  - name: a bad file stays at one gateway, and is mended at the other
    interval: 1m
    input_series:
      - { series: 'rl_gateway_last_reload_successful{job="rl",instance="a"}', values: 1 0x9 }
      - { series: 'rl_gateway_last_reload_successful{job="rl",instance="b"}', values: 1 0 0 1x7 }
    alert_rule_test:
      - eval_time: 7m
        alertname: RlReloadRefused
        exp_alerts:
          - exp_labels: { severity: warning, job: rl, instance: a }
            exp_annotations: { summary: "a refused its rules file, and runs on the earlier rules." }
