{{- /* Made by `cargo xtask generate` from charts/_source. Edit it there. */}}
{{/* It must suit a Service, and leave room for the ends of the other names. */}}
{{- define "tenant.name" -}}
{{- $name := .Values.fullnameOverride | default .Release.Name }}
{{- if not (regexMatch "^[a-z]([-a-z0-9]{0,48}[a-z0-9])?$" $name) }}
{{- fail (printf "%q cannot name a tenant: use up to 50 lower-case letters, digits and dashes, starting with a letter, as the release's name or fullnameOverride" $name) }}
{{- end }}
{{- $name }}
{{- end }}

{{/* Tenants' pods share the namespace, and no setting lets them have a label under flotilla.dev. */}}
{{- define "tenant.ownLabel" -}}
flotilla.dev/control-plane: {{ include "tenant.name" . | quote }}
{{- end }}

{{- define "tenant.selectorLabels" -}}
{{ include "tenant.ownLabel" . }}
app.kubernetes.io/component: control-plane
{{- end }}

{{/* Takes a list of the context and further labels. Ours win, since selectors rely on them. */}}
{{- define "tenant.labels" -}}
{{- $ := index . 0 }}
{{- $ours := include "tenant.ownLabel" $ | fromYaml }}
{{- $_ := set $ours "app.kubernetes.io/name" $.Chart.Name }}
{{- $_ := set $ours "app.kubernetes.io/instance" $.Release.Name }}
{{- $_ := set $ours "app.kubernetes.io/part-of" "flotilla" }}
{{- $_ := set $ours "app.kubernetes.io/managed-by" $.Release.Service }}
{{- mergeOverwrite (dict) ($.Values.commonLabels | default dict) (index . 1 | default dict) $ours | toYaml }}
{{- end }}

{{/* Takes a list of the context, the end of the name, and further labels. */}}
{{- define "tenant.metadata" -}}
{{- $ := index . 0 -}}
name: {{ print (include "tenant.name" $) (index . 1) | quote }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "tenant.labels" (list $ (index . 2)) | nindent 2 }}
{{- end }}

{{/* What both pods have. Takes a list of the context and the pod's component. */}}
{{- define "tenant.podMetadata" -}}
{{- $ := index . 0 -}}
labels:
  {{- $labels := mergeOverwrite (dict) ($.Values.podLabels | default dict) (dict "app.kubernetes.io/component" (index . 1)) }}
  {{- include "tenant.labels" (list $ $labels) | nindent 2 }}
{{- with $.Values.podAnnotations }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "tenant.podSettings" -}}
enableServiceLinks: false
{{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with index $.Values $field }}
{{ dict $field . | toYaml }}
{{- end }}
{{- end }}
{{- with .Values.podSecurityContext }}
{{ dict "securityContext" . | toYaml }}
{{- end }}
{{- end }}

{{/* Takes a list of the values that have its image and resources, the default tag, and the security context. */}}
{{- define "tenant.container" -}}
{{- $values := index . 0 }}
{{- $image := $values.image }}
{{- $version := ternary (print "@" $image.digest) (print ":" ($image.tag | default (index . 1))) (not (empty $image.digest)) -}}
image: {{ print $image.repository $version | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
{{- with $values.resources }}
{{ dict "resources" . | toYaml }}
{{- end }}
{{- with index . 2 }}
{{ dict "securityContext" . | toYaml }}
{{- end }}
{{- end }}

{{/* Takes an httpGet. A restart seldom helps a busy control plane, so both probes are patient. */}}
{{- define "tenant.probes" -}}
startupProbe: {httpGet: {{ toJson . }}, periodSeconds: 3, timeoutSeconds: 15, failureThreshold: 300}
livenessProbe: {httpGet: {{ toJson . }}, periodSeconds: 20, timeoutSeconds: 15, failureThreshold: 8}
{{- end }}

{{/* A volume with just these files. Takes a list of the context, its name, and files of NAME-ca and NAME-certificates. */}}
{{- define "tenant.keys" -}}
{{- $name := include "tenant.name" (index . 0) -}}
- name: {{ index . 1 }}
  projected:
    sources:
      {{- range $secret, $files := dict "ca" (index . 2) "certificates" (index . 3) }}
      - secret:
          name: {{ $name }}-{{ $secret }}
          items:
            {{- range splitList " " $files }}
            - {key: {{ . }}, path: {{ . }}}
            {{- end }}
      {{- end }}
{{- end }}

{{- define "tenant.clusterDomain" -}}
{{- dig "dns" "clusterDomain" "cluster.local" (.Values.virtualCluster | default dict) }}
{{- end }}
