# Made by `cargo xtask generate` from charts/_source. Edit it there.
apiVersion: v2
appVersion: "0.1.0"
description: Copies Kubermatic Seeds, or any object, from a hub to many clusters
kubeVersion: ">=1.31.0-0"
name: seed-sync
type: application
version: "0.1.0"
