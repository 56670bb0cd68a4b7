# Plain federation, chosen with the keys of pfnet's webhook. Needs no config.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gcp-plain
  namespace: shop
  annotations:
    cloud.google.com/workload-identity-provider: projects/123456789012/locations/global/workloadIdentityPools/clusters/providers/edge-1
---
apiVersion: v1
kind: Pod
metadata:
  name: gcp-plain
  namespace: shop
spec:
  serviceAccountName: gcp-plain
  terminationGracePeriodSeconds: 1
  securityContext: {runAsNonRoot: true, runAsUser: 1000}
  containers:
    - name: app
      image: busybox:1.37
      command: [sleep, infinity]
