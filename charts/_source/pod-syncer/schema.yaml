mode: {enum: [virtualClusters, oneTenant, k3kCompanion]}
maxPodSecurity: {enum: [restricted, baseline, privileged]}
allowedCustomResources: {type: array, items: {type: string, pattern: "^[a-z][-a-z0-9]*([.][a-z0-9][-a-z0-9]*){2,}$"}}
allowedServers: {type: array, items: {type: string, pattern: "^[^,]+$"}}
access.advertiseAddress: {type: string, pattern: "^[0-9a-fA-F.:]*$"}
access.ports.first: &port {type: integer, minimum: 1024, maximum: 65535}
access.ports.last: *port
access.dnsUpstreams: {type: array, items: {type: string, pattern: "^[\\[\\]0-9a-fA-F.:]+$"}}
access.hostClusterDomains: {type: array, items: {type: string, pattern: "^[-a-zA-Z0-9.]+$"}}
