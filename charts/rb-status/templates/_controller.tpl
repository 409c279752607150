{{- /* Made by `cargo xtask generate` from charts/_source. Edit it there. */}}
{{- define "rb-status.args" }}
{{- if and .Values.kubeconfig.secretName (not .Values.leaderElection.namespace) }}
- --leader-election-namespace=karmada-system
{{- else }}[]{{ end }}
{{- end }}

{{- define "rb-status.rules" }}
{{- $rules := .Files.Get "files/rules.yaml" | fromYaml }}
{{- $namespaced := $rules.namespaced }}
{{- range .Values.templateKinds }}
{{- $parts := splitList "." . }}
{{- $groups := list (rest $parts | join ".") }}
{{- $namespaced = append $namespaced (dict "apiGroups" $groups "resources" (list (first $parts)) "verbs" (list "get" "list" "watch")) }}
{{- $namespaced = append $namespaced (dict "apiGroups" $groups "resources" (list (printf "%s/status" (first $parts))) "verbs" (list "patch")) }}
{{- else }}
{{- $namespaced = concat $namespaced $rules.optional.withoutTemplateKinds }}
{{- end }}
{{- $cluster := concat $rules.cluster (ternary $rules.optional.withoutNamespaces list (empty .Values.namespaces)) }}
{{- dict "namespaced" $namespaced "cluster" $cluster | toYaml }}
{{- end }}

{{- define "rb-status.moreRoles" }}{{ end }}

{{- define "rb-status.settings" }}{{ end }}

{{- define "rb-status.env" }}{{ end }}

{{- define "rb-status.container" }}{{ end }}

{{- define "rb-status.ingress" }}{{ end }}

{{- define "rb-status.notes" -}}
{{- if not .Values.kubeconfig.secretName -}}
No kubeconfig is set, so it expects Karmada's kinds in this cluster. Karmada usually has an API server of its own:
apply the chart's karmada-rbac.yaml there, and set kubeconfig.secretName.

{{ end -}}
Next: start karmada-controller-manager with --controllers=*,-bindingStatus.
{{- end }}
