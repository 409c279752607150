# Schemaless stand-ins for Karmada's bindings and Works.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: resourcebindings.work.karmada.io
spec:
  group: work.karmada.io
  scope: Namespaced
  names: {kind: ResourceBinding, plural: resourcebindings, shortNames: [rb]}
  versions:
    - name: v1alpha2
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusterresourcebindings.work.karmada.io
spec:
  group: work.karmada.io
  scope: Cluster
  names: {kind: ClusterResourceBinding, plural: clusterresourcebindings, shortNames: [crb]}
  versions:
    - name: v1alpha2
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: works.work.karmada.io
spec:
  group: work.karmada.io
  scope: Namespaced
  names: {kind: Work, plural: works}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
