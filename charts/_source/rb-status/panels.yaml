- title: Aggregations
  unit: ops
  queries:
    "{{kind}} {{result}}": sum by (kind, result) (rate(flotilla_rb_status_aggregations_total{$release}[$__rate_interval]))
- title: From a Work's change to the template, 99th percentile
  unit: s
  queries:
    "{{kind}}": histogram_quantile(0.99, sum by (kind, le) (rate(flotilla_rb_status_propagation_seconds_bucket{$release}[$__rate_interval])))
