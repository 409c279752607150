apiVersion: v1
kind: ConfigMap
metadata: {name: client}
data:
  # One try for each name. It never fails, since a restart would hide a first lookup that did.
  visit: |
    for name in store store.shop store.shop.svc.cluster.local store-0.store front front.shop front.shop.svc.cluster.local; do
      echo "$name: $(timeout 60 wget -q -O - "http://$name:8080/" 2>&1)"
    done
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: client}
spec:
  selector: {matchLabels: {app: client}}
  template:
    metadata: {labels: {app: client}}
    spec:
      {{- include "shop.pod" . | nindent 6 }}
      volumes: [{name: scripts, configMap: {name: client}}]
      initContainers:
        - name: first-visit
          {{- include "shop.container" .Values.busybox | nindent 10 }}
          command: [sh, /scripts/visit]
          volumeMounts: [{name: scripts, mountPath: /scripts}]
      containers:
        - name: client
          {{- include "shop.container" .Values.busybox | nindent 10 }}
          command: [sleep, "86400"]
          volumeMounts: [{name: scripts, mountPath: /scripts}]
