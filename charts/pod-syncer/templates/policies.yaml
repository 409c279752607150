{{- /* Made by `cargo xtask generate` from charts/_source. Edit it there. */}}
{{- if and .Values.podDisruptionBudget.enabled (gt (int .Values.replicaCount) 1) }}
{{- range include "pod-syncer.shards" . | fromYamlArray }}
{{- with set (pick $ "Values" "Release" "Chart") "Shard" . }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "pod-syncer.metadata" (list . dict) | nindent 2 }}
spec:
  maxUnavailable: {{ .Values.podDisruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "pod-syncer.selectorLabels" . | nindent 6 }}
{{- end }}
{{- end }}
{{- end }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "pod-syncer.metadata" (list . dict) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "pod-syncer.selectorLabels" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  {{- $ingress := concat (.Values.networkPolicy.ingress | default list) (include "pod-syncer.ingress" . | fromYamlArray) }}
  {{- set (pick .Values.networkPolicy "egress") "ingress" ($ingress | default list) | toYaml | nindent 2 }}
{{- end }}
