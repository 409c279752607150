# Made by `cargo xtask generate` from charts/_source. Edit it there.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: zservices.zelda.io
spec:
  group: zelda.io
  names:
    categories:
    - flotilla
    kind: ZService
    plural: zservices
    shortNames:
    - zsvc
    singular: zservice
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.kind
      name: Kind
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.replicas
      name: Replicas
      type: integer
    - jsonPath: .status.image
      name: Image
      priority: 1
      type: string
    - jsonPath: .spec.runTemplate
      name: Template
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          One application. It becomes a Deployment, Job or Pod, and a Service for its
          ports.
        properties:
          spec:
            description: What to run, and which shared objects of this namespace to combine it with.
            properties:
              args:
                description: Arguments of the main container. They replace the template's.
                items:
                  type: string
                type: array
              command:
                description: Entrypoint of the main container. Replaces the template's.
                items:
                  type: string
                type: array
              customHosts:
                description: Names of ZCustomHosts whose aliases the pods get. Later ones win.
                items:
                  maxLength: 253
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                  type: string
                maxItems: 8
                type: array
              digest:
                description: "Image digest: `sha256:` and 64 hex digits. Only with `project`."
                pattern: ^sha256:[0-9a-f]{64}$
                type: string
              env:
                description: Environment of the main container, merged with the template's by name.
                items:
                  description: EnvVar represents an environment variable present in a Container.
                  properties:
                    name:
                      description: >-
                        Name of the environment variable. May consist of any printable ASCII characters
                        except '='.
                      type: string
                    value:
                      description: "Variable references $(VAR_NAME) are expanded using the previously defined environment variables in the container and any service environment variables. If a variable cannot be resolved, the reference in the input string will be unchanged. Double $$ are reduced to a single $, which allows for escaping the $(VAR_NAME) syntax: i.e. \"$$(VAR_NAME)\" will produce the string literal \"$(VAR_NAME)\". Escaped references will never be expanded, regardless of whether the variable exists or not. Defaults to \"\"."
                      type: string
                    valueFrom:
                      description: >-
                        Source for the environment variable's value. Cannot be used if value is not
                        empty.
                      properties:
                        configMapKeyRef:
                          description: Selects a key of a ConfigMap.
                          properties:
                            key:
                              description: >-
                                The key to select from the ConfigMap's Data field. Keys in the BinaryData field
                                are not currently propagated to container env vars.
                              type: string
                            name:
                              description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                              type: string
                            optional:
                              description: Specify whether the ConfigMap or its key must be defined
                              type: boolean
                          required:
                          - key
                          - name
                          type: object
                        fieldRef:
                          description: "Selects a field of the pod: supports metadata.name, metadata.namespace, `metadata.labels['<KEY>']`, `metadata.annotations['<KEY>']`, spec.nodeName, spec.serviceAccountName, status.hostIP, status.podIP, status.podIPs."
                          properties:
                            apiVersion:
                              description: Version of the schema the FieldPath is written in terms of, defaults to "v1".
                              type: string
                            fieldPath:
                              description: Path of the field to select in the specified API version.
                              type: string
                          required:
                          - fieldPath
                          type: object
                        fileKeyRef:
                          description: >-
                            FileKeyRef selects a key of the env file. Requires the EnvFiles feature gate to
                            be enabled.
                          properties:
                            key:
                              description: >-
                                The key within the env file. An invalid key will prevent the pod from starting.
                                The keys defined within a source may consist of any printable ASCII characters
                                except '='. During Alpha stage of the EnvFiles feature gate, the key size is
                                limited to 128 characters.
                              type: string
                            optional:
                              description: >-
                                Specify whether the file or its key must be defined. If the file or key does
                                not exist, then the env var is not published. If optional is set to true and the
                                specified key does not exist, the environment variable will not be set in the Pod's
                                containers. If optional is set to false and the specified key does not exist, an
                                error will be returned during Pod creation.
                              type: boolean
                            path:
                              description: >-
                                The path within the volume from which to select the file. Must be relative and
                                may not contain the '..' path or start with '..'.
                              type: string
                            volumeName:
                              description: The name of the volume mount containing the env file.
                              type: string
                          required:
                          - key
                          - path
                          - volumeName
                          type: object
                        resourceFieldRef:
                          description: "Selects a resource of the container: only resources limits and requests (limits.cpu, limits.memory, limits.ephemeral-storage, requests.cpu, requests.memory and requests.ephemeral-storage) are currently supported."
                          properties:
                            containerName:
                              description: "Container name: required for volumes, optional for env vars"
                              type: string
                            divisor:
                              description: Specifies the output format of the exposed resources, defaults to "1"
                              x-kubernetes-int-or-string: true
                            resource:
                              description: "Required: resource to select"
                              type: string
                          required:
                          - resource
                          type: object
                        secretKeyRef:
                          description: Selects a key of a secret in the pod's namespace
                          properties:
                            key:
                              description: The key of the secret to select from. Must be a valid secret key.
                              type: string
                            name:
                              description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                              type: string
                            optional:
                              description: Specify whether the Secret or its key must be defined
                              type: boolean
                          required:
                          - key
                          - name
                          type: object
                      type: object
                  required:
                  - name
                  type: object
                type: array
              envFrom:
                description: >-
                  Sources of environment variables for the main container. They replace the
                  template's.
                items:
                  description: EnvFromSource represents the source of a set of ConfigMaps or Secrets
                  properties:
                    configMapRef:
                      description: The ConfigMap to select from
                      properties:
                        name:
                          description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                          type: string
                        optional:
                          description: Specify whether the ConfigMap must be defined
                          type: boolean
                      required:
                      - name
                      type: object
                    prefix:
                      description: >-
                        Optional text to prepend to the name of each environment variable. May consist
                        of any printable ASCII characters except '='.
                      type: string
                    secretRef:
                      description: The Secret to select from
                      properties:
                        name:
                          description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                          type: string
                        optional:
                          description: Specify whether the Secret must be defined
                          type: boolean
                      required:
                      - name
                      type: object
                  type: object
                type: array
              image:
                description: A full image reference. Set this or `project`.
                maxLength: 1024
                pattern: ^\S+$
                type: string
              job:
                description: Settings of the Job, over the template's. Only for a Job.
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
              kind:
                default: Deployment
                description: The kind of workload. It may be changed.
                enum:
                - Deployment
                - Job
                - Pod
                type: string
              overrides:
                description: "A partial pod template, merged last. `$patch: delete` removes a map or a keyed list item."
                type: object
                x-kubernetes-preserve-unknown-fields: true
              ports:
                description: Ports of the Service. Without ports there is no Service.
                items:
                  properties:
                    appProtocol:
                      description: The application protocol, as a hint for proxies.
                      maxLength: 316
                      minLength: 1
                      type: string
                    name:
                      description: A unique name. Defaults to the protocol and port, as in `tcp-80`.
                      maxLength: 15
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    nodePort:
                      description: A fixed port on every node. Needs `service.type` NodePort or LoadBalancer.
                      format: int32
                      maximum: 65535
                      minimum: 1
                      type: integer
                    port:
                      description: The port that the Service listens on.
                      format: int32
                      maximum: 65535
                      minimum: 1
                      type: integer
                    protocol:
                      default: TCP
                      description: The port's protocol.
                      enum:
                      - TCP
                      - UDP
                      - SCTP
                      type: string
                    targetPort:
                      description: Number or name of the pod's port. Defaults to `port`.
                      maxLength: 15
                      maximum: 65535
                      minimum: 1
                      pattern: ^([a-z0-9]+-)*[a-z0-9]*[a-z][a-z0-9]*(-[a-z0-9]+)*$
                      x-kubernetes-int-or-string: true
                  required:
                  - port
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - port
                - protocol
                x-kubernetes-list-type: map
                x-kubernetes-validations:
                - message: port names must be unique
                  rule: self.all(p, !has(p.name) || self.exists_one(q, has(q.name) && q.name == p.name))
              project:
                description: Name of the ZProject that gives the image. Set this or `image`.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              replicas:
                default: 1
                description: Number of pods. Must be 1 for a Job, and 0 or 1 for a Pod.
                format: int32
                minimum: 0
                type: integer
              resources:
                description: Requests and limits of the main container, merged with the template's.
                properties:
                  claims:
                    description: >-
                      Claims lists the names of resources, defined in spec.resourceClaims, that are
                      used by this container. This field depends on the DynamicResourceAllocation
                      feature gate. This field is immutable. It can only be set for containers.
                    items:
                      description: ResourceClaim references one entry in PodSpec.ResourceClaims.
                      properties:
                        name:
                          description: >-
                            Name must match the name of one entry in pod.spec.resourceClaims of the Pod
                            where this field is used. It makes that resource available inside a container.
                          type: string
                        request:
                          description: >-
                            Request is the name chosen for a request in the referenced claim. If empty,
                            everything from the claim is made available, otherwise only the result of this
                            request.
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                  limits:
                    additionalProperties:
                      description: |-
                        Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors.

                        The serialization format is:

                        ``` <quantity>        ::= <signedNumber><suffix>

                        	(Note that <suffix> may be empty, from the "" case in <decimalSI>.)

                        <digit>           ::= 0 | 1 | ... | 9 <digits>          ::= <digit> | <digit><digits> <number>          ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign>            ::= "+" | "-" <signedNumber>    ::= <number> | <sign><number> <suffix>          ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI>        ::= Ki | Mi | Gi | Ti | Pi | Ei

                        	(International System of units; See: http://physics.nist.gov/cuu/Units/binary.html)

                        <decimalSI>       ::= m | "" | k | M | G | T | P | E

                        	(Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.)

                        <decimalExponent> ::= "e" <signedNumber> | "E" <signedNumber> ```

                        No matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities.

                        When a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized.

                        Before serializing, Quantity will be put in "canonical form". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that:

                        - No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible.

                        The sign will be omitted unless the number is negative.

                        Examples:

                        - 1.5 will be serialized as "1500m" - 1.5Gi will be serialized as "1536Mi"

                        Note that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise.

                        Non-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.)

                        This format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation.
                      x-kubernetes-int-or-string: true
                    description: "Limits describes the maximum amount of compute resources allowed. More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/"
                    type: object
                  requests:
                    additionalProperties:
                      description: |-
                        Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors.

                        The serialization format is:

                        ``` <quantity>        ::= <signedNumber><suffix>

                        	(Note that <suffix> may be empty, from the "" case in <decimalSI>.)

                        <digit>           ::= 0 | 1 | ... | 9 <digits>          ::= <digit> | <digit><digits> <number>          ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign>            ::= "+" | "-" <signedNumber>    ::= <number> | <sign><number> <suffix>          ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI>        ::= Ki | Mi | Gi | Ti | Pi | Ei

                        	(International System of units; See: http://physics.nist.gov/cuu/Units/binary.html)

                        <decimalSI>       ::= m | "" | k | M | G | T | P | E

                        	(Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.)

                        <decimalExponent> ::= "e" <signedNumber> | "E" <signedNumber> ```

                        No matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities.

                        When a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized.

                        Before serializing, Quantity will be put in "canonical form". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that:

                        - No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible.

                        The sign will be omitted unless the number is negative.

                        Examples:

                        - 1.5 will be serialized as "1500m" - 1.5Gi will be serialized as "1536Mi"

                        Note that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise.

                        Non-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.)

                        This format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation.
                      x-kubernetes-int-or-string: true
                    description: "Requests describes the minimum amount of compute resources required. If Requests is omitted for a container, it defaults to Limits if that is explicitly specified, otherwise to an implementation-defined value. Requests cannot exceed Limits. More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/"
                    type: object
                type: object
              run:
                default:
                  onChange: Wait
                  policy: OnSpecChange
                description: When a Job, or a Pod that does not restart, runs again.
                properties:
                  id:
                    description: >-
                      Any text. Changing it starts a new run, or restarts the pods of a long-running
                      service.
                    maxLength: 253
                    type: string
                  onChange:
                    default: Wait
                    description: "What a new run does about an unfinished one: `Wait` for it, or `Replace` it."
                    enum:
                    - Wait
                    - Replace
                    type: string
                  policy:
                    default: OnSpecChange
                    description: "`OnSpecChange` also runs again when a field that shapes the pod changes; `Manual` only when `id` does."
                    enum:
                    - OnSpecChange
                    - Manual
                    type: string
                type: object
              runTemplate:
                description: Name of the ZRunTemplate to start from.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              service:
                description: How the ports are exposed. Not for a Job.
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations of the Service.
                    type: object
                  type:
                    default: ClusterIP
                    description: The Service's type. `Headless` has no cluster IP, and `None` makes no Service.
                    enum:
                    - ClusterIP
                    - NodePort
                    - LoadBalancer
                    - Headless
                    - None
                    type: string
                type: object
              suspend:
                default: false
                description: >-
                  Stops all writes to the children. Status keeps updating, and deletion still
                  works.
                type: boolean
              user:
                description: >-
                  Name of the ServiceAccount to run as. The Secrets that it lists become pull
                  secrets.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              version:
                description: Image tag. `project` needs this, `digest` or both.
                pattern: ^[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}$
                type: string
            type: object
            x-kubernetes-validations:
            - message: set exactly one of project and image
              rule: has(self.project) != has(self.image)
            - fieldPath: .version
              message: project needs a version or a digest; there is no implicit latest
              rule: "!has(self.project) || has(self.version) || has(self.digest)"
            - message: version and digest go only with project; put the tag or digest into image
              rule: has(self.project) || !(has(self.version) || has(self.digest))
            - fieldPath: .replicas
              message: replicas must be 1 for kind Job; use job.parallelism
              rule: self.kind != 'Job' || self.replicas == 1
            - fieldPath: .replicas
              message: replicas must be 0 or 1 for kind Pod
              rule: self.kind != 'Pod' || self.replicas <= 1
            - fieldPath: .job
              message: job is only for kind Job
              rule: self.kind == 'Job' || !has(self.job)
            - fieldPath: .service
              message: a Job gets no Service; remove service
              rule: self.kind != 'Job' || !has(self.service)
            - fieldPath: .ports
              message: nodePort needs service.type NodePort or LoadBalancer
              rule: "!has(self.ports) || self.ports.all(p, !has(p.nodePort)) || (has(self.service) && self.service.type in ['NodePort', 'LoadBalancer'])"
          status:
            default:
              observedGeneration: -1
            description: >-
              The state of the live workload, and the controller's record of rollouts and
              runs.
            properties:
              conditions:
                description: "`Ready`, `Reconciling` and `Stalled` as kstatus reads them, and `UpToDate`."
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
              externalCounts:
                description: The counts remembered while `externalScaling` is true.
                properties:
                  live:
                    description: The Deployment's last count, used if it has to be created again.
                    format: int32
                    type: integer
                  spec:
                    description: "`spec.replicas` when an autoscaler was last seen. Another value takes the count back."
                    format: int32
                    type: integer
                required:
                - live
                - spec
                type: object
              externalScaling:
                description: >-
                  True while the Deployment's count is left to a HorizontalPodAutoscaler that
                  targets or targeted it.
                type: boolean
              image:
                description: The main container's image in the current revision.
                type: string
              inputs:
                description: The versions of shared objects in the current revision.
                items:
                  properties:
                    hash:
                      description: A digest of its content, without `rollout`.
                      type: string
                    kind:
                      description: The shared object's kind.
                      enum:
                      - ZRunTemplate
                      - ZProject
                      - ZRegistry
                      - ZCustomHost
                      - ServiceAccount
                      type: string
                    name:
                      description: The shared object's name.
                      type: string
                  required:
                  - hash
                  - kind
                  - name
                  type: object
                type: array
              observedGeneration:
                description: >-
                  The generation that this status describes; -1 until the controller has seen the
                  object.
                format: int64
                type: integer
              readyReplicas:
                description: Pods that are ready.
                format: int32
                type: integer
              replicas:
                description: Pods that exist and have not ended.
                format: int32
                type: integer
              revision:
                description: Name of the ControllerRevision that holds the current render.
                type: string
              rollout:
                description: This ZService's part in rollouts of shared objects.
                properties:
                  admitted:
                    description: The latest version of each shared object that a rollout let this ZService take.
                    items:
                      properties:
                        cause:
                          description: Why it failed.
                          type: string
                        hash:
                          description: A digest of its content, without `rollout`.
                          type: string
                        kind:
                          description: The shared object's kind.
                          enum:
                          - ZRunTemplate
                          - ZProject
                          - ZRegistry
                          - ZCustomHost
                          - ServiceAccount
                          type: string
                        name:
                          description: The shared object's name.
                          type: string
                        slot:
                          description: Whether it counts against `maxInFlight` while `Pending`.
                          type: boolean
                        state:
                          description: >-
                            How the ZService has fared. After being Ready it may become `Unsteady` by
                            crashing, or `Relapsed` by stalling.
                          enum:
                          - Pending
                          - Succeeded
                          - Failed
                          - Unsteady
                          - Relapsed
                          type: string
                        time:
                          description: When it was admitted.
                          format: date-time
                          type: string
                        wasReady:
                          description: Whether the ZService was Ready before. Only then can it halt the rollout.
                          type: boolean
                      required:
                      - hash
                      - kind
                      - name
                      - slot
                      - state
                      - time
                      - wasReady
                      type: object
                    type: array
                type: object
              run:
                description: The latest run of a Job, or of a Pod that does not restart.
                properties:
                  finishTime:
                    description: When it ended.
                    format: date-time
                    type: string
                  id:
                    description: "`spec.run.id` when it started."
                    type: string
                  kind:
                    description: Whether the run is a Job or a Pod.
                    enum:
                    - Deployment
                    - Job
                    - Pod
                    type: string
                  message:
                    description: Why it failed.
                    type: string
                  name:
                    description: Name of the Job or Pod.
                    type: string
                  number:
                    description: The run's number, from 1.
                    format: int64
                    type: integer
                  phase:
                    description: "`Pending` until the object exists. `Lost` if it disappeared unfinished."
                    enum:
                    - Pending
                    - Running
                    - Succeeded
                    - Failed
                    - Lost
                    type: string
                  revision:
                    description: Name of the ControllerRevision that it was made from.
                    type: string
                  startTime:
                    description: When the Job or Pod was created.
                    format: date-time
                    type: string
                  superseded:
                    description: True once a long-running workload has followed it.
                    type: boolean
                  uid:
                    description: UID of the Job or Pod.
                    type: string
                required:
                - kind
                - name
                - number
                - phase
                type: object
              selector:
                description: Label selector of the pods, for the scale subresource.
                type: string
              workload:
                description: The live Deployment, Job or Pod.
                properties:
                  hash:
                    description: For a long-running Pod, a digest of the template that it was made from.
                    type: string
                  kind:
                    description: The workload's kind.
                    enum:
                    - Deployment
                    - Job
                    - Pod
                    type: string
                  name:
                    description: The workload's name.
                    type: string
                  uid:
                    description: The workload's UID.
                    type: string
                required:
                - kind
                - name
                - uid
                type: object
            type: object
        required:
        - spec
        title: ZService
        type: object
        x-kubernetes-validations:
        - message: >-
            metadata.name must be at most 52 lower-case letters, digits or '-', start with
            a letter and not end with '-'
          rule: >-
            size(self.metadata.name) <= 52 &&
            self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
