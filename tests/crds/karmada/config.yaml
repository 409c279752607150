# Schemaless stand-ins for Karmada's interpreter configuration.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: resourceinterpretercustomizations.config.karmada.io
spec:
  group: config.karmada.io
  scope: Cluster
  names: {kind: ResourceInterpreterCustomization, plural: resourceinterpretercustomizations}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: resourceinterpreterwebhookconfigurations.config.karmada.io
spec:
  group: config.karmada.io
  scope: Cluster
  names: {kind: ResourceInterpreterWebhookConfiguration, plural: resourceinterpreterwebhookconfigurations}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
