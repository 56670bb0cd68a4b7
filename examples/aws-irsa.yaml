# AWS: the pod assumes a role with its own token. Needs no config.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: aws-irsa
  namespace: shop
  annotations:
    eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/uploader
---
apiVersion: v1
kind: Pod
metadata:
  name: aws-irsa
  namespace: shop
spec:
  serviceAccountName: aws-irsa
  terminationGracePeriodSeconds: 1
  securityContext: {runAsNonRoot: true, runAsUser: 1000}
  containers:
    - name: app
      image: busybox:1.37
      command: [sleep, infinity]
