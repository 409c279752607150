# Made by `cargo xtask generate` from charts/_source. Edit it there.
apiVersion: v2
appVersion: "0.1.0"
description: Aggregates Karmada Work statuses into bindings and resource templates
kubeVersion: ">=1.31.0-0"
name: rb-status
type: application
version: "0.1.0"
