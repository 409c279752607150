# A task that runs once, as the Job cart-migrate-1.
apiVersion: zelda.io/v1alpha1
kind: ZService
metadata:
  name: cart-migrate
  namespace: shop
spec:
  kind: Job
  project: cart
  version: "1.4.2"
  runTemplate: standard
  args: [migrate]
  job:
    ttlSecondsAfterFinished: 600
