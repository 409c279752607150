# Made by `cargo xtask generate` from charts/_source. Edit it there.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: replicationrules.flotilla.dev
spec:
  group: flotilla.dev
  names:
    categories:
    - flotilla
    kind: ReplicationRule
    plural: replicationrules
    shortNames:
    - rrule
    singular: replicationrule
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.summary.sources
      name: Sources
      type: integer
    - jsonPath: .status.summary.spokes
      name: Spokes
      type: integer
    - jsonPath: .status.summary.spokesSynced
      name: Synced
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.behind
      name: Behind
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Copies objects from this cluster to spokes and keeps the copies equal to them.
        properties:
          spec:
            description: Copies objects from this cluster to spokes and keeps the copies equal to them.
            properties:
              conflictPolicy:
                default: Skip
                description: "When a replica's name is taken by another object: `Skip` leaves and reports it, `Adopt` takes it over."
                enum:
                - Skip
                - Adopt
                type: string
              deletionPolicy:
                default: Delete
                description: What happens to the replicas when the rule is deleted or a spoke stops matching.
                enum:
                - Delete
                - Orphan
                type: string
              prune:
                default: true
                description: Deletes replicas that are no longer wanted.
                type: boolean
              pruneCascading:
                default: false
                description: >-
                  Allows deleting a replicated Namespace or CustomResourceDefinition, and so
                  everything in it.
                type: boolean
              serviceAccountName:
                default: default
                description: The ServiceAccount, in this namespace, that must be allowed to read the sources.
                pattern: ^[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?$
                type: string
              sources:
                description: The objects to copy.
                items:
                  description: Objects of one kind in one namespace.
                  properties:
                    apiVersion:
                      description: Group and version, such as `v1` or `apps/v1`.
                      maxLength: 317
                      minLength: 1
                      pattern: ^([a-z0-9][-a-z0-9.]*/)?[a-z][-a-z0-9]*$
                      type: string
                    ignorePaths:
                      description: >-
                        JSON pointers, such as `/spec/replicas`, to fields that are neither copied nor
                        repaired.
                      items:
                        maxLength: 1024
                        type: string
                      maxItems: 64
                      type: array
                    kind:
                      description: The kind, such as `Secret`.
                      maxLength: 63
                      minLength: 1
                      pattern: ^[A-Za-z][-A-Za-z0-9]*$
                      type: string
                    names:
                      description: The objects' names.
                      items:
                        maxLength: 253
                        minLength: 1
                        pattern: ^[^/%]+$
                        type: string
                      maxItems: 1024
                      minItems: 1
                      nullable: true
                      type: array
                    namespace:
                      description: >-
                        The hub namespace to read. Defaults to the rule's; leave it unset for a
                        cluster-scoped kind.
                      nullable: true
                      pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                      type: string
                    selector:
                      description: Chooses objects by label. `{}` chooses all.
                      nullable: true
                      properties:
                        matchExpressions:
                          description: >-
                            matchExpressions is a list of label selector requirements. The requirements are
                            ANDed.
                          items:
                            description: >-
                              A label selector requirement is a selector that contains values, a key, and an
                              operator that relates the key and values.
                            properties:
                              key:
                                description: key is the label key that the selector applies to.
                                type: string
                              operator:
                                description: >-
                                  operator represents a key's relationship to a set of values. Valid operators
                                  are In, NotIn, Exists and DoesNotExist.
                                type: string
                              values:
                                description: >-
                                  values is an array of string values. If the operator is In or NotIn, the values
                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                  array must be empty. This array is replaced during a strategic merge patch.
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: >-
                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                            "key", the operator is "In", and the values array contains only "value". The
                            requirements are ANDed.
                          type: object
                      type: object
                  required:
                  - apiVersion
                  - kind
                  type: object
                  x-kubernetes-validations:
                  - message: set exactly one of names and selector
                    rule: has(self.names) != has(self.selector)
                maxItems: 32
                minItems: 1
                type: array
              spokes:
                description: The SpokeClusters to copy them to.
                properties:
                  names:
                    description: The SpokeClusters' names.
                    items:
                      pattern: ^[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?$
                      type: string
                    maxItems: 1024
                    minItems: 1
                    nullable: true
                    type: array
                  namespaces:
                    description: The hub namespaces to look in. Defaults to the rule's.
                    items:
                      pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                      type: string
                    maxItems: 256
                    type: array
                  selector:
                    description: Chooses SpokeClusters by label. `{}` chooses all.
                    nullable: true
                    properties:
                      matchExpressions:
                        description: >-
                          matchExpressions is a list of label selector requirements. The requirements are
                          ANDed.
                        items:
                          description: >-
                            A label selector requirement is a selector that contains values, a key, and an
                            operator that relates the key and values.
                          properties:
                            key:
                              description: key is the label key that the selector applies to.
                              type: string
                            operator:
                              description: >-
                                operator represents a key's relationship to a set of values. Valid operators
                                are In, NotIn, Exists and DoesNotExist.
                              type: string
                            values:
                              description: >-
                                values is an array of string values. If the operator is In or NotIn, the values
                                array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                array must be empty. This array is replaced during a strategic merge patch.
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: >-
                          matchLabels is a map of {key,value} pairs. A single {key,value} in the
                          matchLabels map is equivalent to an element of matchExpressions, whose key field is
                          "key", the operator is "In", and the values array contains only "value". The
                          requirements are ANDed.
                        type: object
                    type: object
                type: object
                x-kubernetes-validations:
                - message: set exactly one of names and selector
                  rule: has(self.names) != has(self.selector)
              suspend:
                default: false
                description: Stops writing and pruning. Deleting the rule still cleans up.
                type: boolean
              target:
                description: The namespaces that replicas go to. Each source's own, if unset.
                nullable: true
                properties:
                  createNamespace:
                    default: true
                    description: Creates a missing namespace. It gets no labels and is never deleted.
                    type: boolean
                  namespaceSelector:
                    description: Chooses namespaces by their labels on each spoke. `{}` chooses all.
                    nullable: true
                    properties:
                      matchExpressions:
                        description: >-
                          matchExpressions is a list of label selector requirements. The requirements are
                          ANDed.
                        items:
                          description: >-
                            A label selector requirement is a selector that contains values, a key, and an
                            operator that relates the key and values.
                          properties:
                            key:
                              description: key is the label key that the selector applies to.
                              type: string
                            operator:
                              description: >-
                                operator represents a key's relationship to a set of values. Valid operators
                                are In, NotIn, Exists and DoesNotExist.
                              type: string
                            values:
                              description: >-
                                values is an array of string values. If the operator is In or NotIn, the values
                                array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                array must be empty. This array is replaced during a strategic merge patch.
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: >-
                          matchLabels is a map of {key,value} pairs. A single {key,value} in the
                          matchLabels map is equivalent to an element of matchExpressions, whose key field is
                          "key", the operator is "In", and the values array contains only "value". The
                          requirements are ANDed.
                        type: object
                    type: object
                  namespaces:
                    description: The namespaces' names.
                    items:
                      pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                      type: string
                    maxItems: 256
                    minItems: 1
                    nullable: true
                    type: array
                type: object
                x-kubernetes-validations:
                - message: set at most one of namespaces and namespaceSelector
                  rule: "!(has(self.namespaces) && has(self.namespaceSelector))"
            required:
            - sources
            - spokes
            type: object
          status:
            default:
              observedGeneration: -1
            description: How far the rule has got.
            nullable: true
            properties:
              behind:
                description: "For display: the first ten spokes that are behind, each with its reason."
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
              inventory:
                description: The kinds and namespaces that may hold replicas.
                items:
                  description: Where replicas of one kind may be.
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
                    namespaces:
                      description: "Namespaces on the spokes: `*` for any, none for a cluster-scoped kind."
                      items:
                        type: string
                      type: array
                  required:
                  - apiVersion
                  - kind
                  type: object
                type: array
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                nullable: true
                type: integer
              spokes:
                description: Each spoke that the rule chooses or may still have replicas on.
                items:
                  description: The rule's state on one spoke.
                  properties:
                    desired:
                      description: Replicas that the spoke should hold.
                      format: int64
                      type: integer
                    name:
                      description: The SpokeCluster's name.
                      type: string
                    namespace:
                      description: The SpokeCluster's namespace.
                      type: string
                    problems:
                      description: The five gravest problems.
                      items:
                        description: Why one object is not as it should be.
                        properties:
                          message:
                            description: The cause and the cure.
                            type: string
                          object:
                            description: The object's kind, namespace and name.
                            type: string
                          reason:
                            description: One of the reasons of the `Ready` condition.
                            type: string
                        required:
                        - message
                        - object
                        - reason
                        type: object
                      type: array
                    reason:
                      description: "`Synced`, or why the spoke is behind."
                      type: string
                    synced:
                      description: Replicas known to equal their source.
                      format: int64
                      type: integer
                  required:
                  - desired
                  - name
                  - namespace
                  - reason
                  - synced
                  type: object
                type: array
              summary:
                description: Counts over all spokes.
                nullable: true
                properties:
                  conflicts:
                    description: Replicas whose place is taken by another object.
                    format: int64
                    type: integer
                  sources:
                    description: Objects on the hub that the rule copies.
                    format: int64
                    type: integer
                  spokes:
                    description: Spokes that the rule chooses.
                    format: int64
                    type: integer
                  spokesSynced:
                    description: Chosen spokes that hold every replica.
                    format: int64
                    type: integer
                required:
                - conflicts
                - sources
                - spokes
                - spokesSynced
                type: object
            type: object
        required:
        - spec
        title: ReplicationRule
        type: object
    served: true
    storage: true
    subresources:
      status: {}
