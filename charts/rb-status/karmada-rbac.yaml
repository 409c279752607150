# Made by `cargo xtask generate` from charts/_source. Edit it there.
apiVersion: v1
kind: ServiceAccount
metadata:
  labels:
    app.kubernetes.io/name: rb-status
  name: rb-status
  namespace: karmada-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: rb-status
  name: flotilla:karmada-system:rb-status
rules:
- apiGroups:
  - work.karmada.io
  resources:
  - resourcebindings
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - work.karmada.io
  resources:
  - resourcebindings/status
  verbs:
  - patch
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - create
  - patch
- apiGroups:
  - "*"
  resources:
  - "*"
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - "*"
  resources:
  - "*/status"
  verbs:
  - patch
- apiGroups:
  - work.karmada.io
  resources:
  - works
  verbs:
  - list
  - watch
- apiGroups:
  - config.karmada.io
  resources:
  - resourceinterpretercustomizations
  - resourceinterpreterwebhookconfigurations
  verbs:
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - services
  verbs:
  - list
  - watch
- apiGroups:
  - work.karmada.io
  resources:
  - clusterresourcebindings
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - work.karmada.io
  resources:
  - clusterresourcebindings/status
  verbs:
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/name: rb-status
  name: flotilla:karmada-system:rb-status
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: flotilla:karmada-system:rb-status
subjects:
- kind: ServiceAccount
  name: rb-status
  namespace: karmada-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/name: rb-status
  name: flotilla:karmada-system:rb-status:election
  namespace: karmada-system
rules:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
- apiGroups:
  - coordination.k8s.io
  resourceNames:
  - rb-status
  resources:
  - leases
  verbs:
  - get
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/name: rb-status
  name: flotilla:karmada-system:rb-status:election
  namespace: karmada-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: flotilla:karmada-system:rb-status:election
subjects:
- kind: ServiceAccount
  name: rb-status
  namespace: karmada-system
---
apiVersion: v1
kind: Secret
metadata:
  annotations:
    kubernetes.io/service-account.name: rb-status
  name: rb-status-token
  namespace: karmada-system
type: kubernetes.io/service-account-token
