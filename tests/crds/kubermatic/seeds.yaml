# A minimal stand-in for Kubermatic's CRD. It types only the fields that seed-sync reads.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: seeds.kubermatic.k8c.io
spec:
  group: kubermatic.k8c.io
  names: {kind: Seed, listKind: SeedList, plural: seeds, singular: seed}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              required: [kubeconfig]
              properties:
                kubeconfig:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    name: {type: string}
                    namespace: {type: string}
                    fieldPath: {type: string}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
