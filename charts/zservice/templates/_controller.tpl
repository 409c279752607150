{{- /* Made by `cargo xtask generate` from charts/_source. Edit it there. */}}
{{- define "zservice.args" }}[]{{ end }}

{{- define "zservice.rules" }}{{ .Files.Get "files/rules.yaml" }}{{ end }}

{{- define "zservice.moreRoles" }}{{ end }}

{{- define "zservice.settings" }}{{ end }}

{{- define "zservice.env" }}{{ end }}

{{- define "zservice.container" }}{{ end }}

{{- define "zservice.ingress" }}{{ end }}

{{- define "zservice.notes" -}}
Next: create a ZService, and follow it with `kubectl get zservices`.
{{- end }}
