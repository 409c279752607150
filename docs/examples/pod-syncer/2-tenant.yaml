# For the tenant.
apiVersion: v1
kind: ConfigMap
metadata:
  name: greeting
  namespace: default
data:
  text: hello from the tenant
---
apiVersion: v1
kind: Pod
metadata:
  name: hello
  namespace: default
spec:
  containers:
    - name: app
      image: busybox:1.37
      command: [sh, -c, 'echo "$GREETING"; exec sleep 3600']
      env:
        - name: GREETING
          valueFrom:
            configMapKeyRef:
              name: greeting
              key: text
