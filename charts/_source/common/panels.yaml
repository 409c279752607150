# $release becomes the dashboard's namespace and job. Each query is a legend and an expression.
- title: Leader
  queries: {"{{pod}}": "leader_election_master_status{$release}"}
- title: Reconciles
  unit: ops
  queries:
    "{{controller}} {{result}}": sum by (controller, result) (rate(controller_runtime_reconcile_total{$release}[$__rate_interval]))
- title: Reconcile time, 99th percentile
  unit: s
  queries:
    "{{controller}}": histogram_quantile(0.99, sum by (controller, le) (rate(controller_runtime_reconcile_time_seconds_bucket{$release}[$__rate_interval])))
- title: Keys waiting on the leader
  queries:
    "{{controller}}": sum by (controller) (workqueue_depth{$release} and on (pod) leader_election_master_status{$release} == 1)
- title: API requests
  unit: reqps
  queries:
    "{{method}} {{code}}": sum by (method, code) (rate(rest_client_requests_total{$release}[$__rate_interval]))
- title: Stale watches
  queries: {"{{cluster}}": "sum by (cluster) (flotilla_watches_stale{$release})"}
- title: CPU
  unit: percentunit
  queries: {"{{pod}}": "rate(process_cpu_seconds_total{$release}[$__rate_interval])"}
- title: Memory
  unit: bytes
  queries: {"{{pod}}": "process_resident_memory_bytes{$release}"}
