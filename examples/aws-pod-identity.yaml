# EKS Pod Identity: the agent on the node finds the role.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: aws-pod-identity
  namespace: shop
  annotations:
    podvisa.dev/aws-pod-identity: "true"
---
apiVersion: v1
kind: Pod
metadata:
  name: aws-pod-identity
  namespace: shop
spec:
  serviceAccountName: aws-pod-identity
  terminationGracePeriodSeconds: 1
  securityContext: {runAsNonRoot: true, runAsUser: 1000}
  containers:
    - name: app
      image: busybox:1.37
      command: [sleep, infinity]
