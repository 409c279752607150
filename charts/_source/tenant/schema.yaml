# As in ../common/schema.yaml. The schema of virtualCluster comes from the CRD.
image.repository: &text {type: string, minLength: 1}
etcd.image.repository: *text
etcd.image.tag: *text
apiServer.image.repository: *text
controllerManager.image.repository: *text
image.digest: &digest {type: string, pattern: "^(sha256:[0-9a-f]{64})?$"}
etcd.image.digest: *digest
apiServer.image.digest: *digest
controllerManager.image.digest: *digest
image.pullPolicy: &policy {enum: [Always, IfNotPresent, Never]}
etcd.image.pullPolicy: *policy
apiServer.image.pullPolicy: *policy
controllerManager.image.pullPolicy: *policy
resources: &resources {type: object, additionalProperties: false, properties: {requests: {type: object}, limits: {type: object}}}
etcd.resources: *resources
apiServer.resources: *resources
controllerManager.resources: *resources
etcd.extraArgs: &flags {type: array, items: {type: string}}
apiServer.extraArgs: *flags
controllerManager.extraArgs: *flags
kubernetesVersion: {type: string, pattern: "^v1\\.[0-9]+\\.[0-9]+"}
certificates.days: {type: integer, minimum: 1, maximum: 36500}
certificates.extraHosts: {type: array, items: {type: string, pattern: "^((\\*\\.)?[-a-zA-Z0-9.]+|[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*)$"}}
externalURL: {type: string, pattern: "^https://([-a-zA-Z0-9.]+|\\[[0-9a-fA-F:.]+\\])(:[0-9]+)?/?$"}
service.type: {enum: [ClusterIP, NodePort, LoadBalancer]}
etcd.storage.size: {type: string, pattern: "^[0-9]+(\\.[0-9]+)?[MGT]i?$"}
apiServer.serviceCIDR: {type: string, pattern: "^[0-9a-fA-F:.]+/[0-9]+(,[0-9a-fA-F:.]+/[0-9]+)?$"}
podSecurityContext: {type: object}
securityContext: {type: object}
commonLabels: &texts {type: object, additionalProperties: {type: string}}
podLabels: *texts
podAnnotations: *texts
nodeSelector: *texts
virtualClusterLabels: *texts
service.annotations: *texts
