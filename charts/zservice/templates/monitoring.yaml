{{- /* Made by `cargo xtask generate` from charts/_source. Edit it there. */}}
{{- $monitoring := .Values.monitoring }}
{{- if and $monitoring.serviceMonitor.enabled $monitoring.podMonitor.enabled }}
{{- fail "monitoring.serviceMonitor and monitoring.podMonitor would scrape each pod twice; enable one of them" }}
{{- end }}

{{- /* Either monitor gives the same job label, which the alerts and the dashboard select by. */}}
{{- $job := include "zservice.fullname" . }}
{{- $endpoint := dict "port" "metrics" "relabelings" (list (dict "action" "replace" "targetLabel" "job" "replacement" $job)) }}

{{- if $monitoring.serviceMonitor.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "zservice.metadata" (list . dict) | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "zservice.selectorLabels" . | nindent 4 }}
  ports:
    - name: metrics
      port: 8080
      targetPort: metrics
{{- end }}

{{- range $value, $form := dict "serviceMonitor" (list "ServiceMonitor" "endpoints") "podMonitor" (list "PodMonitor" "podMetricsEndpoints") }}
{{- $monitor := index $monitoring $value }}
{{- if $monitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: {{ first $form }}
metadata:
  {{- include "zservice.metadata" (list $ $monitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "zservice.selectorLabels" $ | nindent 6 }}
  {{ last $form }}:
    {{- list (merge (dict "interval" $monitor.interval) $endpoint) | toYaml | nindent 4 }}
{{- end }}
{{- end }}

{{- if $monitoring.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "zservice.metadata" (list . $monitoring.prometheusRule.labels) | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | replace "$release" (printf "job=%q,namespace=%q" $job .Release.Namespace) | fromYaml | toYaml | nindent 2 }}
{{- end }}

{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "zservice.metadata" (list . $monitoring.dashboard.labels) | nindent 2 }}
data:
  flotilla-zservice.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
