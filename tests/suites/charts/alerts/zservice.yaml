rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
  - name: a halted rollout
    interval: 1m
    input_series:
      - {series: 'up{job="app",namespace="ns",pod="a"}', values: 1x60}
      - {series: 'flotilla_zservice_halted_rollouts{job="app",namespace="ns",kind="ZRunTemplate"}', values: 0x10 1x20}
    promql_expr_test:
      - expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 12m
        exp_samples: []
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="ZServiceRolloutHalted"}', value: 1}]
