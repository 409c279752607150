{{- /* Made by `cargo xtask generate` from charts/_source. Edit it there. */}}
{{- $name := include "tenant.name" . }}
{{- $service := printf "%s.%s.svc" $name .Release.Namespace }}
{{- $hosts := list "localhost" "127.0.0.1" "::1" $name (printf "%s.%s" $name .Release.Namespace) $service (print $service ".cluster.local") }}
{{- $hosts = concat $hosts (list "kubernetes" "kubernetes.default" "kubernetes.default.svc" (print "kubernetes.default.svc." (include "tenant.clusterDomain" .))) }}
{{- $hosts = concat $hosts (list (urlParse .Values.externalURL).hostname) (.Values.certificates.extraHosts | default list) }}

{{- /* The account and its rights exist only while the Job runs, or after it has failed. */}}
{{- define "tenant.hook" -}}
{{ include "tenant.metadata" (list (index . 0) "-certificates" dict) }}
annotations:
  helm.sh/hook: pre-install,pre-upgrade
  helm.sh/hook-weight: {{ index . 1 | quote }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "tenant.hook" (list . 0) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "tenant.hook" (list . 0) | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], verbs: [get], resourceNames: [{{ $name }}-ca]}
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, update]
    resourceNames: [{{ $name }}-certificates, {{ $name }}-kubeconfig, {{ $name }}-admin]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "tenant.hook" (list . 1) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-certificates}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-certificates, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "tenant.hook" (list . 2) | nindent 2 }}
spec:
  backoffLimit: 2
  template:
    metadata:
      {{- include "tenant.podMetadata" (list . "certificates") | nindent 6 }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ $name }}-certificates
      {{- include "tenant.podSettings" . | nindent 6 }}
      containers:
        - name: certificates
          {{- include "tenant.container" (list .Values .Chart.AppVersion .Values.securityContext) | nindent 10 }}
          args:
            - tenant-certificates
            - --name={{ $name }}
            - --namespace={{ .Release.Namespace }}
            - --server=https://{{ $service }}
            - {{ print "--admin-server=" (trimSuffix "/" .Values.externalURL) | quote }}
            - --days={{ int .Values.certificates.days }}
            {{- range uniq $hosts }}
            - {{ print "--host=" . | quote }}
            {{- end }}
