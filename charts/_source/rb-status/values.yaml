# The kinds whose status rb-status may write, as `kubectl get` names them: deployments.apps, services.
# If empty it may read every kind, Secrets too, and write every status, since Karmada can propagate any.
templateKinds: []

# From the sizing in docs/performance.md. There is no CPU limit, since throttling would delay Lease renewals.
resources:
  requests:
    cpu: 10m
    memory: 32Mi
