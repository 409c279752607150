- alert: PodSyncerTenantNotReady
  expr: max by (namespace, job, tenant) (flotilla_pod_syncer_tenant_ready{$release}) == 0
  for: 10m
  labels: {severity: warning}
  annotations: {summary: A tenant is not being synced.}
- alert: PodSyncerDeletionsHeld
  expr: max by (namespace, job, tenant, kind) (flotilla_pod_syncer_held_deletions{$release}) > 0
  for: 5m
  labels: {severity: warning}
  annotations: {summary: "Many of a tenant's objects vanished unseen, and deleting their copies waits for a person."}
