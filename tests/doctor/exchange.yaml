- name: an egress policy selects the pod
  pod: &labelled {metadata: {labels: {app: app}}}
  objects:
    - &outbound
      kind: NetworkPolicy
      metadata: {name: outbound}
      spec: {podSelector: {matchLabels: {app: app}}, policyTypes: [Egress], egress: [{to: [{ipBlock: {cidr: 0.0.0.0/0}}]}]}
  targets: [pod/app, serviceaccount/app]
  finds: [[egress, warning, NetworkPolicy outbound limits, --target=app -- /podvisa whoami]]

- name: another policy allows everything
  pod: *labelled
  objects: [*outbound, {kind: NetworkPolicy, metadata: {name: open}, spec: {podSelector: {}, policyTypes: [Egress], egress: [{}]}}]
  lacks: [egress]

- name: policies for other pods, and for ingress
  objects: [*outbound, {kind: NetworkPolicy, metadata: {name: inbound}, spec: {podSelector: {}, policyTypes: [Ingress]}}]
  lacks: [egress]

- name: an init container runs before Istio's proxy
  pod: {spec: {initContainers: [{name: istio-validation}, {name: migrate}], containers: &meshed [{name: istio-proxy}, {name: app}]}}
  targets: [pod/app, shop]
  finds: [[mesh, warning, init container migrate runs before istio-proxy, ""]]

- name: one that runs before the traffic is redirected
  pod: {spec: {initContainers: [{name: before}, {name: istio-init}], containers: *meshed}}
  lacks: [mesh]

- name: one that runs after a native proxy
  pod: {spec: {initContainers: [{name: istio-validation}, {name: istio-proxy}, {name: migrate}]}}
  lacks: [mesh]

- name: one that runs before Linkerd's native proxy
  pod: {spec: {initContainers: [{name: migrate}, {name: linkerd-network-validator}, {name: linkerd-proxy}]}}
  finds: [[mesh, warning, init container migrate runs before linkerd-proxy, ""]]

- name: one that is skipped
  pod:
    metadata: {annotations: {podvisa.dev/skip-containers: skipped}}
    spec: {initContainers: [{name: skipped}], containers: *meshed}
  lacks: [mesh]

- name: a pod that was wired by hand has the same obstacles
  account: {}
  pod:
    metadata: {labels: {app: app}}
    spec:
      initContainers:
        - name: migrate
          env: &wiring [{name: AWS_ROLE_ARN, value: "arn:aws:iam::111122223333:role/own"}, {name: AWS_WEB_IDENTITY_TOKEN_FILE, value: /own/token}]
          volumeMounts: &own [{name: own, mountPath: /own}]
      containers: [{name: istio-proxy}, {name: app, env: *wiring, volumeMounts: *own}]
      volumes: [{name: own, projected: {sources: [{serviceAccountToken: {path: token, audience: sts.amazonaws.com}}]}}]
  objects: [*outbound]
  finds:
    - [mesh, warning, init container migrate runs before istio-proxy, ""]
    - [egress, warning, NetworkPolicy outbound limits, ""]

- name: so has a pod that GKE serves
  config: {}
  issuer: https://container.googleapis.com/v1/projects/acme/locations/us-east1/clusters/a
  account: {iam.gke.io/gcp-service-account: reader@acme.iam.gserviceaccount.com}
  pod: {metadata: {labels: {app: app}}, spec: {initContainers: [{name: migrate}], containers: *meshed}}
  objects: [*outbound, {kind: Node, metadata: {name: gke, labels: {cloud.google.com/gke-nodepool: pool}}}]
  finds:
    - [mesh, warning, init container migrate runs before istio-proxy, ""]
    - [egress, warning, NetworkPolicy outbound limits, ""]

- name: a policy that lets nothing out
  objects: [{kind: NetworkPolicy, metadata: {name: closed}, spec: {podSelector: {}, policyTypes: [Egress]}}]
  finds: [[egress, warning, NetworkPolicy closed lets nothing out, whoami]]

