# $release becomes the labels that select one release's pods.
- alert: FlotillaDown
  expr: absent(up{$release} == 1)
  for: 5m
  labels: {severity: critical}
  annotations: {summary: No replica of CHART can be scraped.}
- alert: FlotillaNoLeader
  expr: max by (namespace, job) (leader_election_master_status{$release}) == 0
  for: 5m
  labels: {severity: critical}
  annotations: {summary: "No replica of CHART holds the Lease, so nothing is reconciled."}
- alert: FlotillaShardDown
  expr: >-
    count by (namespace, job) (max by (namespace, job, shard) (flotilla_shards{$release}))
    < max by (namespace, job) (flotilla_shards{$release})
  for: 5m
  labels: {severity: critical}
  annotations: {summary: A shard of CHART has no replica that can be scraped.}
- alert: FlotillaShardNoLeader
  expr: >-
    max by (namespace, job, name) (leader_election_master_status{$release}) == 0
    and on (namespace, job) flotilla_shards{$release} > 1
  for: 5m
  labels: {severity: critical}
  annotations: {summary: "No replica of a shard of CHART holds its Lease, so its objects are not reconciled."}
- alert: FlotillaShardWaiting
  expr: max by (namespace, job, name) (flotilla_shard_waiting{$release}) == 1
  for: 5m
  labels: {severity: warning}
  annotations: {summary: CHART waits for shards of another count or selector to stop.}
- alert: FlotillaRestarting
  expr: changes(process_start_time_seconds{$release}[30m]) > 2
  labels: {severity: warning}
  annotations: {summary: A replica of CHART keeps restarting.}
- alert: FlotillaReconcileErrors
  # Terminal errors are users' mistakes, which their objects' status reports.
  expr: >-
    sum by (namespace, job, controller) (rate(controller_runtime_reconcile_errors_total{$release}[5m])
    - rate(controller_runtime_terminal_reconcile_errors_total{$release}[5m]))
    / sum by (namespace, job, controller) (rate(controller_runtime_reconcile_total{$release}[5m])) > 0.1
  for: 10m
  labels: {severity: warning}
  annotations: {summary: More than a tenth of the reconciles of CHART fail.}
- alert: FlotillaPanics
  expr: sum by (namespace, job, controller) (increase(controller_runtime_reconcile_panics_total{$release}[15m])) > 0
  labels: {severity: warning}
  annotations: {summary: A reconcile of CHART has panicked.}
- alert: FlotillaWorkerStuck
  # The process cuts a reconcile off after two minutes, so one that hangs shows as a timeout.
  expr: sum by (namespace, job, controller) (increase(controller_runtime_reconcile_timeouts_total{$release}[10m])) > 0
  for: 10m
  labels: {severity: warning}
  annotations: {summary: Reconciles of CHART keep running into their timeout.}
- alert: FlotillaQueueGrowing
  # A standby queues keys and takes none, so only the leader counts.
  expr: >-
    sum by (namespace, job, pod, controller) (workqueue_depth{$release}) > 100
    and sum by (namespace, job, pod, controller) (delta(workqueue_depth{$release}[10m])) > 0
    and on (pod) leader_election_master_status{$release} == 1
  for: 15m
  labels: {severity: warning}
  annotations: {summary: Changes reach CHART faster than it handles them.}
- alert: FlotillaWatchStale
  expr: max by (namespace, job, resource) (flotilla_watches_stale{$release,cluster="local"}) > 0
  for: 10m
  labels: {severity: warning}
  annotations: {summary: CHART cannot watch a kind in its own cluster.}
