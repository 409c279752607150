apiVersion: v1
kind: Secret
metadata: {name: store}
stringData: {owner: {{ quote .Values.owner }}}
---
apiVersion: v1
kind: Service
metadata: {name: store}
spec:
  clusterIP: None
  selector: {app: store}
  ports: [{name: http, port: 8080}]
---
apiVersion: v1
kind: Service
metadata: {name: front}
spec:
  selector: {app: store}
  ports: [{name: http, port: 8080}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: store}
spec:
  serviceName: store
  selector: {matchLabels: {app: store}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 100Mi}}}
  template:
    metadata: {labels: {app: store}}
    spec:
      {{- include "shop.pod" . | nindent 6 }}
      containers:
        - name: server
          {{- include "shop.container" .Values.busybox | nindent 10 }}
          command: [sh, -c, 'echo "$OWNER" >/data/index.html; echo "serving $OWNER"; exec httpd -f -p 8080 -h /data']
          env: [{name: OWNER, valueFrom: {secretKeyRef: {name: store, key: owner}}}]
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 5, timeoutSeconds: 15}
          volumeMounts: [{name: data, mountPath: /data}]
