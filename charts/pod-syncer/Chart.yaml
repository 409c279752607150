# Made by `cargo xtask generate` from charts/_source. Edit it there.
apiVersion: v2
appVersion: "0.1.0"
description: Runs virtual clusters' workloads on a host cluster
kubeVersion: ">=1.31.0-0"
name: pod-syncer
type: application
version: "0.1.0"
