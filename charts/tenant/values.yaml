# pod-syncer's image, which makes the certificates and keeps pod-syncer's rights in the tenant.
image:
  # No image is published: name your own registry here. `cargo xtask dist --registry` does so in the charts it packs.
  repository: localhost/flotilla/pod-syncer
  # The chart's appVersion if empty.
  tag: ""
  # Such as sha256:…; it wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The tag of the API server's and the controller manager's images. Raise it one minor version at a time.
kubernetesVersion: v1.34.3

# The spec of the VirtualCluster, except kubeconfigSecretRef and api.serviceRef. See docs/pod-syncer.md.
virtualCluster: {}
# For pod-syncer's watchLabelSelector.
virtualClusterLabels: {}
# What pod-syncer may do in the tenant, beyond what syncing needs.
extraSyncerRules: []

certificates:
  # An upgrade renews certificates that are past half of this. Nothing else does, so the default is long.
  days: 3650
  # Further DNS names and IP addresses for the API server's certificate.
  extraHosts: []

# The server in the administrator's kubeconfig. Its host is added to the certificate.
externalURL: https://localhost:8443

# The API server's Service on the host.
service:
  type: ClusterIP
  annotations: {}

etcd:
  image:
    repository: registry.k8s.io/etcd
    tag: 3.6.5-0
    digest: ""
    pullPolicy: IfNotPresent
  # These cannot change after the first install. To grow the volume, edit its claim.
  storage:
    size: 5Gi
    # The host's default class if empty.
    className: ""
  resources:
    requests: {cpu: 50m, memory: 128Mi}
  # Flags; they override the chart's.
  extraArgs: []

apiServer:
  image:
    repository: registry.k8s.io/kube-apiserver
    # kubernetesVersion if empty.
    tag: ""
    digest: ""
    pullPolicy: IfNotPresent
  # The tenant's cluster IPs, unless virtualCluster.network.serviceCIDR is set. Pods are told the host's addresses, so
  # this range only has to be unused, and of the host's IP family. It cannot change after the first install.
  serviceCIDR: 198.18.0.0/16
  resources:
    requests: {cpu: 100m, memory: 384Mi}
  extraArgs: []
  # Of extraVolumes, for files that extraArgs name.
  extraVolumeMounts: []

controllerManager:
  image:
    repository: registry.k8s.io/kube-controller-manager
    # kubernetesVersion if empty.
    tag: ""
    digest: ""
    pullPolicy: IfNotPresent
  resources:
    requests: {cpu: 50m, memory: 128Mi}
  extraArgs: []

# For the containers that run pod-syncer's image.
resources:
  requests: {cpu: 10m, memory: 16Mi}

# These meet the restricted Pod Security level. The Kubernetes images name no user; where the cluster assigns one, as
# OpenShift does, set the three numbers to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""

# The name of the VirtualCluster, and the start of every other name. The release's if empty.
fullnameOverride: ""
commonLabels: {}
podLabels: {}
podAnnotations: {}
extraVolumes: []
# Whole objects to install with the release, as they are.
extraObjects: []
