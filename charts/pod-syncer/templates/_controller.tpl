{{- /* Made by `cargo xtask generate` from charts/_source. Edit it there. */}}
{{- define "pod-syncer.args" }}
- --max-pod-security={{ .Values.maxPodSecurity }}
{{- range .Values.allowedCustomResources }}
- {{ printf "--allow-custom-resource=%s" . | quote }}
{{- end }}
{{- if eq .Values.mode "k3kCompanion" }}
- --k3k-companion
{{- else if eq .Values.mode "oneTenant" }}
{{- if gt (int .Values.shards) 1 }}
{{- fail "mode oneTenant has nothing to divide; set shards to 1" }}
{{- end }}
{{- with .Values.oneTenant }}
{{- if ne (join "," $.Values.namespaces) (required "mode oneTenant needs oneTenant.namespace" .namespace) }}
{{- fail (printf "mode oneTenant works in one namespace; set namespaces to [%s]" .namespace) }}
{{- end }}
- {{ printf "--tenant-name=%s" (required "mode oneTenant needs oneTenant.name" .name) | quote }}
- {{ printf "--host-namespace=%s" .namespace | quote }}
- {{ printf "--tenant-kubeconfig-secret=%s" (required "mode oneTenant needs oneTenant.kubeconfigSecret" .kubeconfigSecret) | quote }}
{{- if .spec }}
- --tenant-spec=/settings/tenant.yaml
{{- end }}
{{- end }}
{{- end }}
{{- include "pod-syncer.kubeconfigArgs" . }}
{{- end }}

{{- define "pod-syncer.settings" }}
{{- if and (eq .Values.mode "oneTenant") .Values.oneTenant.spec }}
{{- dict "tenant.yaml" (toYaml .Values.oneTenant.spec) | toYaml }}
{{- end }}
{{- end }}

{{- define "pod-syncer.rules" }}
{{- $rules := .Files.Get "files/rules.yaml" | fromYaml }}
{{- if eq .Values.mode "k3kCompanion" }}
{{- $_ := set $rules "namespaced" $rules.optional.k3kCompanion }}
{{- else }}
{{- $many := eq .Values.mode "virtualClusters" }}
{{- $copied := concat $rules.optional.syncing $rules.optional.optionalKinds }}
{{- range .Values.allowedCustomResources }}
{{- $name := splitn "." 2 . }}
{{- $verbs := list "get" "list" "watch" "create" "patch" "delete" }}
{{- $copied = append $copied (dict "apiGroups" (list $name._1) "resources" (list $name._0) "verbs" $verbs) }}
{{- end }}
{{- $_ := set $rules "namespaced" (concat $copied (ternary $rules.optional.virtualClusters list $many)) }}
{{- $_ := set $rules "cluster" (concat $rules.optional.syncingInWholeCluster (ternary $rules.optional.virtualClustersInWholeCluster list $many)) }}
{{- end }}
{{- toYaml $rules }}
{{- end }}

{{- define "pod-syncer.moreRoles" }}{{ end }}

{{- define "pod-syncer.env" }}{{ end }}

{{- define "pod-syncer.container" }}{{ end }}

{{- define "pod-syncer.ingress" }}{{ end }}

{{- define "pod-syncer.notes" -}}
{{- if eq .Values.mode "virtualClusters" -}}
Next: store a tenant's kubeconfig in a Secret, create a VirtualCluster beside it, and follow it with
`kubectl get virtualclusters`. Whoever may write one can run pods on this cluster: keep that right to administrators.
{{- end }}
{{- end }}
