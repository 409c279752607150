# What the examples in the docs lack.
apiVersion: flotilla.dev/v1alpha1
kind: VirtualCluster
metadata: {name: dev, namespace: team-a}
spec:
  kubeconfigSecretRef: {name: dev-kubeconfig}
  network: {serviceCIDR: 10.96.200.0/24}
  policy: {endpointCIDRs: [192.0.2.0/24]}
---
apiVersion: zelda.io/v1alpha1
kind: ZService
metadata: {name: single, namespace: shop}
spec: {kind: Pod, image: "app:1", runTemplate: standard, run: {id: first}, ports: [{port: 80}], service: {type: Headless}}
---
apiVersion: zelda.io/v1alpha1
kind: ZService
metadata: {name: finished, namespace: shop}
spec: {kind: Job, image: succeed, job: {backoffLimit: 2}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: frozen, namespace: fleet, labels: {share: "true"}}
immutable: true
data: {key: value}
