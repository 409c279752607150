rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
  - name: errors count, and successes do not
    interval: 1m
    input_series:
      - {series: 'up{job="app",namespace="ns",pod="a"}', values: 1x60}
      - {series: 'flotilla_rb_status_aggregations_total{job="app",namespace="ns",kind="Pod",result="written"}', values: 0+5x60}
      - {series: 'flotilla_rb_status_aggregations_total{job="app",namespace="ns",kind="Pod",result="error"}', values: 0x20 1+1x40}
    promql_expr_test:
      - expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 20m
        exp_samples: []
      - expr: *firing
        eval_time: 40m
        exp_samples: [{labels: '{alertname="RbStatusAggregationFailing"}', value: 1}]
