# Rules as the clouds print them, with what `doctor --rule` and `identities --rule` say of shop/app.
# The issuer is https://oidc.example.com/id/1, and the ServiceAccount asks every provider.
- name: a role that pins both claims
  verdict: admits
  rule:
    Statement:
      - &web
        Effect: Allow
        Principal: {Federated: "arn:aws:iam::111122223333:oidc-provider/oidc.example.com/id/1"}
        Action: sts:AssumeRoleWithWebIdentity
        Condition:
          StringEquals: {"oidc.example.com/id/1:sub": "system:serviceaccount:shop:app", "oidc.example.com/id/1:aud": sts.amazonaws.com}
- name: a role for another subject
  verdict: refuses
  rule: {Statement: [{<<: *web, Condition: {StringEquals: {"oidc.example.com/id/1:sub": "system:serviceaccount:shop:api"}}}]}
- name: a role for a namespace
  verdict: wide
  rule: {Statement: [{<<: *web, Condition: {StringLike: {"oidc.example.com/id/1:sub": "system:serviceaccount:shop:*"}}}]}
- name: a role for the whole cluster
  verdict: wide
  rule: {Statement: [{<<: *web, Condition: {}}]}
- name: a role whose Deny is all that pins the subject
  verdict: admits
  rule:
    Statement:
      - {<<: *web, Condition: {StringEquals: {"oidc.example.com/id/1:aud": sts.amazonaws.com}}}
      - {<<: *web, Effect: Deny, Condition: {StringNotEquals: {"oidc.example.com/id/1:sub": "system:serviceaccount:shop:app"}}}
- name: a role that denies everyone
  verdict: refuses
  rule: {Statement: [*web, {Effect: Deny, Principal: "*", Action: "sts:*"}]}
- name: a role whose subject has a policy variable
  verdict: not judged
  rule: {Statement: [{<<: *web, Condition: {StringEquals: {"oidc.example.com/id/1:sub": "${aws:PrincipalTag/who}"}}}]}
- name: a role that also trusts every AWS account
  verdict: wide
  rule: {Statement: [*web, &anyone {Effect: Allow, Principal: {AWS: "*"}, Action: sts:AssumeRole}]}
- name: a role that also trusts every token of another issuer
  verdict: wide
  rule: {Statement: [*web, &github {<<: *web, Principal: {Federated: "arn:aws:iam::111122223333:oidc-provider/ci.example.com"}, Condition: {}}]}
- name: a role that also trusts one subject of another issuer
  verdict: admits
  rule: {Statement: [*web, {<<: *github, Condition: {StringLike: {"ci.example.com:sub": "repo:acme/app:*"}}}]}
- name: a second role that trusts every AWS account
  verdict: wide
  rule: {Arn: &second "arn:aws:iam::444455556666:role/second", AssumeRolePolicyDocument: {Statement: [*anyone]}}
- name: a second role that trusts whoever knows the external ID
  verdict: wide
  rule:
    Arn: *second
    AssumeRolePolicyDocument: {Statement: [{<<: *anyone, Condition: {StringEquals: {"sts:ExternalId": id-1}}}]}
- name: a second role that trusts an organisation
  verdict: not judged
  rule:
    Arn: *second
    AssumeRolePolicyDocument: {Statement: [{<<: *anyone, Condition: {StringEquals: {"aws:PrincipalOrgID": o-1}}}]}

- name: a Google account for the ServiceAccount
  verdict: admits
  rule: {bindings: [&google {role: roles/iam.workloadIdentityUser, members: ["serviceAccount:acme.svc.id.goog[shop/app]"]}]}
- name: a Google account for another
  verdict: refuses
  rule: {bindings: [{<<: *google, members: ["serviceAccount:acme.svc.id.goog[shop/api]"]}]}
- name: a Google account that it may only attach to machines
  verdict: refuses
  rule: {bindings: [{<<: *google, role: roles/iam.serviceAccountUser}]}
- name: a Google account under a condition
  verdict: not judged
  rule: {bindings: [{<<: *google, condition: {expression: x}}]}
- name: a Google account for all users too
  verdict: wide
  rule: {bindings: [{<<: *google, members: ["serviceAccount:acme.svc.id.goog[shop/app]", allUsers]}]}
- name: a Google account for all who have signed in too
  verdict: wide
  rule: {bindings: [{<<: *google, members: ["serviceAccount:acme.svc.id.goog[shop/app]", allAuthenticatedUsers]}]}
