# Google fleet: the ServiceAccount is a principal of its own.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gcp-fleet
  namespace: shop
  annotations:
    podvisa.dev/gcp: "true"
---
apiVersion: v1
kind: Pod
metadata:
  name: gcp-fleet
  namespace: shop
spec:
  serviceAccountName: gcp-fleet
  terminationGracePeriodSeconds: 1
  securityContext: {runAsNonRoot: true, runAsUser: 1000}
  containers:
    - name: app
      image: busybox:1.37
      command: [sleep, infinity]
