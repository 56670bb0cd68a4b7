# Three clouds in one container, and none in the other.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: multi-cloud
  namespace: shop
  annotations:
    eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/uploader
    podvisa.dev/gcp: "true"
    azure.workload.identity/client-id: 11111111-2222-3333-4444-555555555555
    podvisa.dev/containers: app
---
apiVersion: v1
kind: Pod
metadata:
  name: multi-cloud
  namespace: shop
  labels:
    azure.workload.identity/use: "true"
spec:
  serviceAccountName: multi-cloud
  terminationGracePeriodSeconds: 1
  securityContext: {runAsNonRoot: true, runAsUser: 1000}
  containers:
    - name: app
      image: busybox:1.37
      command: [sleep, infinity]
    - name: logs
      image: busybox:1.37
      command: [sleep, infinity]
