# Made by `cargo xtask generate` from charts/_source. Edit it there.
groups:
- name: seed-sync
  rules:
  - alert: SeedSyncSpokeDisconnected
    annotations:
      summary: A spoke does not answer, so its replicas fall behind.
    expr: >-
      max by (namespace, job, mode, spoke)
      (flotilla_seed_sync_spoke_connected{$release}) == 0
    for: 10m
    labels:
      severity: warning
  - alert: FlotillaDown
    annotations:
      summary: No replica of seed-sync can be scraped.
    expr: absent(up{$release} == 1)
    for: 5m
    labels:
      severity: critical
  - alert: FlotillaNoLeader
    annotations:
      summary: No replica of seed-sync holds the Lease, so nothing is reconciled.
    expr: max by (namespace, job) (leader_election_master_status{$release}) == 0
    for: 5m
    labels:
      severity: critical
  - alert: FlotillaShardDown
    annotations:
      summary: A shard of seed-sync has no replica that can be scraped.
    expr: >-
      count by (namespace, job) (max by (namespace, job, shard)
      (flotilla_shards{$release})) < max by (namespace, job) (flotilla_shards{$release})
    for: 5m
    labels:
      severity: critical
  - alert: FlotillaShardNoLeader
    annotations:
      summary: >-
        No replica of a shard of seed-sync holds its Lease, so its objects are not
        reconciled.
    expr: >-
      max by (namespace, job, name) (leader_election_master_status{$release}) == 0
      and on (namespace, job) flotilla_shards{$release} > 1
    for: 5m
    labels:
      severity: critical
  - alert: FlotillaShardWaiting
    annotations:
      summary: seed-sync waits for shards of another count or selector to stop.
    expr: max by (namespace, job, name) (flotilla_shard_waiting{$release}) == 1
    for: 5m
    labels:
      severity: warning
  - alert: FlotillaRestarting
    annotations:
      summary: A replica of seed-sync keeps restarting.
    expr: changes(process_start_time_seconds{$release}[30m]) > 2
    labels:
      severity: warning
  - alert: FlotillaReconcileErrors
    annotations:
      summary: More than a tenth of the reconciles of seed-sync fail.
    expr: >-
      sum by (namespace, job, controller)
      (rate(controller_runtime_reconcile_errors_total{$release}[5m]) -
      rate(controller_runtime_terminal_reconcile_errors_total{$release}[5m])) / sum by (namespace, job, controller)
      (rate(controller_runtime_reconcile_total{$release}[5m])) > 0.1
    for: 10m
    labels:
      severity: warning
  - alert: FlotillaPanics
    annotations:
      summary: A reconcile of seed-sync has panicked.
    expr: >-
      sum by (namespace, job, controller)
      (increase(controller_runtime_reconcile_panics_total{$release}[15m])) > 0
    labels:
      severity: warning
  - alert: FlotillaWorkerStuck
    annotations:
      summary: Reconciles of seed-sync keep running into their timeout.
    expr: >-
      sum by (namespace, job, controller)
      (increase(controller_runtime_reconcile_timeouts_total{$release}[10m])) > 0
    for: 10m
    labels:
      severity: warning
  - alert: FlotillaQueueGrowing
    annotations:
      summary: Changes reach seed-sync faster than it handles them.
    expr: >-
      sum by (namespace, job, pod, controller) (workqueue_depth{$release}) > 100 and
      sum by (namespace, job, pod, controller) (delta(workqueue_depth{$release}[10m]))
      > 0 and on (pod) leader_election_master_status{$release} == 1
    for: 15m
    labels:
      severity: warning
  - alert: FlotillaWatchStale
    annotations:
      summary: seed-sync cannot watch a kind in its own cluster.
    expr: >-
      max by (namespace, job, resource)
      (flotilla_watches_stale{$release,cluster="local"}) > 0
    for: 10m
    labels:
      severity: warning
