- name: a healthy pod
  targets: [pod/app, serviceaccount/app]
  finds: [[account, passed, role/app, ""], [pod, passed, has what its ServiceAccount asks for, ""]]
  lacks: [container, keys, egress]

- name: the pod is older than the annotation
  account: {}
  later: &role {eks.amazonaws.com/role-arn: "arn:aws:iam::111122223333:role/app"}
  finds: [[pod, fault, lacks the identity, kubectl --context edge replace --force]]

- name: the role has changed
  later: {eks.amazonaws.com/role-arn: "arn:aws:iam::111122223333:role/new"}
  targets: [pod/app, shop]
  finds: [[pod, fault, an earlier identity, replace --force]]

- name: the next pod would be refused
  account: &google {iam.gke.io/gcp-service-account: reporter@acme-fleet.iam.gserviceaccount.com}
  later: {<<: *google, podvisa.dev/gcp-mode: metadata}
  pod: {spec: {hostNetwork: true}}
  targets: [shop]
  finds: [[pod, fault, hostNetwork, In the manifest]]

- name: a static key
  container: &key {env: [{name: AWS_ACCESS_KEY_ID, value: hunter2}]}
  finds: [[static-key, fault, AWS_ACCESS_KEY_ID, replace --force]]

- name: a static key in a CronJob's template
  template: CronJob
  container: *key
  finds: [[static-key, fault, AWS_ACCESS_KEY_ID, set env cronjob/app -c app AWS_ACCESS_KEY_ID-]]

- name: a skipped container may have its own key
  account: {<<: *role, podvisa.dev/skip-containers: own}
  pod: {spec: {containers: [{name: app}, {name: own, <<: *key}]}}
  lacks: [container]

- name: keys for which a workload's pods are refused
  template: Deployment
  container: &old-keys {env: [{name: AWS_ACCESS_KEY, value: a}, {name: AWS_SECRET_KEY, value: hunter2}]}
  finds: [[static-key, fault, "pods will be refused: container app sets AWS_ACCESS_KEY", ""]]

- name: keys that are meant
  template: Deployment
  account: {<<: *role, podvisa.dev/own-credentials: app}
  container: *old-keys
  lacks: [container]

- name: a blank variable
  container: {env: [{name: AWS_ROLE_ARN, value: ""}]}

- name: a key that comes by envFrom
  container: {envFrom: [{secretRef: {name: old}}]}
  objects: [{apiVersion: v1, kind: Secret, metadata: {name: old}, data: {AWS_ACCESS_KEY_ID: aHVudGVyMg==}}]
  targets: [pod/app, shop]
  finds: [[static-key, fault, secret/old by envFrom, AWS_ACCESS_KEY_ID]]

- name: a chart's optional Secret that does not exist
  container: &optional
    env:
      - {name: AWS_ACCESS_KEY_ID, valueFrom: {secretKeyRef: {name: aws, key: id, optional: true}}}
      - {name: AWS_SECRET_ACCESS_KEY, valueFrom: {secretKeyRef: {name: aws, key: key, optional: true}}}
  lacks: [container]

- name: a chart's optional Secret that exists
  container: *optional
  objects: [{apiVersion: v1, kind: Secret, metadata: {name: aws}, data: {id: QUtJQQ==, key: aHVudGVyMg==}}]
  finds: [[static-key, fault, AWS_ACCESS_KEY_ID, replace --force]]

- name: a secret in the place of a path is not printed
  container: {env: [{name: AWS_WEB_IDENTITY_TOKEN_FILE, valueFrom: {secretKeyRef: {name: mine, key: file}}}]}
  objects: [{apiVersion: v1, kind: Secret, metadata: {name: mine}, data: {file: aHVudGVyMg==}}]
  finds: [[token-file, fault, "secret/mine, not shown", replace --force]]

- name: a container with a store and keys of its own keeps them
  pod: {metadata: {annotations: {podvisa.dev/own-credentials: app}}}
  container:
    env:
      - {name: AWS_ACCESS_KEY_ID, value: a}
      - {name: AWS_SECRET_ACCESS_KEY, value: hunter2}
      - {name: AWS_ENDPOINT_URL, value: "http://minio:9000"}
  lacks: [static-key]

- name: a key file beside Google
  account: *google
  container: {env: [{name: GOOGLE_APPLICATION_CREDENTIALS, value: /key.json}]}
  finds: [[static-key, fault, GOOGLE_APPLICATION_CREDENTIALS, replace --force]]

