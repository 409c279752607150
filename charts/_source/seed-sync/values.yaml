# kubermatic, rules or both; auto runs each front end whose CRDs are served. Naming one grants only its rights.
mode: auto
# Marks this hub's replicas. The UID of kube-system if empty; set it if the hub may be rebuilt.
hubID: ""
# Where Kubermatic's Seeds are: `namespaces`, or else kubermatic, if empty.
kubermaticNamespace: ""
# Make a SpokeCluster for each Cluster API Cluster.
capiDiscovery: false
# What kubeconfigs in Secrets may do. See docs/operations.md.
allowedServers: []
allowInsecureTLS: false

# From the sizing in docs/performance.md. There is no CPU limit, since throttling would delay Lease renewals.
resources:
  requests:
    cpu: 10m
    memory: 48Mi
