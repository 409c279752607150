# Copies every ConfigMap labelled share=true from the hub's namespace "fleet" to "apps" on each production spoke.
apiVersion: v1
kind: Namespace
metadata:
  name: fleet
---
# The Secret edge-1-kubeconfig holds this cluster's kubeconfig under the key "value".
apiVersion: flotilla.dev/v1alpha1
kind: SpokeCluster
metadata:
  name: edge-1
  namespace: fleet
  labels:
    env: prod
spec: {}
---
# A rule copies only what its ServiceAccount may read.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: replicator
  namespace: fleet
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: replicator
  namespace: fleet
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: replicator
  namespace: fleet
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: replicator}
subjects:
  - {kind: ServiceAccount, name: replicator, namespace: fleet}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
  namespace: fleet
  labels:
    share: "true"
data:
  log-level: info
---
apiVersion: flotilla.dev/v1alpha1
kind: ReplicationRule
metadata:
  name: shared-settings
  namespace: fleet
spec:
  serviceAccountName: replicator
  sources:
    - apiVersion: v1
      kind: ConfigMap
      selector:
        matchLabels: {share: "true"}
  spokes:
    selector:
      matchLabels: {env: prod}
  target:
    namespaces: [apps]
