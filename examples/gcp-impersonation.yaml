# Google fleet: the pod acts as a Google service account.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gcp-impersonation
  namespace: shop
  annotations:
    iam.gke.io/gcp-service-account: reporter@acme-fleet.iam.gserviceaccount.com
---
apiVersion: v1
kind: Pod
metadata:
  name: gcp-impersonation
  namespace: shop
spec:
  serviceAccountName: gcp-impersonation
  terminationGracePeriodSeconds: 1
  securityContext: {runAsNonRoot: true, runAsUser: 1000}
  containers:
    - name: app
      image: busybox:1.37
      command: [sleep, infinity]
