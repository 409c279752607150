{{- define "CHART.args" }}[]{{ end }}

{{- define "CHART.rules" }}{{ .Files.Get "files/rules.yaml" }}{{ end }}

{{- define "CHART.moreRoles" }}{{ end }}

{{- define "CHART.settings" }}{{ end }}

{{- define "CHART.env" }}{{ end }}

{{- define "CHART.container" }}{{ end }}

{{- define "CHART.ingress" }}{{ end }}

{{- define "CHART.notes" -}}
Next: create a ZService, and follow it with `kubectl get zservices`.
{{- end }}
