- alert: SeedSyncSpokeDisconnected
  expr: max by (namespace, job, mode, spoke) (flotilla_seed_sync_spoke_connected{$release}) == 0
  for: 10m
  labels: {severity: warning}
  annotations: {summary: "A spoke does not answer, so its replicas fall behind."}
