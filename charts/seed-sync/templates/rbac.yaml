{{- /* Made by `cargo xtask generate` from charts/_source. Edit it there. */}}
{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "seed-sync.metadata" (list . dict) | nindent 2 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{- if and .Values.rbac.create (not .Values.kubeconfig.secretName) }}
{{- $name := include "seed-sync.globalName" . }}
{{- $rules := include "seed-sync.rules" . | fromYaml }}
{{- $namespaced := concat $rules.namespaced (.Values.rbac.extraRules | default list) }}
{{- $cluster := $rules.cluster | default list }}
{{- range .Values.namespaces }}
{{- include "seed-sync.boundRole" (list $ . $name $namespaced) }}
{{- else }}
{{- $cluster = concat $namespaced $cluster }}
{{- end }}
{{- include "seed-sync.boundRole" (list . "" $name $cluster) }}

{{- /* A selector's Lease has a hash in its name that only the controller computes. */}}
{{- $leases := dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") }}
{{- $own := merge (dict "verbs" (list "get" "update")) $leases }}
{{- if not .Values.watchLabelSelector }}
{{- $names := list (include "seed-sync.fullname" .) }}
{{- range include "seed-sync.shards" . | fromYamlArray | compact }}
{{- $names = append $names (printf "%s-%s" (first $names) .) }}
{{- end }}
{{- $_ := set $own "resourceNames" $names }}
{{- end }}
{{- $election := list (merge (dict "verbs" (list "create")) $leases) $own }}
{{- include "seed-sync.boundRole" (list . (.Values.leaderElection.namespace | default .Release.Namespace) (printf "%s:election" $name) $election) }}
{{- include "seed-sync.moreRoles" . }}

{{- if .Values.crds.enabled }}
{{- range $role, $granted := $rules.users }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ printf "%s:%s" $name $role | quote }}
  labels:
    {{- include "seed-sync.labels" (list $ (dict (printf "rbac.authorization.k8s.io/aggregate-to-%s" $role) "true")) | nindent 4 }}
rules:
  {{- toYaml $granted | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
