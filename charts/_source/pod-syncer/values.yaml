# virtualClusters serves every VirtualCluster. oneTenant serves the one below and needs no CRD.
# k3kCompanion only deletes the tenant pods of k3k host pods that are being deleted.
mode: virtualClusters
oneTenant:
  name: ""
  # The host namespace of its copies and of its kubeconfig Secret.
  namespace: ""
  kubeconfigSecret: ""
  # The spec of a VirtualCluster.
  spec: {}
# The most permissive Pod Security level that a tenant may have: restricted, baseline or privileged.
maxPodSecurity: baseline
# The CRDs whose objects a tenant's spec may sync, such as certificates.cert-manager.io. The rights to them come with this.
allowedCustomResources: []
# What kubeconfigs in Secrets may do. See docs/operations.md.
allowedServers: []
allowInsecureTLS: false

# From the measurements in docs/install.md. There is no CPU limit, since throttling would delay Lease renewals.
resources:
  requests:
    cpu: 10m
    memory: 48Mi
