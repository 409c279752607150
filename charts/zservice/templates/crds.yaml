{{- /* Made by `cargo xtask generate` from charts/_source. Edit it there. */}}
{{- /* Helm neither upgrades nor protects what is in crds/, so they are templates. */}}
{{- if and .Values.crds.enabled (not .Values.kubeconfig.secretName) }}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $_ := set $crd.metadata "labels" (include "zservice.labels" (list $ $crd.metadata.labels) | fromYaml) }}
{{- if $.Values.crds.keep }}
{{- $_ := set $crd.metadata "annotations" (merge (dict "helm.sh/resource-policy" "keep") ($crd.metadata.annotations | default dict)) }}
{{- end }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
