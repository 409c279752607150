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

# Tenants' DNS, and their kubectl logs, exec, attach, cp and port-forward. See docs/pod-syncer-access.md.
access:
  enabled: true
  # The pod's own address if empty. With a kubeconfig the host is another cluster, and nothing is served without this.
  advertiseAddress: ""
  # Each tenant gets two.
  ports:
    first: 10300
    last: 14299
  # For names outside a tenant, as IP or IP:PORT. The pod's own name servers if empty.
  dnsUpstreams: []
  # Domains that tenants must not see into, besides the host's cluster domain and cluster.local.
  hostClusterDomains: []

# From the sizing in docs/performance.md. There is no CPU limit, since throttling would delay Lease renewals.
resources:
  requests:
    cpu: 10m
    memory: 112Mi
