# A value's schema is inferred from its default: a map with keys allows only those, and an empty one allows any.
# These entries, by path, replace what would be inferred.
image.repository: {type: string, minLength: 1}
image.digest: {type: string, pattern: "^(sha256:[0-9a-f]{64})?$"}
image.pullPolicy: {enum: [Always, IfNotPresent, Never]}
shards: {type: integer, minimum: 1, maximum: 64}
replicaCount: {type: integer, minimum: 0}
namespaces: {type: array, uniqueItems: true, items: {type: string, pattern: "^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$"}}
concurrent: {type: integer, minimum: 1, maximum: 65535}
log.level: {enum: [error, warn, info, debug, trace]}
log.format: {enum: [json, text]}
leaderElection.namespace: {type: string, pattern: "^([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)?$"}
kubeconfig.key: {type: string, minLength: 1}
podDisruptionBudget.maxUnavailable: {anyOf: [{type: integer, minimum: 1}, {type: string, pattern: "^[1-9][0-9]*%$"}]}
resources: {type: object, additionalProperties: false, properties: {requests: {type: object}, limits: {type: object}}}
podSecurityContext: {type: object}
securityContext: {type: object}
extraArgs: {type: array, items: {type: string}}
commonLabels: &texts {type: object, additionalProperties: {type: string}}
podLabels: *texts
podAnnotations: *texts
nodeSelector: *texts
serviceAccount.annotations: *texts
monitoring.serviceMonitor.labels: *texts
monitoring.podMonitor.labels: *texts
monitoring.prometheusRule.labels: *texts
monitoring.dashboard.labels: *texts
