{{- $name := include "tenant.name" . }}
{{- $spec := .Values.virtualCluster | default dict | deepCopy }}
{{- if eq ($spec.scheduling | default "Host") "Tenant" }}
{{- fail "virtualCluster.scheduling must be Host: this control plane has no scheduler" }}
{{- end }}
{{- if or $spec.kubeconfigSecretRef (dig "api" "serviceRef" "" $spec) }}
{{- fail "the chart sets virtualCluster.kubeconfigSecretRef and virtualCluster.api.serviceRef itself; leave them out" }}
{{- end }}
{{- $isolation := dig "network" "isolation" "" $spec }}
{{- if kindIs "map" $isolation }}
{{- /* The API server calls webhooks and aggregated APIs in the tenant's pods. */}}
{{- $apiServer := dict "podSelector" (dict "matchLabels" (include "tenant.selectorLabels" . | fromYaml)) }}
{{- $_ := set $isolation "ingressFrom" (append ($isolation.ingressFrom | default list) $apiServer) }}
{{- end }}
{{- $own := dict "kubeconfigSecretRef" (dict "name" (print $name "-kubeconfig")) "api" (dict "serviceRef" (dict "name" $name)) }}
apiVersion: flotilla.dev/v1alpha1
kind: VirtualCluster
metadata:
  {{- include "tenant.metadata" (list . "" .Values.virtualClusterLabels) | nindent 2 }}
spec:
  {{- mergeOverwrite $spec $own | toYaml | nindent 2 }}
