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

image:
  # No image is published: name your own registry here. `cargo xtask dist --registry` does so in the charts it packs.
  repository: localhost/flotilla/pod-syncer
  # The chart's appVersion if empty.
  tag: ""
  # Such as sha256:…; it wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Deployments that divide the work by a hash, from 1 to 64.
shards: 1
# In each shard one replica leads; the others keep warm caches and stand by.
replicaCount: 1
strategy: {}

# Work only in these namespaces, with Roles there instead of a ClusterRole. All if empty.
namespaces: []
# Work only on root objects with these labels, such as shard=a.
watchLabelSelector: ""
# Reconciles at once.
concurrent: 16
log:
  level: info
  format: json
leaderElection:
  # Where the Lease is kept. The release's namespace if empty; with a kubeconfig, the one that it names.
  namespace: ""

# For a controller whose API server is elsewhere: a Secret, in the release's namespace, with a kubeconfig.
# CRDs and RBAC then belong on that server, and the chart installs neither.
kubeconfig:
  secretName: ""
  key: kubeconfig

serviceAccount:
  create: true
  # The release's full name if empty.
  name: ""
  annotations: {}
rbac:
  create: true
  # Rules beyond the controller's own.
  extraRules: []
  # Others who get the controller's roles, such as the User of a client certificate.
  extraSubjects: []

crds:
  # Install and upgrade the controller's CRDs, if it has any, and let the built-in user roles use their kinds.
  # Turn it off in all but one release of this chart in a cluster.
  enabled: true
  # Keep them, and so every object of their kinds, when the release is uninstalled.
  keep: true

# One for each shard. Made only for more than one replica, so that it never blocks a drain.
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1
# If empty, several replicas prefer different nodes and zones.
topologySpreadConstraints: []
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""

# These meet the restricted Pod Security level. The image names the user, so that OpenShift can assign another.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

networkPolicy:
  enabled: false
  # Scrapes and probes.
  ingress:
    - ports:
        - port: metrics
        - port: probes
  # DNS and API servers. Add the ports of your remote clusters and webhooks.
  egress:
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
        - {port: 443, protocol: TCP}
        - {port: 5443, protocol: TCP}
        - {port: 6443, protocol: TCP}

# All but the dashboard need the Prometheus Operator's CRDs. Enable one of the two monitors.
monitoring:
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  podMonitor:
    enabled: false
    interval: 30s
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}
  # A ConfigMap for Grafana's sidecar.
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"

nameOverride: ""
fullnameOverride: ""
commonLabels: {}
podLabels: {}
podAnnotations: {}
# Flags; they override those that the values above give.
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
# Whole objects to install with the release, as they are.
extraObjects: []
