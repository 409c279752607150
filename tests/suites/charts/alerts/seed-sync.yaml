rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
  - name: a spoke that stays away
    interval: 1m
    input_series:
      - {series: 'up{job="app",namespace="ns",pod="a"}', values: 1x60}
      - {series: 'flotilla_seed_sync_spoke_connected{job="app",namespace="ns",mode="rules",spoke="a/b"}', values: 1x10 0x20}
    promql_expr_test:
      - expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 15m
        exp_samples: []
      - expr: *firing
        eval_time: 25m
        exp_samples: [{labels: '{alertname="SeedSyncSpokeDisconnected"}', value: 1}]
