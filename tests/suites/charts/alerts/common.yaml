rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
  - name: one replica is enough, and none is not
    interval: 1m
    input_series:
      - {series: 'up{job="app",namespace="ns",pod="a"}', values: 1x10 0x20}
      - {series: 'up{job="app",namespace="ns",pod="b"}', values: 0x30}
    promql_expr_test:
      - expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 10m
        exp_samples: []
      - expr: *firing
        eval_time: 17m
        exp_samples: [{labels: '{alertname="FlotillaDown"}', value: 1}]

  - name: a standby is normal, and only standbys are not
    interval: 1m
    input_series:
      - {series: 'up{job="app",namespace="ns",pod="a"}', values: 1x60}
      - {series: 'leader_election_master_status{job="app",namespace="ns",pod="a"}', values: 1x10 0x20}
      - {series: 'leader_election_master_status{job="app",namespace="ns",pod="b"}', values: 0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 12m
        exp_samples: []
      - expr: *firing
        eval_time: 17m
        exp_samples: [{labels: '{alertname="FlotillaNoLeader"}', value: 1}]

  - name: each shard needs a leader of its own
    interval: 1m
    input_series:
      - {series: 'up{job="app",namespace="ns",pod="a"}', values: 1x60}
      - {series: 'flotilla_shards{job="app",namespace="ns",pod="a",shard="0-of-2"}', values: 2x30}
      - {series: 'flotilla_shards{job="app",namespace="ns",pod="b",shard="1-of-2"}', values: 2x30}
      - {series: 'leader_election_master_status{job="app",namespace="ns",pod="a",name="app-0-of-2"}', values: 1x30}
      - {series: 'leader_election_master_status{job="app",namespace="ns",pod="b",name="app-1-of-2"}', values: 1x10 0x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 12m
        exp_samples: []
      - expr: *firing
        eval_time: 17m
        exp_samples: [{labels: '{alertname="FlotillaShardNoLeader"}', value: 1}]

  - name: two replicas of one shard do not make up for another
    interval: 1m
    input_series:
      - {series: 'up{job="app",namespace="ns",pod="a"}', values: 1x60}
      - {series: 'flotilla_shards{job="app",namespace="ns",pod="a",shard="0-of-2"}', values: 2x30}
      - {series: 'flotilla_shards{job="app",namespace="ns",pod="b",shard="0-of-2"}', values: 2x30}
      - {series: 'flotilla_shards{job="app",namespace="ns",pod="c",shard="1-of-2"}', values: 2x10 stale}
    promql_expr_test:
      - expr: *firing
        eval_time: 12m
        exp_samples: []
      - expr: *firing
        eval_time: 17m
        exp_samples: [{labels: '{alertname="FlotillaShardDown"}', value: 1}]

  - name: a short wait for other shards is normal
    interval: 1m
    input_series:
      - {series: 'up{job="app",namespace="ns",pod="a"}', values: 1x60}
      - {series: 'flotilla_shard_waiting{job="app",namespace="ns",pod="a",name="app-0-of-2"}', values: 1x3 0x6 1x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 12m
        exp_samples: []
      - expr: *firing
        eval_time: 17m
        exp_samples: [{labels: '{alertname="FlotillaShardWaiting"}', value: 1}]

  - name: the third restart counts
    interval: 1m
    input_series:
      - {series: 'up{job="app",namespace="ns",pod="a"}', values: 1x60}
      - {series: 'process_start_time_seconds{job="app",namespace="ns",pod="a"}', values: 1x4 2x4 3x4 4x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 12m
        exp_samples: []
      - expr: *firing
        eval_time: 17m
        exp_samples: [{labels: '{alertname="FlotillaRestarting"}', value: 1}]

  - name: terminal errors do not count as failures
    interval: 1m
    input_series:
      - {series: 'up{job="app",namespace="ns",pod="a"}', values: 1x60}
      - {series: 'controller_runtime_reconcile_total{job="app",namespace="ns",pod="a",controller="c"}', values: 0+10x60}
      - {series: 'controller_runtime_reconcile_errors_total{job="app",namespace="ns",pod="a",controller="c"}', values: 0+5x60}
      - {series: 'controller_runtime_terminal_reconcile_errors_total{job="app",namespace="ns",pod="a",controller="c"}', values: 0+5x20 100x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: []
      - expr: *firing
        eval_time: 40m
        exp_samples: [{labels: '{alertname="FlotillaReconcileErrors"}', value: 1}]

  - name: one panic is news for a quarter of an hour
    interval: 1m
    input_series:
      - {series: 'up{job="app",namespace="ns",pod="a"}', values: 1x60}
      - {series: 'controller_runtime_reconcile_panics_total{job="app",namespace="ns",pod="a",controller="c"}', values: 0x10 1x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: []
      - expr: *firing
        eval_time: 12m
        exp_samples: [{labels: '{alertname="FlotillaPanics"}', value: 1}]
      - expr: *firing
        eval_time: 30m
        exp_samples: []

  - name: a lone timeout passes, and repeated ones do not
    interval: 1m
    input_series:
      - {series: 'up{job="app",namespace="ns",pod="a"}', values: 1x60}
      - {series: 'controller_runtime_reconcile_timeouts_total{job="app",namespace="ns",pod="a",controller="c"}', values: 0x2 1x20 2+1x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 12m
        exp_samples: []
      - expr: *firing
        eval_time: 14m
        exp_samples: []
      - expr: *firing
        eval_time: 40m
        exp_samples: [{labels: '{alertname="FlotillaWorkerStuck"}', value: 1}]

  - name: a standby's queue may grow, and the leader's may not
    interval: 1m
    input_series:
      - {series: 'up{job="app",namespace="ns",pod="a"}', values: 1x60}
      - {series: 'workqueue_depth{job="app",namespace="ns",pod="a",controller="c"}', values: 200+10x60}
      - {series: 'leader_election_master_status{job="app",namespace="ns",pod="a"}', values: 0x20 1x40}
      - {series: 'leader_election_master_status{job="app",namespace="ns",pod="b"}', values: 1x20 0x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: []
      - expr: *firing
        eval_time: 40m
        exp_samples: [{labels: '{alertname="FlotillaQueueGrowing"}', value: 1}]

  - name: only the controller's own cluster counts
    interval: 1m
    input_series:
      - {series: 'up{job="app",namespace="ns",pod="a"}', values: 1x60}
      - {series: 'flotilla_watches_stale{job="app",namespace="ns",cluster="remote",resource="pods"}', values: 1x60}
      - {series: 'flotilla_watches_stale{job="app",namespace="ns",cluster="local",resource="pods"}', values: 0x15 1x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples: []
      - expr: *firing
        eval_time: 30m
        exp_samples: [{labels: '{alertname="FlotillaWatchStale"}', value: 1}]
