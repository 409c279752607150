- title: Connected spokes
  queries: {"{{spoke}}": "max by (spoke) (flotilla_seed_sync_spoke_connected{$release})"}
- title: Writes to spokes
  unit: ops
  queries:
    "{{verb}}": sum by (verb) (rate(flotilla_seed_sync_writes_total{$release}[$__rate_interval]))
    drift repairs: sum(rate(flotilla_seed_sync_drift_repairs_total{$release}[$__rate_interval]))
- title: From the hub to a spoke, 99th percentile
  unit: s
  queries:
    "{{spoke}}": histogram_quantile(0.99, sum by (spoke, le) (rate(flotilla_seed_sync_replication_seconds_bucket{$release}[$__rate_interval])))
- title: Conflicts
  queries: {"{{spoke}}": "max by (spoke) (flotilla_seed_sync_conflicts{$release})"}
