- alert: ZServiceRolloutHalted
  expr: max by (namespace, job, kind) (flotilla_zservice_halted_rollouts{$release}) > 0
  for: 5m
  labels: {severity: warning}
  annotations: {summary: "A change to a shared object broke services, and its rollout is halted."}
