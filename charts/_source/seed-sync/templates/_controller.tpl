{{- define "CHART.args" }}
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
{{- include "CHART.kubeconfigArgs" . }}
{{- end }}

{{- define "CHART.rules" }}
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
{{- define "CHART.moreRoles" }}
{{- if ne .Values.mode "kubermatic" }}
{{- $metadata := dict "name" (printf "%s:sources" (include "CHART.globalName" .)) "labels" (include "CHART.labels" (list . dict) | fromYaml) }}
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
{{- include "CHART.binding" (list $ "ClusterRole" (merge (dict "namespace" .) $metadata)) }}
{{- else }}
{{- include "CHART.binding" (list . "ClusterRole" $metadata) }}
{{- end }}
{{- end }}
{{- end }}

{{- define "CHART.settings" }}{{ end }}

{{- define "CHART.env" }}{{ end }}

{{- define "CHART.container" }}{{ end }}

{{- define "CHART.ingress" }}{{ end }}

{{- define "CHART.notes" -}}
Next: store a cluster's kubeconfig in a Secret, and create a SpokeCluster and a ReplicationRule. Kubermatic's Seeds
need nothing further.
{{- end }}
