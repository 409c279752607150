{{- /* Made by `cargo xtask generate` from charts/_source. Edit it there. */}}
{{- $rules := concat (.Files.Get "files/syncer-role.yaml" | fromYaml).rules (.Values.extraSyncerRules | default list) }}
{{- range dig "sync" "customResources" list (.Values.virtualCluster | default dict) }}
{{- /* Only the tenant knows the kind's plural. */}}
{{- $rules = append $rules (dict "apiGroups" (list .group) "resources" (list "*") "verbs" (list "get" "list" "watch" "patch")) }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tenant.metadata" (list . "-settings" dict) | nindent 2 }}
data:
  {{- /* These name their files, so that renewed certificates are picked up without a restart. */}}
  {{- range list "controller-manager" "rights" }}
  {{ . }}.kubeconfig: |
    apiVersion: v1
    kind: Config
    current-context: local
    contexts: [{name: local, context: {cluster: local, user: local}}]
    clusters: [{name: local, cluster: {server: "https://127.0.0.1:6443", certificate-authority: /keys/ca.crt}}]
    users: [{name: local, user: {client-certificate: /keys/{{ . }}.crt, client-key: /keys/{{ . }}.key}}]
  {{- end }}
  rights.yaml: |
    apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata: {name: "flotilla:pod-syncer"}
    rules:
      {{- toYaml $rules | nindent 6 }}
    {{- range list (list "flotilla:pod-syncer" "flotilla:pod-syncer" "flotilla:pod-syncer") (list "flotilla:kubelet-client" "system:kubelet-api-admin" "kube-apiserver-kubelet-client") }}
    ---
    apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata: {name: {{ index . 0 | quote }}}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ index . 1 | quote }}}
    subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: {{ index . 2 | quote }}}]
    {{- end }}
