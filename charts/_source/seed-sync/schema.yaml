mode: {enum: [auto, kubermatic, rules, both]}
allowedServers: {type: array, items: {type: string, pattern: "^[^,]+$"}}
