# Each cluster's Work, with the status that Karmada has collected there. One pod in tokyo is not ready.
apiVersion: v1
kind: Namespace
metadata:
  name: karmada-es-berlin
---
apiVersion: work.karmada.io/v1alpha1
kind: Work
metadata:
  name: web
  namespace: karmada-es-berlin
  labels:
    resourcebinding.karmada.io/permanent-id: shop-web
spec:
  workload:
    manifests:
      - {apiVersion: apps/v1, kind: Deployment, metadata: {namespace: shop, name: web}, spec: {replicas: 3}}
status:
  conditions:
    - {type: Applied, status: "True", reason: AppliedSuccessful, message: "", lastTransitionTime: "2026-01-01T00:00:00Z"}
  manifestStatuses:
    - identifier: {ordinal: 0, group: apps, version: v1, kind: Deployment, resource: deployments, namespace: shop, name: web}
      health: Healthy
      status:
        generation: 1
        observedGeneration: 1
        resourceTemplateGeneration: 1
        replicas: 3
        updatedReplicas: 3
        readyReplicas: 3
        availableReplicas: 3
---
apiVersion: v1
kind: Namespace
metadata:
  name: karmada-es-tokyo
---
apiVersion: work.karmada.io/v1alpha1
kind: Work
metadata:
  name: web
  namespace: karmada-es-tokyo
  labels:
    resourcebinding.karmada.io/permanent-id: shop-web
spec:
  workload:
    manifests:
      - {apiVersion: apps/v1, kind: Deployment, metadata: {namespace: shop, name: web}, spec: {replicas: 2}}
status:
  conditions:
    - {type: Applied, status: "True", reason: AppliedSuccessful, message: "", lastTransitionTime: "2026-01-01T00:00:00Z"}
  manifestStatuses:
    - identifier: {ordinal: 0, group: apps, version: v1, kind: Deployment, resource: deployments, namespace: shop, name: web}
      health: Unhealthy
      status:
        generation: 1
        observedGeneration: 1
        resourceTemplateGeneration: 1
        replicas: 2
        updatedReplicas: 2
        readyReplicas: 1
        availableReplicas: 1
