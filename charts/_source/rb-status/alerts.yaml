- alert: RbStatusAggregationFailing
  expr: sum by (namespace, job, kind) (rate(flotilla_rb_status_aggregations_total{$release,result="error"}[5m])) > 0
  for: 15m
  labels: {severity: warning}
  annotations: {summary: "The status of templates of one kind cannot be computed or written."}
