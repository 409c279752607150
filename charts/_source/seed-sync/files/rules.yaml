# Granted in each of `namespaces`, or in all.
namespaced:
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}

# Granted as the values ask.
optional:
  kubermatic:
    - {apiGroups: [kubermatic.k8c.io], resources: [seeds], verbs: [get, list, watch, patch]}
    - {apiGroups: [kubermatic.k8c.io], resources: [kubermaticconfigurations], verbs: [get, list, watch]}
  kubermaticInWholeCluster:
    # To tell the deletion of one Seed from the removal of the CRD.
    - apiGroups: [apiextensions.k8s.io]
      resources: [customresourcedefinitions]
      resourceNames: [seeds.kubermatic.k8c.io]
      verbs: [get]
  rules:
    - {apiGroups: [flotilla.dev], resources: [spokeclusters, replicationrules], verbs: [get, list, watch, patch]}
    - {apiGroups: [flotilla.dev], resources: [spokeclusters/status, replicationrules/status], verbs: [patch]}
    - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch]}
    - {apiGroups: [""], resources: [serviceaccounts], verbs: [get]}
  rulesInWholeCluster:
    - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
    - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
    # To tell the deletion of one rule from the removal of the CRD.
    - apiGroups: [apiextensions.k8s.io]
      resources: [customresourcedefinitions]
      resourceNames: [replicationrules.flotilla.dev, spokeclusters.flotilla.dev]
      verbs: [get]
  capiDiscovery:
    - {apiGroups: [cluster.x-k8s.io], resources: [clusters], verbs: [get, list, watch]}
    - {apiGroups: [flotilla.dev], resources: [spokeclusters], verbs: [create]}

# Added to the built-in user roles. Writing these kinds equals using any ServiceAccount and kubeconfig in the namespace.
users:
  view:
    - {apiGroups: [flotilla.dev], resources: [spokeclusters, replicationrules], verbs: [get, list, watch]}
  admin:
    - apiGroups: [flotilla.dev]
      resources: [spokeclusters, replicationrules]
      verbs: [create, update, patch, delete, deletecollection]
