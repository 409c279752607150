# Made by `cargo xtask generate` from charts/_source. Edit it there.
groups:
- name: pod-syncer
  rules:
  - alert: PodSyncerTenantNotReady
    annotations:
      summary: A tenant is not being synced.
    expr: >-
      max by (namespace, job, tenant) (flotilla_pod_syncer_tenant_ready{$release}) ==
      0
    for: 10m
    labels:
      severity: warning
  - alert: PodSyncerDeletionsHeld
    annotations:
      summary: >-
        Many of a tenant's objects vanished unseen, and deleting their copies waits for
        a person.
    expr: >-
      max by (namespace, job, tenant, kind)
      (flotilla_pod_syncer_held_deletions{$release}) > 0
    for: 5m
    labels:
      severity: warning
  - alert: FlotillaDown
    annotations:
      summary: No replica of pod-syncer can be scraped.
    expr: absent(up{$release} == 1)
    for: 5m
    labels:
      severity: critical
  - alert: FlotillaNoLeader
    annotations:
      summary: No replica of pod-syncer holds the Lease, so nothing is reconciled.
    expr: max by (namespace, job) (leader_election_master_status{$release}) == 0
    for: 5m
    labels:
      severity: critical
  - alert: FlotillaShardDown
    annotations:
      summary: A shard of pod-syncer has no replica that can be scraped.
    expr: >-
      count by (namespace, job) (max by (namespace, job, shard)
      (flotilla_shards{$release})) < max by (namespace, job) (flotilla_shards{$release})
    for: 5m
    labels:
      severity: critical
  - alert: FlotillaShardNoLeader
    annotations:
      summary: >-
        No replica of a shard of pod-syncer holds its Lease, so its objects are not
        reconciled.
    expr: >-
      max by (namespace, job, name) (leader_election_master_status{$release}) == 0
      and on (namespace, job) flotilla_shards{$release} > 1
    for: 5m
    labels:
      severity: critical
  - alert: FlotillaShardWaiting
    annotations:
      summary: pod-syncer waits for shards of another count or selector to stop.
    expr: max by (namespace, job, name) (flotilla_shard_waiting{$release}) == 1
    for: 5m
    labels:
      severity: warning
  - alert: FlotillaRestarting
    annotations:
      summary: A replica of pod-syncer keeps restarting.
    expr: changes(process_start_time_seconds{$release}[30m]) > 2
    labels:
      severity: warning
  - alert: FlotillaReconcileErrors
    annotations:
      summary: More than a tenth of the reconciles of pod-syncer fail.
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
      summary: A reconcile of pod-syncer has panicked.
    expr: >-
      sum by (namespace, job, controller)
      (increase(controller_runtime_reconcile_panics_total{$release}[15m])) > 0
    labels:
      severity: warning
  - alert: FlotillaWorkerStuck
    annotations:
      summary: Reconciles of pod-syncer keep running into their timeout.
    expr: >-
      sum by (namespace, job, controller)
      (increase(controller_runtime_reconcile_timeouts_total{$release}[10m])) > 0
    for: 10m
    labels:
      severity: warning
  - alert: FlotillaQueueGrowing
    annotations:
      summary: Changes reach pod-syncer faster than it handles them.
    expr: >-
      sum by (namespace, job, pod, controller) (workqueue_depth{$release}) > 100 and
      sum by (namespace, job, pod, controller) (delta(workqueue_depth{$release}[10m]))
      > 0 and on (pod) leader_election_master_status{$release} == 1
    for: 15m
    labels:
      severity: warning
  - alert: FlotillaWatchStale
    annotations:
      summary: pod-syncer cannot watch a kind in its own cluster.
    expr: >-
      max by (namespace, job, resource)
      (flotilla_watches_stale{$release,cluster="local"}) > 0
    for: 10m
    labels:
      severity: warning
