# What pod-syncer needs on the host. Leader election also needs its Lease.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pod-syncer
rules:
  - apiGroups: [flotilla.dev]
    resources: [virtualclusters]
    verbs: [list, watch, patch]
  - apiGroups: [flotilla.dev]
    resources: [virtualclusters/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods, configmaps, secrets, services, serviceaccounts]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [pods/status, pods/resize, pods/ephemeralcontainers]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events, resourcequotas]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  # To tell the deletion of one tenant from the removal of the CRD.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [virtualclusters.flotilla.dev]
    verbs: [get]
