- name: a workload fell back to default
  template: Deployment
  pod: {spec: {serviceAccountName: null}}
  finds: [[account, fault, fell back to ServiceAccount default, set serviceaccount deployment/app app]]

- name: a pod fell back to default, and a ServiceAccount has its name
  pod: {spec: {serviceAccountName: default}}
  targets: [shop]
  finds: [[account, fault, app has an identity, /spec/serviceAccountName]]

- name: a similar ServiceAccount has the annotation
  accounts: {apps: {}}
  pod: {spec: {serviceAccountName: apps}}
  finds: [[account, fault, apps asks for no identity; app has one, "# If it is meant to run as app"]]

- name: the annotation is in another namespace
  accounts: {uploader: {}, other/uploader: &role {eks.amazonaws.com/role-arn: "arn:aws:iam::111122223333:role/app"}}
  targets: [serviceaccount/uploader]
  finds: [[account, fault, other/uploader has one, annotate serviceaccount/uploader]]

- name: the ServiceAccount does not exist
  template: Deployment
  pod: {spec: {serviceAccountName: worker}}
  finds: [[account, fault, does not exist, create serviceaccount worker &&]]

- name: a key is misspelt
  account: {eks.amazonaws.com/role_arn: "arn:aws:iam::111122223333:role/app"}
  targets: [pod/app, shop]
  finds: [[keys, fault, "did you mean eks.amazonaws.com/role-arn?", role/app eks.amazonaws.com/role_arn-]]
  lacks: [account]

- name: a key is on the pod
  account: {}
  pod: {metadata: {annotations: *role}}
  targets: [pod/app, shop]
  finds: [[keys, fault, has no effect on the pod, annotate serviceaccount/app eks.amazonaws.com/role-arn=arn]]

- name: each misplaced key gets its own fix
  account: {}
  pod: {metadata: {annotations: {podvisa.dev/gcp: "true", podvisa.dev/gcp-config-map: mine}}}
  finds: [[keys, fault, "", podvisa.dev/gcp=true], [keys, fault, "", podvisa.dev/gcp-config-map=mine]]

- name: a fix does not overwrite the ServiceAccount's key
  pod: {metadata: {annotations: {eks.amazonaws.com/role-arn: "arn:aws:iam::111122223333:role/other"}}}
  finds: [[keys, warning, "", "# In the manifest of pod/app"]]

- name: a fix does not widen a pod's key to its ServiceAccount
  pod: {metadata: {labels: {podvisa.dev/skip-containers: app}}}
  finds: [[keys, warning, not a label, "# In the manifest of pod/app"]]

- name: a misspelt skip list refuses a workload's pods
  template: Deployment
  account: {<<: *role, podvisa.dev/skip-container: app}
  finds: [[keys, fault, "pods will be refused: unknown annotation", skip-containers=app]]

- name: a role that is no ARN
  config: {}
  template: Deployment
  account: {eks.amazonaws.com/role-arn: "${ROLE_ARN}"}
  targets: [serviceaccount/app, deployment/app, shop]
  finds: [[value, fault, expected a role ARN, edit serviceaccount/app]]

- name: a value that only speaks of the config
  config: {}
  template: Deployment
  account: {eks.amazonaws.com/role-arn: see podvisa's config}
  finds: [[value, fault, expected a role ARN, edit serviceaccount/app]]

- name: a bare role name with no account in the config
  config: {}
  template: Deployment
  account: {eks.amazonaws.com/role-arn: bare-name}
  finds: [[value, fault, needs aws.accountId, helm --kube-context edge upgrade]]

- name: a tenant cannot know whether the config makes that name valid
  config: {}
  isTenant: true
  template: Deployment
  account: {eks.amazonaws.com/role-arn: bare-name}
  finds: [[value, not-run, by the default config, ""]]
  isInconclusive: true

- name: the webhook tells a tenant what only the config explains
  config: {}
  isTenant: true
  webhook: allow does not cover it
  targets: [pod/app, shop]
  finds: [[value, fault, "its pods are refused: allow does not cover it", ""]]

- name: Google is asked for and not configured
  config: {}
  template: Deployment
  account: {podvisa.dev/gcp: "true"}
  finds: [[value, fault, Google is not configured, upgrade RELEASE]]

- name: a cloud that podvisa leaves to others
  config: {}
  account: {azure.workload.identity/client-id: 11111111-2222-3333-4444-555555555555}
  finds: [[cloud, fault, Azure, upgrade RELEASE]]

- name: Azure's label opts out
  account: &azure {azure.workload.identity/client-id: 11111111-2222-3333-4444-555555555555}
  template: Deployment
  pod: {metadata: {labels: {azure.workload.identity/use: "false"}}}
  finds: [[account, fault, opts out with the label, /metadata/labels/azure.workload.identity~1use]]

- name: a volume of the Secrets Store driver needs no label
  account: *azure
  pod: {spec: {volumes: [{name: vault, csi: {driver: secrets-store.csi.k8s.io}}]}}
  finds: [[account, passed, asks for azure, ""]]

- name: every container is skipped
  account: {<<: *role, podvisa.dev/containers: ap}
  finds: [[account, fault, no container, edit serviceaccount/app]]

- name: a pod's own value is unusable
  pod: {metadata: {annotations: {eks.amazonaws.com/token-expiration: soon}}}
  targets: [pod/app, shop]
  finds: [[setting, warning, soon, ""]]

- name: GKE is given a part of an email
  config: {}
  issuer: https://container.googleapis.com/v1/projects/acme/locations/us-east1/clusters/a
  account: {iam.gke.io/gcp-service-account: reader@acme}
  objects: [{kind: Node, metadata: {name: gke, labels: {cloud.google.com/gke-nodepool: pool}}}]
  targets: [pod/app, shop]
  finds: [[value, fault, "expected a service account's email", edit serviceaccount/app]]

- name: GKE is given an email that is no service account's
  config: {}
  issuer: https://container.googleapis.com/v1/projects/acme/locations/us-east1/clusters/a
  account: {iam.gke.io/gcp-service-account: reader@acme.iam.gserviceaccounts.com}
  objects: [{kind: Node, metadata: {name: gke, labels: {cloud.google.com/gke-nodepool: pool}}}]
  finds: [[value, fault, ends in .gserviceaccount.com, edit serviceaccount/app]]

- name: a profile leads to a token that the pod projects itself
  account: {}
  container:
    env: [{name: AWS_SHARED_CREDENTIALS_FILE, value: /aws/credentials}]
    volumeMounts: [{name: aws, mountPath: /aws}, {name: own, mountPath: /own}]
  pod:
    spec:
      volumes:
        - {name: aws, secret: {secretName: aws}}
        - {name: own, projected: {sources: [{serviceAccountToken: {path: token, audience: openshift}}]}}
  finds: [[account, not-run, brings its own AWS_SHARED_CREDENTIALS_FILE, ""]]
  isInconclusive: true
