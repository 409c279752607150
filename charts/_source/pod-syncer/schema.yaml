mode: {enum: [virtualClusters, oneTenant, k3kCompanion]}
maxPodSecurity: {enum: [restricted, baseline, privileged]}
allowedServers: {type: array, items: {type: string, pattern: "^[^,]+$"}}
