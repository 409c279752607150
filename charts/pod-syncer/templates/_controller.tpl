{{- /* Made by `cargo xtask generate` from charts/_source. Edit it there. */}}
{{/* Empty unless tenants get DNS and the kubelet API. */}}
{{- define "pod-syncer.serves" }}
{{- if and .Values.access.enabled (ne .Values.mode "k3kCompanion") }}true{{ end }}
{{- end }}

{{/* Empty unless the host reaches each replica at its pod's address. */}}
{{- define "pod-syncer.servesAtPods" }}
{{- if not (or .Values.access.advertiseAddress .Values.kubeconfig.secretName) }}{{ include "pod-syncer.serves" . }}{{ end }}
{{- end }}

{{- define "pod-syncer.accessArgs" }}
{{- with .Values.access }}
{{- if ge (int .ports.first) (int .ports.last) }}
{{- fail "access.ports.first must be below access.ports.last" }}
{{- end }}
- --tenant-ports={{ int .ports.first }}-{{ int .ports.last }}
{{- with .advertiseAddress }}
- {{ printf "--advertise-address=%s" . | quote }}
- {{ printf "--tenant-bind-address=%s" (ternary "::" "0.0.0.0" (contains ":" .)) | quote }}
{{- end }}
{{- with .dnsUpstreams }}
- {{ printf "--dns-upstream=%s" (join "," .) | quote }}
{{- end }}
{{- with .hostClusterDomains }}
- {{ printf "--host-cluster-domain=%s" (join "," .) | quote }}
{{- end }}
{{- end }}
{{- if include "pod-syncer.servesAtPods" . }}
{{- $labels := list }}
{{- range $key, $value := include "pod-syncer.selectorLabels" . | fromYaml }}
{{- $labels = append $labels (printf "%s=%s" $key $value) }}
{{- end }}
- --replica-namespace={{ .Release.Namespace }}
- --replica-selector={{ join "," $labels }}
{{- end }}
{{- end }}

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
{{- if include "pod-syncer.serves" . }}{{ include "pod-syncer.accessArgs" . }}{{ end }}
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
{{- if .Values.access.enabled }}
{{- $_ := set $rules "namespaced" (concat $rules.namespaced $rules.optional.access) }}
{{- end }}
{{- $_ := set $rules "cluster" (concat $rules.optional.syncingInWholeCluster (ternary $rules.optional.virtualClustersInWholeCluster list $many)) }}
{{- end }}
{{- toYaml $rules }}
{{- end }}

{{- define "pod-syncer.moreRoles" }}
{{- if and (include "pod-syncer.servesAtPods" .) .Values.namespaces }}
{{- $rules := (.Files.Get "files/rules.yaml" | fromYaml).optional.accessInReleaseNamespace }}
{{- include "pod-syncer.boundRole" (list . .Release.Namespace (printf "%s:replicas" (include "pod-syncer.globalName" .)) $rules) }}
{{- end }}
{{- end }}

{{- define "pod-syncer.env" }}
{{- if include "pod-syncer.servesAtPods" . }}
- name: FLOTILLA_ADVERTISE_ADDRESS
  valueFrom:
    fieldRef:
      fieldPath: status.podIP
{{- end }}
{{- end }}

{{/* A pod that is being deleted goes on answering until the leader has taken it out of the tenants' slices. */}}
{{- define "pod-syncer.container" }}
{{- if and (include "pod-syncer.servesAtPods" .) (semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version) }}
lifecycle:
  preStop:
    sleep:
      seconds: 5
{{- end }}
{{- end }}

{{- define "pod-syncer.ingress" }}
{{- if include "pod-syncer.serves" . }}
- ports:
    {{- range list "UDP" "TCP" }}
    - {protocol: {{ . }}, port: {{ int $.Values.access.ports.first }}, endPort: {{ int $.Values.access.ports.last }}}
    {{- end }}
{{- end }}
{{- end }}

{{- define "pod-syncer.notes" -}}
{{- if eq .Values.mode "virtualClusters" -}}
Next: store a tenant's kubeconfig in a Secret, create a VirtualCluster beside it, and follow it with
`kubectl get virtualclusters`. Whoever may write one can run pods on this cluster: keep that right to administrators.
{{- end }}
{{- end }}
