{{- $name := include "tenant.name" . }}
{{- $serviceCIDR := dig "network" "serviceCIDR" "" (.Values.virtualCluster | default dict) | default .Values.apiServer.serviceCIDR }}
{{- /* The official kube-apiserver file carries this capability, and cannot be executed without it. */}}
{{- $apiServerContext := mergeOverwrite (deepCopy (.Values.securityContext | default dict)) (dict "capabilities" (dict "add" (list "NET_BIND_SERVICE"))) }}
apiVersion: v1
kind: Service
metadata:
  {{- include "tenant.metadata" (list . "" dict) | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "tenant.selectorLabels" . | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: 6443}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "tenant.metadata" (list . "" dict) | nindent 2 }}
spec:
  replicas: 1
  serviceName: {{ $name | quote }}
  # Otherwise a pod that never gets ready would block the upgrade that cures it.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "tenant.selectorLabels" . | nindent 6 }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: etcd
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.etcd.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.etcd.storage.size }}
  template:
    metadata:
      {{- include "tenant.podMetadata" (list . "control-plane") | nindent 6 }}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60
      {{- include "tenant.podSettings" . | nindent 6 }}
      # As sidecars, these start in order and stop in reverse.
      initContainers:
        - name: etcd
          restartPolicy: Always
          {{- include "tenant.container" (list .Values.etcd "" .Values.securityContext) | nindent 10 }}
          command: [etcd]
          args:
            # Its data is served to this pod alone; the other port has only health and metrics.
            - --listen-client-urls=http://127.0.0.1:2379
            - --advertise-client-urls=http://127.0.0.1:2379
            - --listen-peer-urls=http://127.0.0.1:2380
            - --initial-advertise-peer-urls=http://127.0.0.1:2380
            - --initial-cluster=default=http://127.0.0.1:2380
            - --listen-metrics-urls=http://0.0.0.0:2381
            - --data-dir=/data/etcd
            - --snapshot-count=10000
            {{- range .Values.etcd.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- include "tenant.probes" (dict "port" 2381 "path" "/health?exclude=NOSPACE&serializable=true") | nindent 10 }}
          volumeMounts:
            - {name: etcd, mountPath: /data}
        - name: kube-apiserver
          restartPolicy: Always
          {{- include "tenant.container" (list .Values.apiServer .Values.kubernetesVersion $apiServerContext) | nindent 10 }}
          command: [kube-apiserver]
          args:
            - --etcd-servers=http://127.0.0.1:2379
            - --secure-port=6443
            - --advertise-address=$(POD_IP)
            - {{ print "--service-cluster-ip-range=" $serviceCIDR | quote }}
            - --authorization-mode=RBAC
            # pod-syncer decides what reaches the host.
            - --allow-privileged=true
            - --profiling=false
            - --shutdown-watch-termination-grace-period=5s
            - --tls-cert-file=/keys/apiserver.crt
            - --tls-private-key-file=/keys/apiserver.key
            - --client-ca-file=/keys/ca.crt
            - --service-account-issuer=https://kubernetes.default.svc
            - --service-account-key-file=/keys/sa.pub
            - --service-account-signing-key-file=/keys/sa.key
            - --kubelet-client-certificate=/keys/kubelet-client.crt
            - --kubelet-client-key=/keys/kubelet-client.key
            - --kubelet-preferred-address-types=InternalIP
            # Reaches webhooks and aggregated APIs at their pods, since the tenant's cluster IPs lead nowhere.
            - --enable-aggregator-routing=true
            - --proxy-client-cert-file=/keys/front-proxy-client.crt
            - --proxy-client-key-file=/keys/front-proxy-client.key
            - --requestheader-client-ca-file=/keys/front-proxy-ca.crt
            - --requestheader-allowed-names=front-proxy-client
            - --requestheader-username-headers=X-Remote-User
            - --requestheader-group-headers=X-Remote-Group
            - --requestheader-extra-headers-prefix=X-Remote-Extra-
            {{- range .Values.apiServer.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports:
            - {name: https, containerPort: 6443}
          {{- include "tenant.probes" (dict "scheme" "HTTPS" "port" 6443 "path" "/livez") | nindent 10 }}
          readinessProbe: {httpGet: {scheme: HTTPS, port: 6443, path: /readyz}, periodSeconds: 5, timeoutSeconds: 15, failureThreshold: 6}
          volumeMounts:
            - {name: apiserver-keys, mountPath: /keys, readOnly: true}
            {{- with .Values.apiServer.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      containers:
        - name: kube-controller-manager
          {{- include "tenant.container" (list .Values.controllerManager .Values.kubernetesVersion .Values.securityContext) | nindent 10 }}
          command: [kube-controller-manager]
          args:
            - --kubeconfig=/settings/controller-manager.kubeconfig
            - --secure-port=10257
            - --leader-elect=false
            - --profiling=false
            - --use-service-account-credentials=true
            # The host looks after nodes and attaches volumes. The tenant would evict pods while pod-syncer is down.
            - --controllers=*,-node-lifecycle-controller,-persistentvolume-attach-detach-controller
            - --root-ca-file=/keys/ca.crt
            - --service-account-private-key-file=/keys/sa.key
            - --cluster-signing-cert-file=/keys/ca.crt
            - --cluster-signing-key-file=/keys/ca.key
            {{- range .Values.controllerManager.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- include "tenant.probes" (dict "scheme" "HTTPS" "port" 10257 "path" "/healthz") | nindent 10 }}
          volumeMounts:
            - {name: controller-manager-keys, mountPath: /keys, readOnly: true}
            - {name: settings, mountPath: /settings, readOnly: true}
        - name: rights
          {{- include "tenant.container" (list .Values .Chart.AppVersion .Values.securityContext) | nindent 10 }}
          args: [tenant-rights, /settings/rights.yaml]
          env:
            - {name: KUBECONFIG, value: /settings/rights.kubeconfig}
          volumeMounts:
            - {name: rights-keys, mountPath: /keys, readOnly: true}
            - {name: settings, mountPath: /settings, readOnly: true}
      volumes:
        - {name: settings, configMap: {name: {{ $name }}-settings}}
        {{- $pairs := "apiserver.crt apiserver.key kubelet-client.crt kubelet-client.key front-proxy-client.crt front-proxy-client.key" }}
        {{- include "tenant.keys" (list . "apiserver-keys" "ca.crt front-proxy-ca.crt sa.key sa.pub" $pairs) | nindent 8 }}
        {{- include "tenant.keys" (list . "controller-manager-keys" "ca.crt ca.key sa.key" "controller-manager.crt controller-manager.key") | nindent 8 }}
        {{- include "tenant.keys" (list . "rights-keys" "ca.crt" "rights.crt rights.key") | nindent 8 }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