- name: a proxy would get the calls for the sidecar
  account: &sidecar {<<: *google, podvisa.dev/gcp-mode: metadata}
  container: &proxy {env: [{name: HTTP_PROXY, value: "http://proxy:3128"}]}
  finds: [[proxy, warning, HTTP_PROXY, ""]]

- name: a proxy with no sidecar
  account: *google
  container: *proxy
  finds: [[config-map, passed, holds the files, ""]]
  lacks: [proxy]

- name: gcloud on a read-only root
  account: *google
  container: {command: [gcloud, auth, list], securityContext: {readOnlyRootFilesystem: true}}
  finds: [[writable-folder, warning, CLOUDSDK_CONFIG, ""]]

- name: Azure's CLI does not sign in by itself
  account: &azure {azure.workload.identity/client-id: 11111111-2222-3333-4444-555555555555}
  container: {command: [sh, -c, az keyvault list]}
  finds: [[sign-in, warning, az login, ""]]

- name: a folder of CAs and a binary file are not missing
  objects: [{apiVersion: v1, kind: ConfigMap, metadata: {name: ca}, binaryData: {ca: /w==}}]
  pod:
    spec:
      volumes: [{name: ca, configMap: {name: ca, items: [{key: ca, path: ca.der}, {key: ca, path: more/ca.der}]}}]
      containers:
        - {name: a, env: [{name: AWS_CA_BUNDLE, value: /certs}], volumeMounts: &certs [{name: ca, mountPath: /certs}]}
        - {name: b, env: [{name: AWS_CA_BUNDLE, value: /certs/ca.der}], volumeMounts: *certs}
        - {name: c, env: [{name: AWS_CA_BUNDLE, value: /certs/more}], volumeMounts: *certs}
  lacks: [ca-bundle]

- name: plain federation with no project
  config: {}
  template: Deployment
  account: &plain
    cloud.google.com/workload-identity-provider: projects/42/locations/global/workloadIdentityPools/pool/providers/edge
  finds: [[project, warning, gcp.projectId, ""]]

- name: an account's email shows its project
  config: {}
  template: Deployment
  account: {<<: *plain, cloud.google.com/service-account-email: reporter@acme-fleet.iam.gserviceaccount.com}
  lacks: [project]

- name: the user's ConfigMap is missing
  account: {podvisa.dev/gcp-config-map: mine}
  targets: [pod/app, serviceaccount/app, shop]
  finds: [[config-map, fault, missing, create configmap mine]]

- name: the sidecar does not start
  account: *sidecar
  status:
    initContainerStatuses:
      - &waiting {name: podvisa-metadata, image: private/app, imageID: "", ready: false, restartCount: 0, state: {waiting: {reason: ErrImagePull}}}
  finds: [[sidecar, fault, ErrImagePull, sidecar.image]]

- name: a failed verifier is quoted while it waits to be tried again
  account: &verify {<<: *role, podvisa.dev/verify: "true"}
  status:
    initContainerStatuses:
      - <<: *waiting
        name: podvisa-verify
        state: {waiting: {reason: CrashLoopBackOff}}
        lastState: &failed {terminated: {exitCode: 1, message: "aws: cannot reach STS\e[2J"}}
  finds: [[verify, fault, '> aws: cannot reach STS\u{1b}', ""]]

- name: a verifier that has worked since
  account: *verify
  status:
    initContainerStatuses: [{<<: *waiting, name: podvisa-verify, state: {terminated: {exitCode: 0}}, lastState: *failed}]
  finds: [[verify, passed, signed in, ""]]

