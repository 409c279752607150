# Made by `cargo xtask generate` from charts/_source. Edit it there.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: zruntemplates.zelda.io
spec:
  group: zelda.io
  names:
    categories:
    - flotilla
    kind: ZRunTemplate
    plural: zruntemplates
    singular: zruntemplate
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
        description: A partial pod template and workload settings that many ZServices start from.
        properties:
          spec:
            description: The settings to share. A block for another kind of workload is ignored.
            properties:
              deployment:
                description: Settings for Deployments.
                properties:
                  minReadySeconds:
                    description: Seconds for which a new pod must be ready before it counts as available.
                    format: int32
                    minimum: 0
                    type: integer
                  progressDeadlineSeconds:
                    description: Seconds without progress after which the Deployment is stalled.
                    format: int32
                    minimum: 1
                    type: integer
                  revisionHistoryLimit:
                    description: Old ReplicaSets to keep.
                    format: int32
                    minimum: 0
                    type: integer
                  strategy:
                    description: >-
                      How pods are replaced. `Recreate` also makes a switch between Deployment and
                      Pod delete the old one first.
                    properties:
                      rollingUpdate:
                        description: >-
                          Rolling update config params. Present only if DeploymentStrategyType =
                          RollingUpdate.
                        properties:
                          maxSurge:
                            description: "The maximum number of pods that can be scheduled above the desired number of pods. Value can be an absolute number (ex: 5) or a percentage of desired pods (ex: 10%). This can not be 0 if MaxUnavailable is 0. Absolute number is calculated from percentage by rounding up. Defaults to 25%. Example: when this is set to 30%, the new ReplicaSet can be scaled up immediately when the rolling update starts, such that the total number of old and new pods do not exceed 130% of desired pods. Once old pods have been killed, new ReplicaSet can be scaled up further, ensuring that total number of pods running at any time during the update is at most 130% of desired pods."
                            x-kubernetes-int-or-string: true
                          maxUnavailable:
                            description: "The maximum number of pods that can be unavailable during the update. Value can be an absolute number (ex: 5) or a percentage of desired pods (ex: 10%). Absolute number is calculated from percentage by rounding down. This can not be 0 if MaxSurge is 0. Defaults to 25%. Example: when this is set to 30%, the old ReplicaSet can be scaled down to 70% of desired pods immediately when the rolling update starts. Once new pods are ready, old ReplicaSet can be scaled down further, followed by scaling up the new ReplicaSet, ensuring that the total number of pods available at all times during the update is at least 70% of desired pods."
                            x-kubernetes-int-or-string: true
                        type: object
                      type:
                        description: >-
                          Type of deployment. Can be "Recreate" or "RollingUpdate". Default is
                          RollingUpdate.
                        type: string
                    type: object
                type: object
              job:
                description: Settings for Jobs. A ZService's own `job` fields win.
                properties:
                  activeDeadlineSeconds:
                    description: Seconds after which an unfinished Job fails.
                    format: int64
                    minimum: 1
                    type: integer
                  backoffLimit:
                    description: Retries before the Job fails.
                    format: int32
                    minimum: 0
                    type: integer
                  completions:
                    description: Pods that must succeed.
                    format: int32
                    minimum: 0
                    type: integer
                  parallelism:
                    description: Pods that may run at once.
                    format: int32
                    minimum: 0
                    type: integer
                  ttlSecondsAfterFinished:
                    description: >-
                      Seconds after which a finished Job is deleted. Its result stays in the
                      ZService's status.
                    format: int32
                    minimum: 0
                    type: integer
                type: object
              mainContainer:
                default: main
                description: >-
                  Name of the container that gets the ZService's image, command, environment and
                  resources.
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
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
              template:
                description: A partial pod template.
                type: object
                x-kubernetes-preserve-unknown-fields: true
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
        title: ZRunTemplate
        type: object
    served: true
    storage: true
    subresources:
      status: {}
