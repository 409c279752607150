# Replaces the rule for every Deployment: only pods in healthy clusters count as ready.
apiVersion: config.karmada.io/v1alpha1
kind: ResourceInterpreterCustomization
metadata:
  name: healthy-only
spec:
  target: {apiVersion: apps/v1, kind: Deployment}
  customizations:
    statusAggregation:
      luaScript: |
        function AggregateStatus(deployment, items)
          local all, ready = 0, 0
          for _, item in ipairs(items) do
            local member = item.status or {}
            print(item.clusterName, item.health)
            all = all + (member.replicas or 0)
            if item.health == "Healthy" then ready = ready + (member.readyReplicas or 0) end
          end
          deployment.status = {replicas = all, readyReplicas = ready}
          return deployment
        end
