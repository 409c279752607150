{{- /* Made by `cargo xtask generate` from charts/_source. Edit it there. */}}
{{- define "seed-sync.args" }}
- --mode={{ .Values.mode }}
{{- with .Values.hubID }}
- {{ printf "--hub-id=%s" . | quote }}
{{- end }}
{{- with .Values.kubermaticNamespace }}
- {{ printf "--kubermatic-namespace=%s" . | quote }}
{{- end }}
{{- if .Values.capiDiscovery }}
- --capi-discovery
{{- end }}
{{- include "seed-sync.kubeconfigArgs" . }}
{{- end }}

{{- define "seed-sync.rules" }}
{{- $rules := .Files.Get "files/rules.yaml" | fromYaml }}
{{- $namespaced := $rules.namespaced }}
{{- if ne .Values.mode "rules" }}
{{- $namespaced = concat $namespaced $rules.optional.kubermatic }}
{{- $_ := set $rules "cluster" $rules.optional.kubermaticInWholeCluster }}
{{- end }}
{{- if ne .Values.mode "kubermatic" }}
{{- $namespaced = concat $namespaced $rules.optional.rules (ternary $rules.optional.capiDiscovery list .Values.capiDiscovery) }}
{{- $_ := set $rules "cluster" (concat ($rules.cluster | default list) $rules.optional.rulesInWholeCluster) }}
{{- end }}
{{- if and .Values.namespaces .Values.kubermaticNamespace (not (has .Values.kubermaticNamespace .Values.namespaces)) }}
{{- fail "kubermaticNamespace is not among namespaces, so seed-sync would have no rights there; add it" }}
{{- end }}
{{- set $rules "namespaced" $namespaced | toYaml }}
{{- end }}

{{/* Lets others add source kinds. The controller manager fills in this role's rules. */}}
{{- define "seed-sync.moreRoles" }}
{{- if ne .Values.mode "kubermatic" }}
{{- $metadata := dict "name" (printf "%s:sources" (include "seed-sync.globalName" .)) "labels" (include "seed-sync.labels" (list . dict) | fromYaml) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- toYaml $metadata | nindent 2 }}
aggregationRule:
  clusterRoleSelectors:
    - matchLabels:
        flotilla.dev/aggregate-to-seed-sync: "true"
{{- range .Values.namespaces }}
{{- include "seed-sync.binding" (list $ "ClusterRole" (merge (dict "namespace" .) $metadata)) }}
{{- else }}
{{- include "seed-sync.binding" (list . "ClusterRole" $metadata) }}
{{- end }}
{{- end }}
{{- end }}

{{- define "seed-sync.settings" }}{{ end }}

{{- define "seed-sync.env" }}{{ end }}

{{- define "seed-sync.container" }}{{ end }}

{{- define "seed-sync.ingress" }}{{ end }}

{{- define "seed-sync.notes" -}}
Next: store a cluster's kubeconfig in a Secret, and create a SpokeCluster and a ReplicationRule. Kubermatic's Seeds
need nothing further.
{{- end }}
