# Made by `cargo xtask generate` from charts/_source. Edit it there.
apiVersion: v2
appVersion: "0.1.0"
description: Turns a ZService and shared templates into a Deployment, Job or Pod
kubeVersion: ">=1.31.0-0"
name: zservice
type: application
version: "0.1.0"
