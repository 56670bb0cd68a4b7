# Google, with a credential file that you write.
apiVersion: v1
kind: ConfigMap
metadata:
  name: my-adc
  namespace: shop
data:
  config: |
    {
      "type": "external_account",
      "audience": "identitynamespace:acme-fleet.svc.id.goog:https://gkehub.googleapis.com/projects/acme-fleet/locations/global/memberships/edge-1",
      "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
      "token_url": "https://sts.googleapis.com/v1/token",
      "credential_source": {
        "file": "/var/run/secrets/tokens/gcp-ksa/token"
      },
      "quota_project_id": "acme-billing"
    }
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gcp-own-file
  namespace: shop
  annotations:
    podvisa.dev/gcp-config-map: my-adc
---
apiVersion: v1
kind: Pod
metadata:
  name: gcp-own-file
  namespace: shop
spec:
  serviceAccountName: gcp-own-file
  terminationGracePeriodSeconds: 1
  securityContext: {runAsNonRoot: true, runAsUser: 1000}
  containers:
    - name: app
      image: busybox:1.37
      command: [sleep, infinity]
