# Made by `cargo xtask generate` from charts/_source. Edit it there.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: spokeclusters.flotilla.dev
spec:
  group: flotilla.dev
  names:
    categories:
    - flotilla
    kind: SpokeCluster
    plural: spokeclusters
    shortNames:
    - spoke
    - spokes
    singular: spokecluster
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.serverVersion
      name: Version
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A cluster that ReplicationRules copy objects to.
        properties:
          spec:
            description: A cluster that ReplicationRules copy objects to.
            properties:
              abandonAfter:
                default: 15m
                description: "How long a deletion waits for this spoke while it is unreachable: a duration such as `15m`, or `Never`."
                maxLength: 32
                pattern: ^(Never|0|([0-9]+(\.[0-9]+)?(ms|s|m|h))+)$
                type: string
              allow:
                description: What rules may write on this spoke. Everything, if unset.
                nullable: true
                properties:
                  kinds:
                    description: >-
                      Kinds, as `ConfigMap` for those of Kubernetes itself or
                      `Certificate.cert-manager.io`. All, if unset.
                    items:
                      pattern: ^[A-Za-z][-A-Za-z0-9]*(\.[-a-z0-9.]+)?$
                      type: string
                    maxItems: 256
                    nullable: true
                    type: array
                  namespaces:
                    description: >-
                      Namespaces. All, if unset. When set, a cluster-scoped kind must be listed in
                      `kinds`.
                    items:
                      pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                      type: string
                    maxItems: 1024
                    nullable: true
                    type: array
                type: object
              allowedRuleNamespaces:
                description: Other hub namespaces whose rules may use this spoke.
                items:
                  pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                  type: string
                maxItems: 1024
                type: array
              deletionPolicy:
                default: Orphan
                description: "`Delete` removes the replicas when this object is deleted; `Orphan` leaves them."
                enum:
                - Delete
                - Orphan
                type: string
              kubeconfigSecretRef:
                description: The Secret, in this namespace, that holds the cluster's kubeconfig.
                nullable: true
                properties:
                  key:
                    description: >-
                      The key in the Secret. Defaults to `value` if the Secret has it, else
                      `kubeconfig`.
                    maxLength: 253
                    minLength: 1
                    nullable: true
                    type: string
                  name:
                    description: >-
                      The Secret's name. Defaults to the SpokeCluster's name followed by
                      `-kubeconfig`.
                    nullable: true
                    pattern: ^[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?$
                    type: string
                type: object
              suspend:
                default: false
                description: Stops all requests to the spoke. Deletions treat it as unreachable.
                type: boolean
            type: object
          status:
            default:
              observedGeneration: -1
            description: The state of the connection.
            nullable: true
            properties:
              abandoned:
                description: >-
                  Rules that were deleted while the spoke was out of reach. Their replicas are
                  removed when it returns.
                items:
                  description: Where a deleted rule may have left replicas.
                  properties:
                    kinds:
                      description: The kinds that it copied.
                      items:
                        description: A kind, as a manifest names it.
                        properties:
                          apiVersion:
                            description: Group and version, such as `v1` or `apps/v1`.
                            maxLength: 317
                            minLength: 1
                            pattern: ^([a-z0-9][-a-z0-9.]*/)?[a-z][-a-z0-9]*$
                            type: string
                          kind:
                            description: The kind, such as `Secret`.
                            maxLength: 63
                            minLength: 1
                            pattern: ^[A-Za-z][-A-Za-z0-9]*$
                            type: string
                        required:
                        - apiVersion
                        - kind
                        type: object
                      type: array
                    namespaces:
                      description: "The namespaces that it copied them to: `*` for any, none for cluster-scoped kinds."
                      items:
                        type: string
                      type: array
                    rule:
                      description: The rule, as `namespace/name`.
                      type: string
                  required:
                  - kinds
                  - rule
                  type: object
                type: array
              clusterID:
                description: The UID of the spoke's `kube-system` namespace, if the kubeconfig may read it.
                nullable: true
                type: string
              conditions:
                description: "`Ready`, and `Reconciling` or `Stalled` while true."
                items:
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    observedGeneration:
                      description: The generation that this describes.
                      format: int64
                      type: integer
                    reason:
                      description: The cause, as one stable CamelCase word.
                      type: string
                    status:
                      description: True, False or Unknown.
                      type: string
                    type:
                      description: The aspect, such as Ready.
                      type: string
                  required:
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                nullable: true
                type: integer
              serverVersion:
                description: The spoke's Kubernetes version.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: SpokeCluster
        type: object
    served: true
    storage: true
    subresources:
      status: {}
