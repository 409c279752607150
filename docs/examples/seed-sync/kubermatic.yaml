# A Kubermatic master with one seed. The Secret kubeconfig-europe holds the seed's kubeconfig under the key "kubeconfig".
apiVersion: v1
kind: Namespace
metadata:
  name: kubermatic
---
apiVersion: kubermatic.k8c.io/v1
kind: KubermaticConfiguration
metadata:
  name: kubermatic
  namespace: kubermatic
spec:
  ingress:
    domain: kkp.example.com
---
apiVersion: kubermatic.k8c.io/v1
kind: Seed
metadata:
  name: europe
  namespace: kubermatic
spec:
  country: DE
  location: Hamburg
  kubeconfig:
    name: kubeconfig-europe
  datacenters:
    on-premises:
      spec:
        bringyourown: {}
