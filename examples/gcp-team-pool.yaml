# A Namespace opts in all its pods. podvisa.conf gives finance-* a self-managed pool.
apiVersion: v1
kind: Namespace
metadata:
  name: finance-eu
  annotations:
    podvisa.dev/gcp: "true"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ledger
  namespace: finance-eu
---
apiVersion: v1
kind: Pod
metadata:
  name: gcp-team-pool
  namespace: finance-eu
spec:
  serviceAccountName: ledger
  terminationGracePeriodSeconds: 1
  securityContext: {runAsNonRoot: true, runAsUser: 1000}
  containers:
    - name: app
      image: busybox:1.37
      command: [sleep, infinity]
