mode: {enum: [virtualClusters, oneTenant, k3kCompanion]}
maxPodSecurity: {enum: [restricted, baseline, privileged]}
allowedCustomResources: {type: array, items: {type: string, pattern: "^[a-z][-a-z0-9]*([.][a-z0-9][-a-z0-9]*){2,}$"}}
allowedServers: {type: array, items: {type: string, pattern: "^[^,]+$"}}
