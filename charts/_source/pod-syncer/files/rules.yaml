# Granted in each of `namespaces`, or in all, as the mode asks.
optional:
  k3kCompanion:
    - {apiGroups: [""], resources: [pods, secrets], verbs: [get, list, watch]}
  syncing:
    - apiGroups: [""]
      resources: [pods, configmaps, secrets, services, serviceaccounts, persistentvolumeclaims]
      verbs: [get, list, watch, create, patch, delete]
    - {apiGroups: [""], resources: [pods/status, pods/resize, pods/ephemeralcontainers], verbs: [patch]}
    - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [get, list, watch, create, patch, delete]}
    - {apiGroups: [""], resources: [events, resourcequotas], verbs: [list, watch]}
  # Used only for tenants that switch these on.
  optionalKinds:
    - apiGroups: [networking.k8s.io]
      resources: [ingresses, networkpolicies]
      verbs: [get, list, watch, create, patch, delete]
    - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, list, watch, create, patch, delete]}
  access:
    - {apiGroups: [""], resources: [pods/log], verbs: [get]}
    - {apiGroups: [""], resources: [pods/exec, pods/attach, pods/portforward], verbs: [get, create]}
  # To find its own replicas.
  accessInReleaseNamespace:
    - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  virtualClusters:
    - {apiGroups: [flotilla.dev], resources: [virtualclusters], verbs: [list, watch, patch]}
    - {apiGroups: [flotilla.dev], resources: [virtualclusters/status], verbs: [patch]}
  # To tell the deletion of one tenant from the removal of the CRD.
  virtualClustersInWholeCluster:
    - apiGroups: [apiextensions.k8s.io]
      resources: [customresourcedefinitions]
      resourceNames: [virtualclusters.flotilla.dev]
      verbs: [get]
  syncingInWholeCluster:
    - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
    - {apiGroups: [""], resources: [persistentvolumes], verbs: [get]}
    - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}

# Added to the built-in user roles. Writing a VirtualCluster is a host administrator's right, so none of them gets it.
users:
  view:
    - {apiGroups: [flotilla.dev], resources: [virtualclusters], verbs: [get, list, watch]}
