# From the sizing in docs/performance.md. There is no CPU limit, since throttling would delay Lease renewals.
resources:
  requests:
    cpu: 10m
    memory: 48Mi
