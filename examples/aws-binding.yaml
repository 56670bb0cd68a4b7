# A ServiceAccount with no annotation gets its role from a binding in podvisa.conf.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: bound
  namespace: shop
---
apiVersion: v1
kind: Pod
metadata:
  name: aws-binding
  namespace: shop
spec:
  serviceAccountName: bound
  terminationGracePeriodSeconds: 1
  securityContext: {runAsNonRoot: true, runAsUser: 1000}
  containers:
    - name: app
      image: busybox:1.37
      command: [sleep, infinity]
