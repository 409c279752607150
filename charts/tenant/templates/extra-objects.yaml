{{- /* Made by `cargo xtask generate` from charts/_source. Edit it there. */}}
{{- range .Values.extraObjects }}
---
{{ toYaml . }}
{{- end }}