- name: an image pull is not the pod's sign-in
  status: {containerStatuses: [{<<: *waiting, name: app}]}
  targets: [pod/app, shop]
  finds: [[image-pull, fault, the node's identity, imagePullSecrets]]

- name: the trust policy names another namespace
  rule:
    Statement:
      - &web
        Effect: Allow
        Principal: {Federated: "arn:aws:iam::111122223333:oidc-provider/oidc.example.com"}
        Action: sts:AssumeRoleWithWebIdentity
        Condition: {StringEquals: {"oidc.example.com:sub": "system:serviceaccount:prod:app"}}
  finds:
    - [rule, fault, "the rule: system:serviceaccount:prod:app\n  the pod:  system:serviceaccount:shop:app", update-assume-role-policy]

- name: the trust policy pins nothing
  rule: {Statement: [{<<: *web, Condition: {}}]}
  finds: [[rule, fault, any ServiceAccount of this cluster, ""]]

- name: a subject prefix is only advice
  rule:
    Statement:
      - <<: *web
        Condition: {StringLike: {"oidc.example.com:sub": "system:serviceaccount:shop:a*", "oidc.example.com:aud": sts.amazonaws.com}}
  finds: [[rule, warning, every subject like, ""]]

- name: an audience that is not pinned is only advice
  rule: {Statement: [{<<: *web, Condition: {StringEquals: {"oidc.example.com:sub": "system:serviceaccount:shop:app"}}}]}
  finds: [[rule, warning, does not pin aud, ""]]

- name: a subject under the audience's key
  rule: {Statement: [{<<: *web, Condition: {StringEquals: {"oidc.example.com:aud": "system:serviceaccount:shop:app"}}}]}
  finds: [[rule, fault, "the audience differs\n  the rule: system:serviceaccount:shop:app", update-assume-role-policy]]

- name: a source ARN that names the association, and not the cluster
  account: &agent {podvisa.dev/aws-pod-identity: "true"}
  rule:
    Statement:
      - &eks
        Effect: Allow
        Principal: {Service: pods.eks.amazonaws.com}
        Action: ["sts:AssumeRole", "sts:TagSession"]
        Condition: {ArnLike: {"aws:SourceArn": "arn:aws:eks:*:111122223333:podidentityassociation/edge/*"}}
  finds: [[rule, fault, "aws:SourceArn", aws iam]]

- name: a source ARN that may be this cluster's
  account: *agent
  rule: {Statement: [{<<: *eks, Condition: {ArnLike: {"aws:SourceArn": "arn:aws:eks:*:111122223333:cluster/edge"}}}]}
  finds: [[rule, not-run, "aws:SourceArn", ""]]
  isInconclusive: true

- name: a second role that does not let Pod Identity pass its tags on
  account: {<<: *agent, podvisa.dev/aws-assume-role: "arn:aws:iam::444455556666:role/second"}
  rule:
    Role:
      Arn: arn:aws:iam::444455556666:role/second
      AssumeRolePolicyDocument:
        Statement: [{Effect: Allow, Principal: {AWS: "arn:aws:iam::111122223333:role/app"}, Action: "sts:AssumeRole"}]
  finds: [[rule, fault, "sts:TagSession", --role-name=second]]

- name: a federated credential with an audience of its own
  account: *azure
  rule: [{issuer: "https://oidc.example.com", subject: "system:serviceaccount:shop:app", audiences: [example.com]}]
  finds: [[rule, fault, the audience differs, azure.audience]]

- name: on GKE the issuer gives the pool, and the grant is for another
  config: {}
  issuer: &gke https://container.googleapis.com/v1/projects/acme-fleet/locations/us-east1/clusters/a
  account: &reader {iam.gke.io/gcp-service-account: reader@team-data.iam.gserviceaccount.com}
  objects: &nodes [{kind: Node, metadata: {name: gke, labels: {cloud.google.com/gke-nodepool: pool}}}]
  rule: {bindings: [{members: ["serviceAccount:team-data.svc.id.goog[shop/app]"], role: roles/iam.workloadIdentityUser}]}
  finds: [[rule, fault, "team-data.svc.id.goog[shop/app]", "acme-fleet.svc.id.goog[shop/app]"]]

- name: on GKE the grant is for the issuer's pool
  config: {}
  issuer: *gke
  account: *reader
  objects: *nodes
  rule: {bindings: [{members: ["serviceAccount:acme-fleet.svc.id.goog[shop/app]"], role: roles/iam.workloadIdentityUser}]}
  finds: [[rule, passed, admits the pod, ""]]

- name: on GKE a Google account trusts the pod, which lacks the annotation
  config: {}
  issuer: *gke
  account: {}
  objects: *nodes
  rule: {bindings: [{members: ["serviceAccount:acme-fleet.svc.id.goog[shop/app]"], role: roles/iam.workloadIdentityUser}]}
  finds: [[rule, fault, iam.gke.io/gcp-service-account, ""]]

- name: on GKE a pod with no annotation may only create an account's tokens
  config: {}
  issuer: *gke
  account: {}
  objects: *nodes
  rule: {bindings: [{members: ["serviceAccount:acme-fleet.svc.id.goog[shop/app]"], role: roles/iam.serviceAccountTokenCreator}]}
  finds: [[rule, warning, only to act as a Google account, ""]]

- name: a tool takes the account that the policy belongs to
  account: {podvisa.dev/gcp: "true"}
  container: {env: [{name: GOOGLE_IMPERSONATE_SERVICE_ACCOUNT, value: reader@acme-fleet.iam.gserviceaccount.com}]}
  rule: {bindings: [{members: ["serviceAccount:acme-fleet.svc.id.goog[shop/app]"], role: roles/iam.workloadIdentityUser}]}
  finds: [[rule, passed, admits the pod, ""]]

- name: on GKE a key is left over
  config: {}
  issuer: *gke
  account: *reader
  objects: *nodes
  container: {env: [{name: GOOGLE_APPLICATION_CREDENTIALS, value: /key/key.json}], volumeMounts: [{name: key, mountPath: /key}]}
  pod: {spec: {volumes: [{name: key, secret: {secretName: key}}]}}
  targets: [pod/app, shop]
  finds: [[static-key, fault, prefer to the identity, replace --force]]

- name: a token's variable names its folder
  account: {}
  container:
    env: [{name: AWS_ROLE_ARN, value: "arn:aws:iam::111122223333:role/own"}, {name: AWS_WEB_IDENTITY_TOKEN_FILE, value: /own}]
    volumeMounts: [{name: own, mountPath: /own}]
  pod: {spec: {volumes: [{name: own, projected: {sources: [{serviceAccountToken: {path: token, audience: sts.amazonaws.com}}]}}]}}
  finds: [[token-file, fault, which is a folder, ""]]

- name: on GKE a pod with no annotation is a principal of the issuer's pool
  config: {}
  issuer: *gke
  account: {}
  objects: *nodes
  rule:
    bindings:
      - members: [principal://iam.googleapis.com/projects/7/locations/global/workloadIdentityPools/team-data.svc.id.goog/subject/ns/shop/sa/app]
        role: roles/storage.objectViewer
  finds: [[rule, fault, acme-fleet.svc.id.goog, gcloud]]

- name: a fleet pod that was wired by hand, where podvisa knows nothing of Google
  config: {}
  account: {}
  objects: &adc
    - apiVersion: v1
      kind: ConfigMap
      metadata: {name: adc}
      data:
        file: |
          {"type": "external_account", "token_url": "https://sts.googleapis.com/v1/token", "credential_source": {"file": "/google/token"},
           "audience": "identitynamespace:acme-fleet.svc.id.goog:https://gkehub.googleapis.com/projects/acme-fleet/locations/global/memberships/edge-9",
           "service_account_impersonation_url": "https://iamcredentials.googleapis.com/v1/projects/-/serviceAccounts/reader@acme-fleet.iam.gserviceaccount.com:generateAccessToken"}
  container: &reads-adc
    env: [{name: GOOGLE_APPLICATION_CREDENTIALS, value: /google/file}]
    volumeMounts: [{name: own, mountPath: /google}]
  pod: &fleet-token
    spec: {volumes: [{name: own, projected: {sources: [{serviceAccountToken: {path: token, audience: acme-fleet.svc.id.goog}}, {configMap: {name: adc}}]}}]}
  rule: {bindings: [{members: ["serviceAccount:acme-fleet.svc.id.goog[shop/app]"], role: roles/iam.workloadIdentityUser}]}
  finds: [[account, passed, "brings its own gcp: reader@acme-fleet", ""], [rule, passed, admits the pod, ""]]

- name: its token has another audience than its file's pool
  targets: [pod/app, shop]
  config: {}
  account: {}
  objects: *adc
  container: *reads-adc
  pod:
    spec: {volumes: [{name: own, projected: {sources: [{serviceAccountToken: {path: token, audience: other.svc.id.goog}}, {configMap: {name: adc}}]}}]}
  finds: [[token-file, fault, other.svc.id.goog, ""]]

- name: its file has the token's audience in place of its own
  targets: [pod/app, shop]
  config: {}
  account: {}
  objects:
    - apiVersion: v1
      kind: ConfigMap
      metadata: {name: adc}
      data: {file: '{"type": "external_account", "audience": "acme-fleet.svc.id.goog", "credential_source": {"file": "/google/token"}}'}
  container: *reads-adc
  pod: *fleet-token
  finds: [[own-file, fault, "identitynamespace:POOL:PROVIDER", ""]]

- name: its file names a provider by the project's ID
  config: {}
  account: {}
  objects:
    - apiVersion: v1
      kind: ConfigMap
      metadata: {name: adc}
      data:
        file: |
          {"type": "external_account", "credential_source": {"file": "/google/token"},
           "audience": "//iam.googleapis.com/projects/acme/locations/global/workloadIdentityPools/pool/providers/edge"}
  container: *reads-adc
  pod: *fleet-token
  finds: [[own-file, fault, projects/NUMBER, ""]]

- name: its file's address for impersonation is cut short
  config: {}
  account: {}
  objects:
    - apiVersion: v1
      kind: ConfigMap
      metadata: {name: adc}
      data:
        file: |
          {"type": "external_account", "credential_source": {"file": "/google/token"}, "audience": "identitynamespace:acme-fleet.svc.id.goog:https://hub",
           "service_account_impersonation_url": "https://iamcredentials.googleapis.com/v1/projects/-/serviceAccounts/reader@acme-fleet.iam.gserviceaccount.com"}
  container: *reads-adc
  pod: *fleet-token
  finds: [[own-file, fault, ":generateAccessToken", ""]]

- name: a tenant cannot compare its file with the config
  config: {}
  isTenant: true
  account: {}
  objects: *adc
  container: *reads-adc
  pod: *fleet-token
  finds: [[account, not-run, are this cluster's, ""]]

- name: a tenant passes a rule of a provider that only the config declares
  config: {}
  isTenant: true
  rule: {bound_audiences: [vault]}
  finds: [[rule, not-run, Pass --config, ""]]
  isInconclusive: true

- name: its file has another membership than the config
  account: {}
  objects: *adc
  container: *reads-adc
  pod: *fleet-token
  finds: [[own-file, fault, edge-9, ""]]

- name: an AWS pod that was wired by hand has another audience than its role takes
  account: {}
  container:
    env:
      - {name: AWS_ROLE_ARN, value: "arn:aws:iam::111122223333:role/own"}
      - {name: AWS_WEB_IDENTITY_TOKEN_FILE, value: /own/token}
    volumeMounts: &own [{name: own, mountPath: /own}]
  pod: &own-token {spec: {volumes: [{name: own, projected: {sources: [{serviceAccountToken: {path: token, audience: mine}}]}}]}}
  rule:
    Statement:
      - Effect: Allow
        Principal: {Federated: "arn:aws:iam::111122223333:oidc-provider/oidc.example.com"}
        Action: sts:AssumeRoleWithWebIdentity
        Condition: {StringEquals: {"oidc.example.com:sub": "system:serviceaccount:shop:app", "oidc.example.com:aud": sts.amazonaws.com}}
  finds: [[rule, fault, mine, role/own]]

- name: an Azure pod that was wired by hand names a token that it does not have
  config: {}
  account: {}
  container:
    env:
      - {name: AZURE_CLIENT_ID, value: 11111111-2222-3333-4444-555555555555}
      - {name: AZURE_TENANT_ID, value: 99999999-2222-3333-4444-555555555555}
      - {name: AZURE_FEDERATED_TOKEN_FILE, value: /own/azure-token}
    volumeMounts: *own
  pod: *own-token
  finds: [[token-file, fault, none of its mounts holds, ""]]

- name: a pod that was wired by hand also has keys
  account: {}
  container:
    env:
      - &own-role {name: AWS_ROLE_ARN, value: "arn:aws:iam::111122223333:role/own"}
      - &own-path {name: AWS_WEB_IDENTITY_TOKEN_FILE, value: /own/token}
      - {name: AWS_ACCESS_KEY_ID, value: hunter2}
      - {name: AWS_SECRET_ACCESS_KEY, value: hunter2}
    volumeMounts: *own
  pod: *own-token
  finds: [[static-key, fault, AWS SDKs prefer, AWS_ACCESS_KEY_ID]]

- name: its role is a bare name, which only an annotation may be
  targets: [pod/app, shop]
  account: {}
  container: {env: [{name: AWS_ROLE_ARN, value: uploader}, *own-path], volumeMounts: *own}
  pod: *own-token
  finds: [[variable, fault, "sets AWS_ROLE_ARN to a text that is not a role's ARN", ""]]

- name: the same text may be right for an STS of its own
  account: {}
  container:
    env: [{name: AWS_ROLE_ARN, value: uploader}, *own-path, {name: AWS_ENDPOINT_URL_STS, value: "https://store.example.com"}]
    volumeMounts: *own
  pod: *own-token
  lacks: [variable]
  isInconclusive: true

- name: a Google file that was written by hand is not JSON
  account: {}
  objects: [{apiVersion: v1, kind: ConfigMap, metadata: {name: adc}, data: {file: '{"type": "external_account",}'}}]
  container: *reads-adc
  pod: *fleet-token
  finds: [[own-file, fault, is not JSON, ""]]

- name: a look at the namespace finds it too, where the file and the token have a volume each
  account: {}
  targets: [shop]
  objects: [{apiVersion: v1, kind: ConfigMap, metadata: {name: adc}, data: {file: '{"type": "external_account",}'}}]
  container:
    env: [{name: GOOGLE_APPLICATION_CREDENTIALS, value: /adc/file}]
    volumeMounts: [{name: adc, mountPath: /adc}, {name: token, mountPath: /token}]
  pod:
    spec:
      volumes:
      - {name: adc, configMap: {name: adc}}
      - {name: token, projected: {sources: [{serviceAccountToken: {path: token, audience: acme.svc.id.goog}}]}}
  finds: [[own-file, fault, is not JSON, ""]]

- name: it lacks its audience
  account: {}
  objects: [{apiVersion: v1, kind: ConfigMap, metadata: {name: adc}, data: {file: '{"type": "external_account"}'}}]
  container: *reads-adc
  pod: *fleet-token
  finds: [[own-file, fault, has no audience, ""]]

- name: its ConfigMap has it under another key
  account: {}
  objects: [{apiVersion: v1, kind: ConfigMap, metadata: {name: adc}, data: {config: "{}"}}]
  container: *reads-adc
  pod: *fleet-token
  finds: [[own-file, fault, which its volume lacks, ""]]

- name: its token has an unusual audience, and there is no rule to compare it with
  account: {}
  container: &wired-aws {env: [*own-role, *own-path], volumeMounts: *own}
  pod: *own-token
  finds: [[token-file, warning, '"mine" and not for sts.amazonaws.com', ""]]

- name: its second container has another role, for which the rule is
  account: {}
  pod:
    spec:
      containers:
        - {name: app, env: [*own-role, *own-path], volumeMounts: *own}
        - {name: second, env: [{name: AWS_ROLE_ARN, value: "arn:aws:iam::111122223333:role/second"}, *own-path], volumeMounts: *own}
      volumes: [{name: own, projected: {sources: [{serviceAccountToken: {path: token, audience: mine}}]}}]
  rule:
    Role:
      Arn: arn:aws:iam::111122223333:role/second
      AssumeRolePolicyDocument:
        Statement:
          - Effect: Allow
            Principal: {Federated: "arn:aws:iam::111122223333:oidc-provider/oidc.example.com"}
            Action: sts:AssumeRoleWithWebIdentity
            Condition: {StringEquals: {"oidc.example.com:sub": "system:serviceaccount:shop:app", "oidc.example.com:aud": mine}}
  finds: [[rule, passed, admits the pod, ""]]

- name: its token is the API server's
  account: {}
  container: *wired-aws
  pod: {spec: {volumes: [{name: own, projected: {sources: [{serviceAccountToken: {path: token}}]}}]}}
  finds: [[token-file, fault, for the API server, ""]]

- name: it names the usual path, and mounts nothing there
  account: {}
  container:
    env: [*own-role, {name: AWS_WEB_IDENTITY_TOKEN_FILE, value: /var/run/secrets/eks.amazonaws.com/serviceaccount/token}]
  finds: [[token-file, fault, none of its mounts holds, ""]]

- name: an Azure pod has a token for another audience at the usual path
  account: {}
  container: &wired-azure
    env:
      - {name: AZURE_CLIENT_ID, value: 11111111-2222-3333-4444-555555555555}
      - {name: AZURE_TENANT_ID, value: 99999999-2222-3333-4444-555555555555}
      - {name: AZURE_FEDERATED_TOKEN_FILE, value: /var/run/secrets/azure/tokens/azure-identity-token}
    volumeMounts: [{name: own, mountPath: /var/run/secrets/azure/tokens}]
  pod: {spec: {volumes: [{name: own, projected: {sources: [{serviceAccountToken: {path: azure-identity-token, audience: mine}}]}}]}}
  rule: &credentials [{name: app, issuer: "https://oidc.example.com", subject: "system:serviceaccount:shop:app", audiences: ["api://AzureADTokenExchange"]}]
  finds: [[token-file, warning, '"mine" and not for api://AzureADTokenExchange', ""]]
  isInconclusive: true

- name: it has the right token there
  account: {}
  container: *wired-azure
  pod: {spec: {volumes: [{name: own, projected: {sources: [{serviceAccountToken: {path: azure-identity-token, audience: "api://AzureADTokenExchange"}}]}}]}}
  rule: *credentials
  finds: [[rule, passed, admits the pod, ""]]
  lacks: [container]

- name: a file for plain federation has the token's audience for its own
  config: {}
  account: {}
  objects:
    - apiVersion: v1
      kind: ConfigMap
      metadata: {name: adc}
      data:
        file: |
          {"type": "external_account", "credential_source": {"file": "/google/token"},
           "audience": "https://iam.googleapis.com/projects/7/locations/global/workloadIdentityPools/pool/providers/edge"}
  container: *reads-adc
  pod: &plain-token
    spec:
      volumes:
        - name: own
          projected:
            sources:
              - serviceAccountToken: {path: token, audience: "https://iam.googleapis.com/projects/7/locations/global/workloadIdentityPools/pool/providers/edge"}
              - configMap: {name: adc}
  finds: [[own-file, fault, "starts with https:", ""]]

- name: its token is for another provider than its file
  config: {}
  account: {}
  objects:
    - apiVersion: v1
      kind: ConfigMap
      metadata: {name: adc}
      data:
        file: |
          {"type": "external_account", "credential_source": {"file": "/google/token"},
           "audience": "//iam.googleapis.com/projects/7/locations/global/workloadIdentityPools/pool/providers/core"}
  container: *reads-adc
  pod: *plain-token
  finds: [[token-file, warning, is for another provider, ""]]

- name: a Google file takes the token for another kind, and for JSON
  config: {}
  account: {}
  objects:
    - apiVersion: v1
      kind: ConfigMap
      metadata: {name: adc}
      data:
        file: |
          {"type": "external_account", "subject_token_type": "jwt", "credential_source": {"file": "/google/token", "format": {"type": "json"}},
           "audience": "//iam.googleapis.com/projects/7/locations/global/workloadIdentityPools/pool/providers/edge"}
  container: *reads-adc
  pod: *plain-token
  finds: [[own-file, fault, subject_token_type, ""], [own-file, fault, reads the token as JSON, ""]]

- name: a pod with a relay
  config: &relays {aws: {region: eu-west-1}, relays: {orders: {protocol: postgres, address: "db:5432", signIn: aws}}}
  account: &relayed {<<: *role, relays.podvisa.dev/orders: shop}
  targets: [pod/app]
  finds: [[account, passed, "shop at db:5432", ""], [pod, passed, has what its ServiceAccount asks for, ""]]
  lacks: [container]

- name: the relay's user has changed
  config: *relays
  account: *relayed
  later: {<<: *relayed, relays.podvisa.dev/orders: stock}
  finds: [[pod, fault, an earlier identity, replace --force]]

- name: a relay without the identity that it signs in with
  config: *relays
  account: *relayed
  later: {relays.podvisa.dev/orders: shop}
  targets: [serviceaccount/app]
  finds: [[value, fault, the relay signs in with an AWS identity, edit serviceaccount/app]]

- name: a template that still names the database
  config: *relays
  account: *relayed
  template: Deployment
  container: {env: [{name: PGHOST, value: db}]}
  finds: [[own-identity, warning, which wins over 127.0.0.1, ""]]

- name: Vault's sidecar gives the only VAULT_TOKEN
  config: {providers: {vault: {preset: vault, url: "https://vault"}}}
  account: {providers.podvisa.dev/vault: app, podvisa.dev/vault-mode: metadata}
  targets: [pod/app]
  finds: [[pod, passed, has what its ServiceAccount asks for, ""]]
  lacks: [container]

- name: a pod that asks for no relay has a database of its own
  config: *relays
  container: {env: [{name: PGHOST, value: db}, {name: PGUSER, value: shop}]}
  lacks: [container]
