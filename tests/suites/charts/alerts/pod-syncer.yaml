rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
  - name: a tenant that stays unready
    interval: 1m
    input_series:
      - {series: 'up{job="app",namespace="ns",pod="a"}', values: 1x60}
      - {series: 'flotilla_pod_syncer_tenant_ready{job="app",namespace="ns",tenant="a/b"}', values: 1x10 0x20}
    promql_expr_test:
      - expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 15m
        exp_samples: []
      - expr: *firing
        eval_time: 25m
        exp_samples: [{labels: '{alertname="PodSyncerTenantNotReady"}', value: 1}]

  - name: held deletions
    interval: 1m
    input_series:
      - {series: 'up{job="app",namespace="ns",pod="a"}', values: 1x60}
      - {series: 'flotilla_pod_syncer_held_deletions{job="app",namespace="ns",tenant="a/b",kind="Pod"}', values: 0x10 6x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 12m
        exp_samples: []
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="PodSyncerDeletionsHeld"}', value: 1}]
