{{- /* Made by `cargo xtask generate` from charts/_source. Edit it there. */}}
{{- $remote := .Values.kubeconfig.secretName }}
{{- $annotations := .Values.podAnnotations | default dict | deepCopy }}
{{- $volumes := .Values.extraVolumes | default list }}
{{- $mounts := .Values.extraVolumeMounts | default list }}
{{- if $remote }}
{{- $items := list (dict "key" .Values.kubeconfig.key "path" "config") }}
{{- $volumes = append $volumes (dict "name" "kubeconfig" "secret" (dict "secretName" $remote "items" $items)) }}
{{- $mounts = append $mounts (dict "name" "kubeconfig" "mountPath" "/kubeconfig" "readOnly" true) }}
{{- end }}

{{- /* Files that the controller reads at start. Their checksum restarts it when they change. */}}
{{- with include "pod-syncer.settings" . }}
{{- $_ := set $annotations "flotilla.dev/settings" (sha256sum .) }}
{{- $volumes = append $volumes (dict "name" "settings" "configMap" (dict "name" (printf "%s-settings" (include "pod-syncer.fullname" $)))) }}
{{- $mounts = append $mounts (dict "name" "settings" "mountPath" "/settings" "readOnly" true) }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "pod-syncer.fullname" $ }}-settings
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "pod-syncer.labels" (list $ dict) | nindent 4 }}
data:
  {{- . | nindent 2 }}
{{- end }}

{{- range $index, $name := include "pod-syncer.shards" . | fromYamlArray }}
{{- $shard := set (pick $ "Values" "Release" "Chart" "Files" "Capabilities") "Shard" $name }}
{{- with $shard }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "pod-syncer.metadata" (list . dict) | nindent 2 }}
spec:
  replicas: {{ .Values.replicaCount }}
  {{- with .Values.strategy }}
  strategy:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "pod-syncer.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "pod-syncer.labels" (list . .Values.podLabels) | nindent 8 }}
      {{- with $annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "pod-syncer.serviceAccountName" . | quote }}
      automountServiceAccountToken: {{ empty $remote }}
      enableServiceLinks: false
      {{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" }}
      {{- with index $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- if and (gt (mul .Values.replicaCount .Values.shards) 1) (not .Values.topologySpreadConstraints) }}
      {{- /* A shard's replicas keep apart; lone ones keep apart from the other shards. */}}
      {{- $peers := ternary $shard $ (gt (int .Values.replicaCount) 1) }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "pod-syncer.selectorLabels" $peers | nindent 14 }}
        {{- end }}
      {{- end }}
      {{- with .Values.podSecurityContext }}
      securityContext:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: pod-syncer
          image: {{ include "pod-syncer.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --leader-election-id={{ include "pod-syncer.fullname" . }}
            {{- with .Values.leaderElection.namespace }}
            - --leader-election-namespace={{ . }}
            {{- end }}
            {{- if $remote }}
            - --kubeconfig=/kubeconfig/config
            {{- end }}
            {{- with .Values.namespaces }}
            - --namespaces={{ join "," . }}
            {{- end }}
            {{- with .Values.watchLabelSelector }}
            - {{ printf "--watch-label-selector=%s" . | quote }}
            - --leader-election-exclusive
            {{- end }}
            {{- if $name }}
            - --shards={{ int .Values.shards }}
            - --shard={{ $index }}
            {{- end }}
            - --concurrent={{ int .Values.concurrent }}
            - --log-level={{ .Values.log.level }}
            - --log-format={{ .Values.log.format }}
            {{- range concat (include "pod-syncer.args" . | fromYamlArray) (.Values.extraArgs | default list) }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            {{- with include "pod-syncer.env" . | fromYamlArray }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: metrics
              containerPort: 8080
            - name: probes
              containerPort: 8081
          livenessProbe:
            httpGet:
              path: /healthz
              port: probes
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: probes
            periodSeconds: 5
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          {{- with include "pod-syncer.container" . | fromYaml }}
          {{- toYaml . | nindent 10 }}
          {{- end }}
          {{- range $field := list "resources" "securityContext" }}
          {{- with index $.Values $field }}
          {{- dict $field . | toYaml | nindent 10 }}
          {{- end }}
          {{- end }}
          {{- with $mounts }}
          volumeMounts:
            {{- toYaml . | nindent 12 }}
          {{- end }}
      {{- with $volumes }}
      volumes:
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
{{- end }}
