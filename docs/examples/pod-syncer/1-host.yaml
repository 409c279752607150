# For the host. The Secret dev-kubeconfig, in the same namespace, holds the tenant's kubeconfig.
apiVersion: v1
kind: Namespace
metadata:
  name: team-a
---
apiVersion: flotilla.dev/v1alpha1
kind: VirtualCluster
metadata:
  name: dev
  namespace: team-a
spec:
  kubeconfigSecretRef:
    name: dev-kubeconfig
