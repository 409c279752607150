- title: Ready tenants
  queries: {"{{tenant}}": "max by (tenant) (flotilla_pod_syncer_tenant_ready{$release})"}
- title: Pods
  queries: {"{{tenant}} {{state}}": 'max by (tenant, state) (flotilla_pod_syncer_objects{$release,kind="Pod"})'}
- title: Writes
  unit: ops
  queries:
    "{{tenant}} {{side}}": sum by (tenant, side) (rate(flotilla_pod_syncer_writes_total{$release}[$__rate_interval]))
- title: Time to sync an object, 99th percentile
  unit: s
  queries:
    "{{tenant}}": histogram_quantile(0.99, sum by (tenant, le) (rate(flotilla_pod_syncer_sync_duration_seconds_bucket{$release}[$__rate_interval])))
