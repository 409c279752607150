# Made by `cargo xtask generate` from charts/_source. Edit it there.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: zprojects.zelda.io
spec:
  group: zelda.io
  names:
    categories:
    - flotilla
    kind: ZProject
    plural: zprojects
    singular: zproject
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.services
      name: Services
      type: integer
    - jsonPath: .status.updated
      name: Updated
      type: integer
    - jsonPath: .status.failed
      name: Failed
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: An image repository in a ZRegistry.
        properties:
          spec:
            description: Where the project's images are.
            properties:
              pullPolicy:
                description: Pull policy of the main container, unless the template or `overrides` set one.
                enum:
                - Always
                - IfNotPresent
                - Never
                - null
                type: string
              registry:
                description: Name of the ZRegistry that holds the images.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              repository:
                description: >-
                  Lower-case path of the repository, with no tag or digest. Defaults to the
                  project's name.
                maxLength: 255
                pattern: ^[a-z0-9]+((\.|_|__|-+)[a-z0-9]+)*(/[a-z0-9]+((\.|_|__|-+)[a-z0-9]+)*)*$
                type: string
              rollout:
                default:
                  maxFailed: 0
                  maxInFlight: 10%
                  suspend: false
                  timeout: 10m
                description: How a change to this object reaches the ZServices that use it.
                properties:
                  maxFailed:
                    default: 0
                    description: The rollout halts when more ZServices than this have failed.
                    format: int32
                    minimum: 0
                    type: integer
                  maxInFlight:
                    default: 10%
                    description: "ZServices that may be updating at once: a count, or a percentage of those that use this object, rounded up."
                    maximum: 2147483647
                    minimum: 1
                    pattern: ^([1-9][0-9]?|100)%$
                    x-kubernetes-int-or-string: true
                  suspend:
                    default: false
                    description: Admits no further ZServices.
                    type: boolean
                  timeout:
                    default: 10m
                    description: Time for an admitted ZService to become Ready, such as `90s` or `10m`.
                    maxLength: 32
                    pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$
                    type: string
                    x-kubernetes-validations:
                    - message: must be longer than zero
                      rule: duration(self) > duration('0s')
                type: object
            required:
            - registry
            type: object
          status:
            default:
              observedGeneration: -1
            description: How far the current version has spread.
            properties:
              conditions:
                description: "`Ready`, `Reconciling` and `Stalled` as kstatus reads them."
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
              failed:
                description: ZServices that were Ready and failed on the current version.
                format: int64
                type: integer
              failedServices:
                description: Names of the first ten of those.
                items:
                  type: string
                type: array
              inFlight:
                description: ZServices that hold a rollout slot.
                format: int64
                type: integer
              observedGeneration:
                description: >-
                  The generation that this status describes; -1 until the controller has seen the
                  object.
                format: int64
                type: integer
              services:
                description: ZServices that use this object.
                format: int64
                type: integer
              updated:
                description: ZServices that have taken the current version.
                format: int64
                type: integer
            type: object
        required:
        - spec
        title: ZProject
        type: object
    served: true
    storage: true
    subresources:
      status: {}
