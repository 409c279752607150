- title: Writes to children
  unit: ops
  queries:
    "{{action}} {{kind}}": sum by (kind, action) (rate(flotilla_zservice_child_writes_total{$release}[$__rate_interval]))
- title: Runs that ended
  queries: {"{{result}}": "sum by (result) (increase(flotilla_zservice_runs_total{$release}[$__rate_interval]))"}
- title: Halted rollouts
  queries: {"{{kind}}": "max by (kind) (flotilla_zservice_halted_rollouts{$release})"}
