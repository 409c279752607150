# Made by `cargo xtask generate` from charts/_source. Edit it there.
apiVersion: v2
appVersion: "0.1.0"
description: "A virtual cluster for pod-syncer: its control plane, certificates and VirtualCluster"
kubeVersion: ">=1.31.0-0"
name: tenant
type: application
version: "0.1.0"
