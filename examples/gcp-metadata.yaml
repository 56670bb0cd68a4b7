# GKE's metadata server as a sidecar, for ID tokens and old libraries.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gcp-metadata
  namespace: shop
  annotations:
    iam.gke.io/gcp-service-account: reporter@acme-fleet.iam.gserviceaccount.com
    podvisa.dev/gcp-mode: metadata
---
apiVersion: v1
kind: Pod
metadata:
  name: gcp-metadata
  namespace: shop
spec:
  serviceAccountName: gcp-metadata
  terminationGracePeriodSeconds: 1
  securityContext: {runAsNonRoot: true, runAsUser: 1000}
  containers:
    - name: app
      image: busybox:1.37
      command: [sleep, infinity]
