# Granted in each of `namespaces`, or in all.
namespaced:
  - {apiGroups: [zelda.io], resources: [zservices], verbs: [get, list, watch, patch]}
  - {apiGroups: [zelda.io], resources: [zservices/finalizers], verbs: [update]}
  - {apiGroups: [zelda.io], resources: [zruntemplates, zprojects, zregistries, zcustomhosts], verbs: [list, watch]}
  - apiGroups: [zelda.io]
    resources: [zservices/status, zruntemplates/status, zprojects/status, zregistries/status, zcustomhosts/status]
    verbs: [patch]
  - {apiGroups: [apps], resources: [deployments, controllerrevisions], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [pods, services], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [apps], resources: [replicasets], verbs: [list, watch]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
  - {apiGroups: [""], resources: [serviceaccounts], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [list, create, patch]}

# Added to the built-in user roles. Writing these kinds equals creating pods, which `edit` may do already.
users:
  view:
    - apiGroups: [zelda.io]
      resources: [zservices, zservices/scale, zruntemplates, zprojects, zregistries, zcustomhosts]
      verbs: [get, list, watch]
  edit:
    - apiGroups: [zelda.io]
      resources: [zservices, zservices/scale, zruntemplates, zprojects, zregistries, zcustomhosts]
      verbs: [create, update, patch, delete, deletecollection]
