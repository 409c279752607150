{{- /* Made by `cargo xtask generate` from charts/_source. Edit it there. */}}
{{- define "rb-status.name" -}}
{{- .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "rb-status.fullname" -}}
{{- $name := include "rb-status.name" . }}
{{- $joined := ternary .Release.Name (printf "%s-%s" .Release.Name $name) (contains $name .Release.Name) }}
{{- .Values.fullnameOverride | default $joined | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/* For roles that live outside the release's namespace, where another release may have the same name. */}}
{{- define "rb-status.globalName" -}}
flotilla:{{ .Release.Namespace }}:{{ include "rb-status.fullname" . }}
{{- end }}

{{- define "rb-status.serviceAccountName" -}}
{{- .Values.serviceAccount.name | default (ternary (include "rb-status.fullname" .) "default" .Values.serviceAccount.create) }}
{{- end }}

{{/* The shards as a list of their names, such as 0-of-2. An undivided controller is one shard with no name. */}}
{{- define "rb-status.shards" -}}
{{- $count := int .Values.shards }}
{{- range until $count }}
- {{ ternary "" (printf "%d-of-%d" . $count) (eq $count 1) | quote }}
{{- end }}
{{- end }}

{{/*
The name of a shard's Deployment, budget and Lease. A context with the key Shard stands for one shard, here and in labels.
The name has N in it because a Deployment's selector cannot change, and so that Helm removes every pod of the old N.
*/}}
{{- define "rb-status.shardName" -}}
{{- include "rb-status.fullname" . }}{{ with index . "Shard" }}-{{ . }}{{ end }}
{{- end }}

{{- define "rb-status.selectorLabels" -}}
app.kubernetes.io/name: {{ include "rb-status.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- with index . "Shard" }}
flotilla.dev/shard: {{ quote . }}
{{- end }}
{{- end }}

{{/* Takes a list of the context and further labels. Ours win, since selectors rely on them. */}}
{{- define "rb-status.labels" -}}
{{- $ := index . 0 }}
{{- $ours := include "rb-status.selectorLabels" $ | fromYaml }}
{{- $_ := set $ours "app.kubernetes.io/version" $.Chart.AppVersion }}
{{- $_ := set $ours "app.kubernetes.io/part-of" "flotilla" }}
{{- $_ := set $ours "app.kubernetes.io/managed-by" $.Release.Service }}
{{- mergeOverwrite (dict) ($.Values.commonLabels | default dict) (index . 1 | default dict) $ours | toYaml }}
{{- end }}

{{/* The metadata of the release's own objects. Takes a list of the context and further labels. */}}
{{- define "rb-status.metadata" -}}
{{- $ := index . 0 -}}
name: {{ include "rb-status.shardName" $ | quote }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "rb-status.labels" . | nindent 2 }}
{{- end }}

{{- define "rb-status.image" -}}
{{- with .Values.image }}
{{- .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end }}
{{- end }}

{{/* Takes a list of the context, a namespace (none for the whole cluster), a name and rules. */}}
{{- define "rb-status.boundRole" -}}
{{- $ := index . 0 }}
{{- $kind := ternary "ClusterRole" "Role" (empty (index . 1)) }}
{{- $metadata := dict "name" (index . 2) "labels" (include "rb-status.labels" (list $ dict) | fromYaml) }}
{{- with index . 1 }}{{ $_ := set $metadata "namespace" . }}{{ end }}
{{- with index . 3 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- toYaml . | nindent 2 }}
{{- include "rb-status.binding" (list $ $kind $metadata) }}
{{- end }}
{{- end }}

{{/* Binds the controller to the role of the same name. Takes a list of the context, the role's kind, and metadata. */}}
{{- define "rb-status.binding" -}}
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
    name: {{ include "rb-status.serviceAccountName" $ | quote }}
    namespace: {{ $.Release.Namespace | quote }}
  {{- with $.Values.rbac.extraSubjects }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* For the controllers that read kubeconfigs from Secrets. */}}
{{- define "rb-status.kubeconfigArgs" }}
{{- with .Values.allowedServers }}
- {{ printf "--allowed-servers=%s" (join "," .) | quote }}
{{- end }}
{{- if .Values.allowInsecureTLS }}
- --allow-insecure-tls
{{- end }}
{{- end }}
