{{- define "CHART.name" -}}
{{- .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "CHART.fullname" -}}
{{- $name := include "CHART.name" . }}
{{- $joined := ternary .Release.Name (printf "%s-%s" .Release.Name $name) (contains $name .Release.Name) }}
{{- .Values.fullnameOverride | default $joined | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/* For roles that live outside the release's namespace, where another release may have the same name. */}}
{{- define "CHART.globalName" -}}
flotilla:{{ .Release.Namespace }}:{{ include "CHART.fullname" . }}
{{- end }}

{{- define "CHART.serviceAccountName" -}}
{{- .Values.serviceAccount.name | default (ternary (include "CHART.fullname" .) "default" .Values.serviceAccount.create) }}
{{- end }}

{{/* The shards as a list of their names, such as 0-of-2. An undivided controller is one shard with no name. */}}
{{- define "CHART.shards" -}}
{{- $count := int .Values.shards }}
{{- range until $count }}
- {{ ternary "" (printf "%d-of-%d" . $count) (eq $count 1) | quote }}
{{- end }}
{{- end }}

{{/*
The name of a shard's Deployment, budget and Lease. A context with the key Shard stands for one shard, here and in labels.
The name has N in it because a Deployment's selector cannot change, and so that Helm removes every pod of the old N.
*/}}
{{- define "CHART.shardName" -}}
{{- include "CHART.fullname" . }}{{ with index . "Shard" }}-{{ . }}{{ end }}
{{- end }}

{{- define "CHART.selectorLabels" -}}
app.kubernetes.io/name: {{ include "CHART.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- with index . "Shard" }}
flotilla.dev/shard: {{ quote . }}
{{- end }}
{{- end }}

{{/* Takes a list of the context and further labels. Ours win, since selectors rely on them. */}}
{{- define "CHART.labels" -}}
{{- $ := index . 0 }}
{{- $ours := include "CHART.selectorLabels" $ | fromYaml }}
{{- $_ := set $ours "app.kubernetes.io/version" $.Chart.AppVersion }}
{{- $_ := set $ours "app.kubernetes.io/part-of" "flotilla" }}
{{- $_ := set $ours "app.kubernetes.io/managed-by" $.Release.Service }}
{{- mergeOverwrite (dict) ($.Values.commonLabels | default dict) (index . 1 | default dict) $ours | toYaml }}
{{- end }}

{{/* The metadata of the release's own objects. Takes a list of the context and further labels. */}}
{{- define "CHART.metadata" -}}
{{- $ := index . 0 -}}
name: {{ include "CHART.shardName" $ | quote }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "CHART.labels" . | nindent 2 }}
{{- end }}

{{- define "CHART.image" -}}
{{- with .Values.image }}
{{- .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end }}
{{- end }}

{{/* Takes a list of the context, a namespace (none for the whole cluster), a name and rules. */}}
{{- define "CHART.boundRole" -}}
{{- $ := index . 0 }}
{{- $kind := ternary "ClusterRole" "Role" (empty (index . 1)) }}
{{- $metadata := dict "name" (index . 2) "labels" (include "CHART.labels" (list $ dict) | fromYaml) }}
{{- with index . 1 }}{{ $_ := set $metadata "namespace" . }}{{ end }}
{{- with index . 3 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- toYaml . | nindent 2 }}
{{- include "CHART.binding" (list $ $kind $metadata) }}
{{- end }}
{{- end }}

{{/* Binds the controller to the role of the same name. Takes a list of the context, the role's kind, and metadata. */}}
{{- define "CHART.binding" -}}
{{- $ := index . 0 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ ternary "RoleBinding" "ClusterRoleBinding" (hasKey (index . 2) "namespace") }}
metadata:
  {{- toYaml (index . 2) | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ index . 1 }}
  name: {{ (index . 2).name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "CHART.serviceAccountName" $ | quote }}
    namespace: {{ $.Release.Namespace | quote }}
  {{- with $.Values.rbac.extraSubjects }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* For the controllers that read kubeconfigs from Secrets. */}}
{{- define "CHART.kubeconfigArgs" }}
{{- with .Values.allowedServers }}
- {{ printf "--allowed-servers=%s" (join "," .) | quote }}
{{- end }}
{{- if .Values.allowInsecureTLS }}
- --allow-insecure-tls
{{- end }}
{{- end }}
