# Made by `cargo xtask generate` from charts/_source. Edit it there.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: virtualclusters.flotilla.dev
spec:
  group: flotilla.dev
  names:
    categories:
    - flotilla
    kind: VirtualCluster
    plural: virtualclusters
    shortNames:
    - vc
    singular: virtualcluster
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
    - jsonPath: .status.counts.pods.synced
      name: Pods
      type: integer
    - jsonPath: .status.counts.pods.refused
      name: Refused
      type: integer
    - jsonPath: .status.counts.pods.held
      name: Held
      type: integer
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
        description: "A tenant: a Kubernetes API server whose pods run in this object's namespace."
        properties:
          spec:
            description: "A tenant: a Kubernetes API server whose pods run in this object's namespace."
            properties:
              api:
                default:
                  advertise: Name
                description: >-
                  Where pods reach the tenant's API server. The default is the server in the
                  kubeconfig.
                properties:
                  address:
                    description: An IP address or DNS name of the tenant's API server that pods can reach.
                    nullable: true
                    type: string
                  advertise:
                    default: Name
                    description: "What KUBERNETES_SERVICE_HOST holds: Name (kubernetes.default.svc), or IP, which must be in the server's certificate."
                    enum:
                    - Name
                    - IP
                    type: string
                  port:
                    description: The port at that Service or address.
                    format: int32
                    maximum: 65535
                    minimum: 1
                    nullable: true
                    type: integer
                  serviceRef:
                    description: >-
                      A host Service in front of the tenant's API server. It takes precedence over
                      address.
                    nullable: true
                    properties:
                      name:
                        description: The Service's name.
                        maxLength: 63
                        minLength: 1
                        type: string
                      namespace:
                        description: The Service's namespace. The default is this object's.
                        nullable: true
                        type: string
                    required:
                    - name
                    type: object
                type: object
              classes:
                default:
                  ingress:
                    map: {}
                  priority:
                    map: {}
                  runtime:
                    map: {}
                  storage:
                    map: {}
                description: How the tenant's class names become the host's.
                properties:
                  ingress:
                    default:
                      map: {}
                    description: Ingress classes. An unmapped name is refused.
                    properties:
                      default:
                        description: The host class of an object that names none.
                        nullable: true
                        type: string
                      force:
                        description: The host class of every object, whatever it names.
                        nullable: true
                        type: string
                      map:
                        additionalProperties:
                          type: string
                        default: {}
                        description: From the tenant's class name to the host's.
                        type: object
                    type: object
                  priority:
                    default:
                      map: {}
                    description: Priority classes. An unmapped name gets the default.
                    properties:
                      default:
                        description: The host class of an object that names none.
                        nullable: true
                        type: string
                      force:
                        description: The host class of every object, whatever it names.
                        nullable: true
                        type: string
                      map:
                        additionalProperties:
                          type: string
                        default: {}
                        description: From the tenant's class name to the host's.
                        type: object
                    type: object
                  runtime:
                    default:
                      map: {}
                    description: Runtime classes. An unmapped name is refused.
                    properties:
                      default:
                        description: The host class of an object that names none.
                        nullable: true
                        type: string
                      force:
                        description: The host class of every object, whatever it names.
                        nullable: true
                        type: string
                      map:
                        additionalProperties:
                          type: string
                        default: {}
                        description: From the tenant's class name to the host's.
                        type: object
                    type: object
                  storage:
                    default:
                      map: {}
                    description: >-
                      Storage classes. An unmapped name is refused; a claim that names none gets the
                      default, or else the host's.
                    properties:
                      default:
                        description: The host class of an object that names none.
                        nullable: true
                        type: string
                      force:
                        description: The host class of every object, whatever it names.
                        nullable: true
                        type: string
                      map:
                        additionalProperties:
                          type: string
                        default: {}
                        description: From the tenant's class name to the host's.
                        type: object
                    type: object
                type: object
              deletionPolicy:
                default: RetainVolumes
                description: "What becomes of the host copies when this object is deleted: RetainVolumes removes all but volume claims, Delete all, Orphan none."
                enum:
                - RetainVolumes
                - Delete
                - Orphan
                type: string
              dns:
                default:
                  clusterDomain: cluster.local
                  mode: BuiltIn
                description: How pods resolve names.
                properties:
                  clusterDomain:
                    default: cluster.local
                    description: The tenant's cluster domain.
                    maxLength: 180
                    minLength: 1
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  mode:
                    default: BuiltIn
                    description: >-
                      BuiltIn points pods at pod-syncer's name server; Tenant at the copy of its
                      kube-system/kube-dns Service.
                    enum:
                    - BuiltIn
                    - Tenant
                    type: string
                type: object
              kubeconfigSecretRef:
                description: The Secret, in this namespace, that holds the tenant's kubeconfig.
                properties:
                  key:
                    default: kubeconfig
                    description: The key that holds the kubeconfig.
                    maxLength: 253
                    minLength: 1
                    type: string
                  name:
                    description: The Secret's name.
                    maxLength: 253
                    minLength: 1
                    type: string
                required:
                - name
                type: object
              kubelet:
                default: {}
                description: >-
                  How the tenant's API server reaches pod-syncer for logs, exec, attach and
                  port-forward.
                properties:
                  address:
                    description: "The address of the tenant's Nodes: an IP address or DNS name that leads to pod-syncer. The default is the cluster IP of the tenant's host Service."
                    nullable: true
                    type: string
                  clientCASecretRef:
                    description: >-
                      A Secret, in this namespace, with the CA of callers' certificates. The default
                      is the tenant's own client CA.
                    nullable: true
                    properties:
                      key:
                        default: ca.crt
                        description: The key that holds the CA's certificates, in PEM.
                        maxLength: 253
                        minLength: 1
                        type: string
                      name:
                        description: The Secret's name.
                        maxLength: 253
                        minLength: 1
                        type: string
                    required:
                    - name
                    type: object
                  servingCertSecretRef:
                    description: >-
                      A Secret, in this namespace, with the tls.crt and tls.key to serve. The default
                      is a self-signed certificate.
                    nullable: true
                    properties:
                      name:
                        description: The Secret's name.
                        maxLength: 253
                        minLength: 1
                        type: string
                    required:
                    - name
                    type: object
                type: object
              limits:
                default:
                  objects: 100000
                  pods: 10000
                  streams: 50
                  workers: 16
                description: Upper bounds for this tenant. The process's flags cap each one.
                properties:
                  objects:
                    default: 100000
                    description: Host copies of all kinds.
                    format: uint32
                    minimum: 0
                    type: integer
                  pods:
                    default: 10000
                    description: Host pods that have not finished.
                    format: uint32
                    minimum: 0
                    type: integer
                  qps:
                    description: Requests a second to the host. Unset or 0 means no limit.
                    format: uint32
                    minimum: 0
                    nullable: true
                    type: integer
                  streams:
                    default: 50
                    description: Log, exec, attach and port-forward streams that are open at once on one replica.
                    format: uint32
                    minimum: 0
                    type: integer
                  workers:
                    default: 16
                    description: Objects of one kind that are worked on at once.
                    format: uint32
                    minimum: 1
                    type: integer
                type: object
              metadata:
                default:
                  passAnnotations: []
                  passLabels: []
                description: Labels and annotations that reach the host unchanged.
                properties:
                  passAnnotations:
                    default: []
                    description: Annotation keys, or prefixes ending in / or *.
                    items:
                      type: string
                    type: array
                  passLabels:
                    default: []
                    description: Label keys, or prefixes ending in / or *.
                    items:
                      type: string
                    type: array
                type: object
              network:
                default: {}
                description: The tenant's share of the host's network.
                properties:
                  isolation:
                    description: >-
                      If set, even to {}, pods reach only each other, the tenant's API server, its
                      DNS and the peers listed here.
                    nullable: true
                    properties:
                      egressCIDRs:
                        default: []
                        description: Addresses or CIDRs that the tenant's pods may connect to.
                        items:
                          type: string
                        type: array
                      ingressFrom:
                        default: []
                        description: "Who else may connect to the tenant's pods: NetworkPolicy peers, in the host's terms."
                        items:
                          description: >-
                            NetworkPolicyPeer describes a peer to allow traffic to/from. Only certain
                            combinations of fields are allowed
                          properties:
                            ipBlock:
                              description: >-
                                ipBlock defines policy on a particular IPBlock. If this field is set then
                                neither of the other fields can be.
                              properties:
                                cidr:
                                  description: >-
                                    cidr is a string representing the IPBlock Valid examples are "192.168.1.0/24"
                                    or "2001:db8::/64"
                                  type: string
                                except:
                                  description: >-
                                    except is a slice of CIDRs that should not be included within an IPBlock Valid
                                    examples are "192.168.1.0/24" or "2001:db8::/64" Except values will be rejected
                                    if they are outside the cidr range
                                  items:
                                    type: string
                                  type: array
                              required:
                              - cidr
                              type: object
                            namespaceSelector:
                              description: |-
                                namespaceSelector selects namespaces using cluster-scoped labels. This field follows standard label selector semantics; if present but empty, it selects all namespaces.

                                If podSelector is also set, then the NetworkPolicyPeer as a whole selects the pods matching podSelector in the namespaces selected by namespaceSelector. Otherwise it selects all pods in the namespaces selected by namespaceSelector.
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
                            podSelector:
                              description: |-
                                podSelector is a label selector which selects pods. This field follows standard label selector semantics; if present but empty, it selects all pods.

                                If namespaceSelector is also set, then the NetworkPolicyPeer as a whole selects the pods matching podSelector in the Namespaces selected by NamespaceSelector. Otherwise it selects the pods matching podSelector in the policy's own namespace.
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
                        type: array
                    type: object
                  serviceCIDR:
                    description: >-
                      The part of the host's Service range that belongs to the tenant. A cluster IP
                      inside it is the same on both sides.
                    nullable: true
                    type: string
                type: object
              nodes:
                default:
                  allowedTolerationKeys: []
                  selector: {}
                  sync: InUse
                  tolerations: []
                description: Where the tenant's pods may run.
                properties:
                  allowedTolerationKeys:
                    default: []
                    description: >-
                      Taint keys that the tenant's pods may tolerate, besides not-ready and
                      unreachable.
                    items:
                      type: string
                    type: array
                  selector:
                    default: {}
                    description: "The host nodes that the tenant may use: a label selector, or a plain map of labels. Empty means all."
                    properties:
                      matchExpressions:
                        description: Requirements that a node must meet.
                        items:
                          properties:
                            key:
                              description: The label's key.
                              type: string
                            operator:
                              description: How the label is compared with the values.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              default: []
                              description: The values for In and NotIn.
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
                        description: Labels that a node must have.
                        type: object
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  sync:
                    default: InUse
                    description: "Which nodes the tenant sees: InUse (those that run its pods) or All eligible ones, which DaemonSets need."
                    enum:
                    - InUse
                    - All
                    type: string
                  tolerations:
                    default: []
                    description: Tolerations added to every pod.
                    items:
                      description: >-
                        The pod this Toleration is attached to tolerates any taint that matches the
                        triple <key,value,effect> using the matching operator <operator>.
                      properties:
                        effect:
                          description: >-
                            Effect indicates the taint effect to match. Empty means match all taint
                            effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                          type: string
                        key:
                          description: >-
                            Key is the taint key that the toleration applies to. Empty means match all
                            taint keys. If the key is empty, operator must be Exists; this combination means to
                            match all values and all keys.
                          type: string
                        operator:
                          description: >-
                            Operator represents a key's relationship to the value. Valid operators are
                            Exists, Equal, Lt, and Gt. Defaults to Equal. Exists is equivalent to wildcard for
                            value, so that a pod can tolerate all taints of a particular category. Lt and Gt
                            perform numeric comparisons (requires feature gate
                            TaintTolerationComparisonOperators).
                          type: string
                        tolerationSeconds:
                          description: >-
                            TolerationSeconds represents the period of time the toleration (which must be
                            of effect NoExecute, otherwise this field is ignored) tolerates the taint. By
                            default, it is not set, which means tolerate the taint forever (do not evict). Zero
                            and negative values will be treated as 0 (evict immediately) by the system.
                          format: int64
                          type: integer
                        value:
                          description: >-
                            Value is the taint value the toleration matches to. If the operator is Exists,
                            the value should be empty, otherwise just a regular string.
                          type: string
                      type: object
                    type: array
                type: object
              paused:
                default: false
                description: >-
                  Stops syncing. Node leases and service account tokens stay fresh; DNS and the
                  kubelet API go on.
                type: boolean
              policy:
                default:
                  endpointCIDRs: []
                  externalIPs: []
                  ingressHosts: []
                  inlineCSIDrivers: []
                  podSecurity: baseline
                  serviceTypes:
                  - ClusterIP
                description: What the tenant may ask of the host.
                properties:
                  endpointCIDRs:
                    default: []
                    description: CIDRs that EndpointSlices may point at, besides the tenant's own pods.
                    items:
                      type: string
                    type: array
                  externalIPs:
                    default: []
                    description: Addresses or CIDRs that Services may use as externalIPs and loadBalancerIP.
                    items:
                      type: string
                    type: array
                  ingressHosts:
                    default: []
                    description: "Hosts that Ingresses may serve: a name, *.domain for the names one label below it, or * for all and for rules without a host."
                    items:
                      type: string
                    type: array
                  inlineCSIDrivers:
                    default: []
                    description: CSI drivers that pods may use in inline volumes.
                    items:
                      type: string
                    type: array
                  podSecurity:
                    default: baseline
                    description: >-
                      The Pod Security level that every pod must meet. The flag --max-pod-security
                      caps it.
                    enum:
                    - restricted
                    - baseline
                    - privileged
                    type: string
                  serviceTypes:
                    default:
                    - ClusterIP
                    description: >-
                      The Service types that are copied. ClusterIP, which covers headless Services,
                      always is.
                    items:
                      enum:
                      - ClusterIP
                      - NodePort
                      - LoadBalancer
                      type: string
                    type: array
                type: object
              scheduling:
                default: Host
                description: "Who picks a pod's node: Host, or Tenant if the tenant runs a scheduler."
                enum:
                - Host
                - Tenant
                type: string
              sync:
                default:
                  configMaps: Referenced
                  customResources: []
                  ingresses: false
                  networkPolicies: false
                  podDisruptionBudgets: false
                  secrets: Referenced
                description: Which objects are copied to the host.
                properties:
                  configMaps:
                    default: Referenced
                    description: >-
                      Referenced copies a ConfigMap while a synced object refers to it; All copies
                      every one.
                    enum:
                    - Referenced
                    - All
                    type: string
                  customResources:
                    default: []
                    description: >-
                      Further namespaced kinds to copy. Each must be installed on both sides and
                      allowed by --allow-custom-resource.
                    items:
                      properties:
                        group:
                          description: The API group, such as cert-manager.io.
                          type: string
                        kind:
                          description: The kind, such as Certificate.
                          type: string
                        references:
                          description: >-
                            Fields that name another object in the same namespace. Any other reference
                            reaches the host unchanged.
                          items:
                            properties:
                              kind:
                                description: The kind that it names. A Secret or ConfigMap is copied while it is referred to.
                                type: string
                              path:
                                description: Where the name is, such as spec.secretName or spec.routes[*].service.name.
                                type: string
                            required:
                            - kind
                            - path
                            type: object
                          type: array
                        selectorPaths:
                          description: >-
                            Fields that hold a label selector or a plain map of labels, such as
                            spec.selector.
                          items:
                            type: string
                          type: array
                        version:
                          description: A version that both sides serve.
                          type: string
                      required:
                      - group
                      - kind
                      - version
                      type: object
                    maxItems: 64
                    type: array
                  ingresses:
                    default: false
                    description: Copies Ingresses whose hosts are in policy.ingressHosts.
                    type: boolean
                  networkPolicies:
                    default: false
                    description: Copies NetworkPolicies.
                    type: boolean
                  podDisruptionBudgets:
                    default: false
                    description: Copies PodDisruptionBudgets, so that evictions on the host respect them.
                    type: boolean
                  secrets:
                    default: Referenced
                    description: >-
                      Referenced copies a Secret while a synced object refers to it; All copies every
                      one.
                    enum:
                    - Referenced
                    - All
                    type: string
                type: object
            required:
            - kubeconfigSecretRef
            type: object
          status:
            default:
              observedGeneration: -1
            description: The tenant's state as pod-syncer last saw it.
            nullable: true
            properties:
              clusterUID:
                description: The pinned UID of the tenant's kube-system namespace.
                nullable: true
                type: string
              conditions:
                description: >-
                  Ready, Connected, DeletionsHeld, APIAddressUsable, DNSAvailable,
                  KubeletAPIAvailable and NetworkIsolated.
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
              counts:
                additionalProperties:
                  properties:
                    held:
                      default: 0
                      description: Copies whose deletion waits for confirmation.
                      format: uint32
                      minimum: 0
                      type: integer
                    refused:
                      default: 0
                      description: Tenant objects that were refused, or whose last change was.
                      format: uint32
                      minimum: 0
                      type: integer
                    synced:
                      default: 0
                      description: Copies on the host.
                      format: uint32
                      minimum: 0
                      type: integer
                  type: object
                description: Objects by kind, under the kind's plural name.
                type: object
              droppedPodStatusFields:
                description: >-
                  Pod status fields that the tenant's API server does not store. Their absence
                  causes no write.
                items:
                  type: string
                type: array
              endpoints:
                description: >-
                  Host addresses that the tenant's pods are given, and pod-syncer's ports for
                  this tenant.
                nullable: true
                properties:
                  apiIP:
                    description: Where pods reach the tenant's API server.
                    nullable: true
                    type: string
                  dnsIP:
                    description: The pods' name server.
                    nullable: true
                    type: string
                  dnsPort:
                    description: The port on which each replica serves this tenant's DNS, over UDP and TCP.
                    format: int32
                    nullable: true
                    type: integer
                  kubeletPort:
                    description: The port on which each replica serves this tenant's kubelet API.
                    format: int32
                    nullable: true
                    type: integer
                type: object
              observedGeneration:
                default: 0
                description: The generation that this status describes.
                format: int64
                type: integer
              serverVersion:
                description: The Kubernetes version of the tenant's API server.
                nullable: true
                type: string
              tenantID:
                description: The value of the label flotilla.dev/tenant on this tenant's host copies.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: VirtualCluster
        type: object
    served: true
    storage: true
    subresources:
      status: {}
