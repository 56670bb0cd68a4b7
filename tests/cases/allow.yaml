# `allow`: who may ask for what.
- name: a role that the namespace is allowed
  config: &config
    gcp: {pool: acme.svc.id.goog, identityProvider: i}
    azure: {tenantId: tenant}
    aws: {accountId: "111122223333", endpoints: [{roles: ["arn:minio:*"], kind: minio, url: "https://minio", audience: minio}]}
    providers:
      vault: {preset: vault, url: "https://vault"}
      billing: {audience: billing, env: {ACCOUNT: "{value}", TEAM: "{team}"}, defaults: {team: ""}}
    allow:
      - namespaces: ["sho*"]
        identities:
          aws: ["arn:aws:iam::111122223333:role/{namespace}-*"]
          gcp: ["{namespace}-{serviceAccount}@acme.iam.gserviceaccount.com"]
          azure: [11111111-AAAA-2222-3333-444444444444]
          vault: ["{namespace}-*"]
          billing: [acct-7, team=shop]
      - namespaces: [shop]
        identities:
          aws: ["arn:minio:iam:::role/MHR2BeH2-q1dHO2yx5U9Mf-tP9Q"]
  account: &allowed {eks.amazonaws.com/role-arn: "arn:aws:iam::111122223333:role/shop-app"}
  has: [role/shop-app]

- {name: a bare name is judged as its whole ARN, config: *config, account: {eks.amazonaws.com/role-arn: shop-app}, has: [role/shop-app]}
- {name: a pod that asks for nothing, config: *config, adds: [], guard: admits}

- name: another role
  config: *config
  account: {eks.amazonaws.com/role-arn: &admin "arn:aws:iam::111122223333:role/admin"}
  refused: >-
    eks.amazonaws.com/role-arn on ServiceAccount shop/app is "arn:aws:iam::111122223333:role/admin"; allow in podvisa's config
    gives the namespace shop only arn:aws:iam::111122223333:role/shop-*, arn:minio:

- {name: another namespace's role, config: *config, namespace: shower, account: *allowed, refused: "only arn:aws:iam::111122223333:role/shower-*."}
- {name: a namespace that no entry has, config: *config, namespace: other, account: *allowed, refused: gives the namespace other nothing of aws}
- {name: a second role, config: *config, account: {<<: *allowed, podvisa.dev/aws-assume-role: *admin}, refused: aws-assume-role on}
- {name: a profile, config: *config, account: {<<: *allowed, podvisa.dev/aws-profiles: "a=shop-a, b=admin"}, refused: 'role/admin" added'}
- {name: an audience of its own, config: *config, account: {<<: *allowed, eks.amazonaws.com/audience: vault}, refused: '"audience=vault" added'}
- {name: the audience that it gets anyway, config: *config, account: {<<: *allowed, eks.amazonaws.com/audience: sts.amazonaws.com}, has: [role/shop-app]}
- {name: Pod Identity, config: *config, account: {podvisa.dev/aws-pod-identity: "true"}, refused: '"EKS Pod Identity" added'}

- name: MinIO's role from a second entry
  config: *config
  account: &minio {eks.amazonaws.com/role-arn: "arn:minio:iam:::role/MHR2BeH2-q1dHO2yx5U9Mf-tP9Q"}
  has: [AWS_ENDPOINT_URL_STS]

- {name: another role of MinIO by its audience, config: *config, account: {<<: *minio, eks.amazonaws.com/audience: admins}, refused: eks.amazonaws.com/audience on}

- name: an allowed identity at each provider
  config: *config
  account: &all
    iam.gke.io/gcp-service-account: shop-app@acme.iam.gserviceaccount.com
    azure.workload.identity/client-id: 11111111-aaaa-2222-3333-444444444444
    providers.podvisa.dev/vault: shop-app
    providers.podvisa.dev/billing: acct-7
    providers.podvisa.dev/billing.team: shop
  pod: &azure {metadata: {labels: {azure.workload.identity/use: "true"}}}
  has: [GOOGLE_APPLICATION_CREDENTIALS, AZURE_CLIENT_ID, VAULT_ROLE=shop-app, TEAM=shop]

- {name: another Google account, config: *config, account: {<<: *all, iam.gke.io/gcp-service-account: admin@acme.iam.gserviceaccount.com}, refused: '"admin@acme.iam.gserviceaccount.com" added'}
- {name: a Google provider of its own, config: *config, account: {<<: *all, cloud.google.com/workload-identity-provider: projects/1/locations/global/workloadIdentityPools/p/providers/k}, refused: workload-identity-provider on}
- name: an audience that Google's provider would then take from every ServiceAccount
  config: &plain
    gcp: {provider: projects/1/locations/global/workloadIdentityPools/p/providers/k, audience: google}
    allow: [{identities: {gcp: ["*@acme.iam.gserviceaccount.com"]}}]
  account: {iam.gke.io/gcp-service-account: &email a@acme.iam.gserviceaccount.com, cloud.google.com/audience: vault}
  refused: '"audience=vault" added'

- {name: Google's configured audience, config: *plain, account: {iam.gke.io/gcp-service-account: *email, cloud.google.com/audience: google}, has: [token google]}
- {name: a credential file of its own, config: *config, account: {<<: *all, podvisa.dev/gcp-config-map: mine}, refused: '"the account in ConfigMap mine" added'}
- {name: a quota project, config: *config, account: {<<: *all, podvisa.dev/gcp-mode: metadata, iam.gke.io/credential-quota-project: rich}, refused: '"projects/rich" added'}
- {name: a principal that its Namespace asks for, config: *config, namespaceAnnotations: {podvisa.dev/gcp: "true"}, refused: podvisa.dev/gcp on Namespace shop}
- {name: another Azure client, config: *config, account: {<<: *all, azure.workload.identity/client-id: other}, pod: *azure, refused: client-id on}
- {name: an Azure client that the application names, config: *config, pod: *azure, refused: the pod asks azure for}
- {name: another Vault role, config: *config, account: {<<: *all, providers.podvisa.dev/vault: admin}, refused: only shop-*}
- {name: another value of a field, config: *config, account: {<<: *all, providers.podvisa.dev/billing.team: finance}, refused: '"team=finance" added'}

- name: what a binding gives
  config: &bound
    allow: []
    bindings: [{annotations: {eks.amazonaws.com/role-arn: *admin}}]
  has: [role/admin]

- {name: an annotation that repeats the binding, config: *bound, account: {eks.amazonaws.com/role-arn: *admin}, has: [role/admin]}
- {name: an annotation that overrides the binding, config: *bound, account: *allowed, refused: nothing of aws}
- {name: a second role beside the binding's first, config: *bound, account: {podvisa.dev/aws-assume-role: "arn:aws:iam::111122223333:role/b"}, refused: aws-assume-role on}

- name: a binding's second role beside an allowed first
  config: {<<: *config, bindings: [{annotations: {podvisa.dev/aws-assume-role: *admin}}]}
  account: *allowed
  has: [role/admin]

- name: what the EKS webhook's list gives
  config: {allow: []}
  eksConfigMap: {shop/app: {RoleARN: *admin}}
  has: [role/admin]