- name: an init container that runs as the proxy's user is not redirected
  pod:
    spec:
      initContainers: [{name: migrate, securityContext: {runAsUser: 1337}}]
      containers: *meshed
  lacks: [mesh]

- name: where the proxy has another user, it is
  pod:
    spec:
      initContainers: [{name: migrate, securityContext: {runAsUser: 1337}}]
      containers: [{name: istio-proxy, securityContext: {runAsUser: 1000699999}}, {name: app}]
  finds: [[mesh, warning, init container migrate runs before istio-proxy, ""]]

- name: HTTPS goes past the proxy
  pod:
    metadata: {annotations: {traffic.sidecar.istio.io/excludeOutboundPorts: "5432, 443"}}
    spec: {initContainers: [{name: migrate}], containers: *meshed}
  finds: [[mesh, note, only if traffic.sidecar.istio.io/excludeOutboundPorts exempts, ""]]

- name: the node's agent does
  account: {podvisa.dev/aws-pod-identity: "true"}
  pod:
    metadata: {annotations: {traffic.sidecar.istio.io/excludeOutboundIPRanges: 169.254.170.23/32}}
    spec: {initContainers: [{name: migrate}], containers: *meshed}
  finds: [[mesh, note, only if traffic.sidecar.istio.io/excludeOutboundIPRanges exempts, ""]]

- name: only a database does
  pod:
    metadata:
      annotations: {traffic.sidecar.istio.io/excludeOutboundPorts: "8443", traffic.sidecar.istio.io/excludeOutboundIPRanges: 10.0.0.7/32}
    spec: {initContainers: [{name: migrate}], containers: *meshed}
  finds: [[mesh, warning, init container migrate runs before istio-proxy, ""]]

- name: the node's agent does, and the pod calls STS
  pod:
    metadata: {annotations: {traffic.sidecar.istio.io/excludeOutboundIPRanges: 169.254.169.254/32}}
    spec: {initContainers: [{name: migrate}], containers: *meshed}
  finds: [[mesh, warning, init container migrate runs before istio-proxy, ""]]

- name: HTTPS does, and the pod calls the node's agent
  account: {podvisa.dev/aws-pod-identity: "true"}
  pod:
    metadata: {annotations: {traffic.sidecar.istio.io/excludeOutboundPorts: "443"}}
    spec: {initContainers: [{name: migrate}], containers: *meshed}
  finds: [[mesh, warning, init container migrate runs before istio-proxy, ""]]

- name: the exemption is for another mesh
  pod:
    metadata: {annotations: {config.linkerd.io/skip-outbound-ports: "443", traffic.sidecar.istio.io/includeOutboundIPRanges: "*"}}
    spec: {initContainers: [{name: migrate}], containers: *meshed}
  finds: [[mesh, warning, init container migrate runs before istio-proxy, ""]]

- name: only the cluster's own addresses go to the proxy
  pod:
    metadata: {annotations: {traffic.sidecar.istio.io/includeOutboundIPRanges: 10.96.0.0/12}}
    spec: {initContainers: [{name: migrate}], containers: *meshed}
  finds: [[mesh, note, includeOutboundIPRanges, ""]]

- name: a pod with no annotation is on GKE, and the user passes Google's rule
  config: {}
  issuer: https://container.googleapis.com/v1/projects/acme/locations/us-east1/clusters/a
  account: {}
  pod: {metadata: {labels: {app: app}}, spec: {initContainers: [{name: migrate}], containers: *meshed}}
  objects: [*outbound, {kind: Node, metadata: {name: gke, labels: {cloud.google.com/gke-nodepool: pool}}}]
  rule: {bindings: [{members: ["serviceAccount:acme.svc.id.goog[shop/app]"], role: roles/storage.objectViewer}]}
  finds:
    - [mesh, warning, init container migrate runs before istio-proxy, ""]
    - [egress, warning, NetworkPolicy outbound limits, ""]