- name: a Google account for a namespace
  verdict: wide
  rule: {bindings: [{<<: *google, members: ["principalSet://iam.googleapis.com/projects/42/locations/global/workloadIdentityPools/acme.svc.id.goog/namespace/shop"]}]}
- name: a Google account whose keys the whole pool may make
  verdict: wide
  rule:
    bindings:
      - *google
      - {role: roles/iam.serviceAccountKeyAdmin, members: ["principalSet://iam.googleapis.com/projects/42/locations/global/workloadIdentityPools/acme.svc.id.goog/*"]}
- name: a Google account for a mapped attribute
  verdict: not judged
  rule: {bindings: [{<<: *google, members: ["principalSet://iam.googleapis.com/projects/42/locations/global/workloadIdentityPools/acme.svc.id.goog/attribute.team/shop"]}]}

- name: an Azure credential for the ServiceAccount
  verdict: admits
  rule: [&azure {issuer: "https://oidc.example.com/id/1", subject: "system:serviceaccount:shop:app", audiences: ["api://AzureADTokenExchange"]}]
- name: an Azure credential whose issuer ends in a slash
  verdict: refuses
  rule: [{<<: *azure, issuer: "https://oidc.example.com/id/1/"}]
- name: an Azure credential with an expression
  verdict: not judged
  rule: [{<<: *azure, subject: null, claimsMatchingExpression: {value: x}}]

- name: a Vault role for the ServiceAccount
  verdict: admits
  rule: &vault {bound_audiences: [vault], bound_claims_type: glob, bound_claims: {sub: "system:serviceaccount:shop:app"}}
- name: a Vault role for any subject
  verdict: wide
  rule: {<<: *vault, bound_claims: {sub: "*"}}
- name: a Vault role for a namespace
  verdict: wide
  rule: {<<: *vault, bound_claims: {/kubernetes.io/namespace: shop}}
- name: a Vault role whose other claims narrow its subject
  verdict: admits
  rule: {<<: *vault, bound_claims: {sub: "*", /kubernetes.io/namespace: shop, /kubernetes.io/serviceaccount/name: app}}
- name: a Vault role for people
  verdict: refuses
  rule: {<<: *vault, role_type: oidc}
- name: a Vault role with a claim whose value podvisa does not know
  verdict: not judged
  rule: {<<: *vault, bound_claims: {sub: "system:serviceaccount:shop:app", /kubernetes.io/node/name: a}}
- name: a Vault role that only such a claim narrows
  verdict: not judged
  rule: {<<: *vault, bound_claims: {/kubernetes.io/serviceaccount/uid: a}}
- name: a Vault role that binds a claim of Kubernetes' old tokens
  verdict: refuses
  rule: {<<: *vault, bound_claims: {kubernetes.io/serviceaccount/namespace: shop}}
- name: a Vault role that names its users by their email
  verdict: refuses
  rule: {<<: *vault, user_claim: email}
- name: a Vault role that names them by a pointer
  verdict: admits
  rule: {<<: *vault, user_claim: /kubernetes.io/serviceaccount/name, user_claim_json_pointer: true, groups_claim: ""}
- name: a Vault role that does not take that for a pointer
  verdict: refuses
  rule: {<<: *vault, user_claim: /kubernetes.io/serviceaccount/name, user_claim_json_pointer: false}
- name: a Vault role that wants groups
  verdict: refuses
  rule: {<<: *vault, groups_claim: groups}
- name: a Vault role with no audience and no subject
  verdict: refuses
  rule: {bound_audiences: null}
- name: a Vault role that pins only the issuer
  verdict: wide
  rule: {<<: *vault, bound_claims: {iss: "https://oidc.example.com/id/1"}}
- name: a Vault role that pins only the audience, and any pod's name
  verdict: wide
  rule: {<<: *vault, bound_claims: {aud: vault, /kubernetes.io/pod/name: "*"}}
- name: a Vault role that pins the issuer, and the subject by a pointer
  verdict: admits
  rule: {<<: *vault, bound_claims: {iss: "https://oidc.example.com/*", /sub: "system:serviceaccount:shop:app"}}
- name: a Vault role for everyone in another cluster
  verdict: refuses
  rule: {<<: *vault, bound_claims: {iss: "https://oidc.example.com/id/2"}}
- name: a Vault role that looks for the namespace in the wrong place
  verdict: refuses
  rule: {<<: *vault, bound_claims: {/kubernetes.io/serviceaccount/namespace: shop}}
- name: a Vault role that names its users by a list
  verdict: refuses
  rule: {<<: *vault, user_claim: aud}
