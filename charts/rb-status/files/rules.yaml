# Made by `cargo xtask generate` from charts/_source. Edit it there.
# Granted in each of `namespaces`, or in all.
namespaced:
  - {apiGroups: [work.karmada.io], resources: [resourcebindings], verbs: [get, list, watch]}
  - {apiGroups: [work.karmada.io], resources: [resourcebindings/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}

# Granted in the whole cluster. Works live in each member cluster's namespace, and a webhook may name any Service.
cluster:
  - {apiGroups: [work.karmada.io], resources: [works], verbs: [list, watch]}
  - apiGroups: [config.karmada.io]
    resources: [resourceinterpretercustomizations, resourceinterpreterwebhookconfigurations]
    verbs: [list, watch]
  - {apiGroups: [""], resources: [services], verbs: [list, watch]}

# Granted as the values ask.
optional:
  withoutNamespaces:
    - {apiGroups: [work.karmada.io], resources: [clusterresourcebindings], verbs: [get, list, watch]}
    - {apiGroups: [work.karmada.io], resources: [clusterresourcebindings/status], verbs: [patch]}
  withoutTemplateKinds:
    - {apiGroups: ["*"], resources: ["*"], verbs: [get, list, watch]}
    - {apiGroups: ["*"], resources: ["*/status"], verbs: [patch]}
