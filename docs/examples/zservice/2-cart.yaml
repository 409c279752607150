# What a developer writes: this becomes a Deployment and a Service.
apiVersion: zelda.io/v1alpha1
kind: ZService
metadata:
  name: cart
  namespace: shop
spec:
  project: cart
  version: "1.4.2"
  runTemplate: standard
  customHosts: [legacy]
  user: cart
  replicas: 3
  env:
    - {name: LOG, value: debug}
  ports:
    - {port: 80, targetPort: 8080}
