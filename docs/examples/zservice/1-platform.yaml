# What a platform team writes once for a namespace.
apiVersion: v1
kind: Namespace
metadata:
  name: shop
---
apiVersion: zelda.io/v1alpha1
kind: ZRunTemplate
metadata:
  name: standard
  namespace: shop
spec:
  rollout:
    maxInFlight: 5
  template:
    spec:
      securityContext:
        runAsNonRoot: true
      containers:
        - name: main
          env:
            - {name: LOG, value: info}
            - {name: REGION, value: eu}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
---
apiVersion: zelda.io/v1alpha1
kind: ZRegistry
metadata:
  name: corp
  namespace: shop
spec:
  host: images.example.com
  pathPrefix: shop
  pullSecrets: [corp-pull]
---
apiVersion: zelda.io/v1alpha1
kind: ZProject
metadata:
  name: cart
  namespace: shop
spec:
  registry: corp
---
apiVersion: zelda.io/v1alpha1
kind: ZCustomHost
metadata:
  name: legacy
  namespace: shop
spec:
  hostAliases:
    - ip: 192.0.2.10
      hostnames: [db.example.com]
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: cart
  namespace: shop
imagePullSecrets:
  - name: team-pull
