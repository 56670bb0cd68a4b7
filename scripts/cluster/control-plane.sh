#!/bin/bash
# control-plane.sh up|down|restart DIR: etcd and kube-apiserver on loopback. Needs no root.
# Writes DIR/kubeconfig, DIR/url (also the token issuer) and DIR/pki/ca.crt.
#   K8S_BIN            where the programs are
#   APISERVER_FLAGS    extra flags, split on spaces
#   ISSUER             the token issuer, in place of the URL
#   NODE_IP            set by node.sh, inside its network namespace only
set -euo pipefail
source "$(dirname "$0")/lib.sh"
[[ $# == 2 && $1 =~ ^(up|down|restart)$ ]] || die "usage: $0 up|down|restart DIR"
DIR=$(realpath -m "$2")

down() { stop apiserver; stop etcd; rm -rf "$DIR/etcd" "$DIR/cache"; }

ready() {
  pid_of etcd && pid_of apiserver || return 0 # stop polling; restart() reports it
  curl -fs --noproxy '*' --cacert "$DIR/pki/ca.crt" "$(<"$DIR/url")/readyz"
}

port_is_free() {
  curl -s --noproxy '*' "$(<"$DIR/url")"
  (($? == 7))
}

# Kills the API server if it runs, and starts it on the same etcd.
restart() {
  local flags
  stop apiserver
  wait_for 10 port_is_free # its last threads outlive its pid
  mapfile -t flags <"$DIR/apiserver.flags"
  start apiserver kube-apiserver "${flags[@]}"
  wait_for 90 ready
  { pid_of etcd && pid_of apiserver; } >/dev/null || die "$(tail -n 3 "$DIR"/log/{etcd,apiserver}.log)"
}

up() {
  ! pid_of apiserver >/dev/null || die "already up: $DIR"
  down
  trap down EXIT
  local pki=$DIR/pki client peer port listen extra
  mkdir -p "$DIR/log" "$pki" && chmod 700 "$pki"
  read -r client peer port < <(free_ports 3)
  local url=https://127.0.0.1:$port
  echo "$url" >"$DIR/url"

  start etcd etcd --data-dir "$DIR/etcd" --logger zap --unsafe-no-fsync \
    --listen-client-urls "http://127.0.0.1:$client" --advertise-client-urls "http://127.0.0.1:$client" \
    --listen-peer-urls "http://127.0.0.1:$peer" --initial-advertise-peer-urls "http://127.0.0.1:$peer" \
    --initial-cluster "default=http://127.0.0.1:$peer"

  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 30 -subj /CN=rig-ca \
    -addext keyUsage=critical,keyCertSign -keyout "$pki/ca.key" -out "$pki/ca.crt" 2>/dev/null
  openssl genrsa -out "$pki/sa.key" 2048 2>/dev/null
  issue apiserver /CN=kube-apiserver \
    "IP:127.0.0.1,IP:$API_SERVICE_IP,DNS:localhost,DNS:kubernetes.default.svc${NODE_IP:+,IP:$NODE_IP}"
  kubeconfig admin /O=system:masters/CN=admin >"$DIR/kubeconfig"

  if [[ -n ${NODE_IP:-} ]]; then
    listen=(--bind-address 0.0.0.0 --advertise-address "$NODE_IP")
  else # a loopback address is not a valid endpoint for the kubernetes Service
    listen=(--bind-address 127.0.0.1 --advertise-address 127.0.0.1 --endpoint-reconciler-type none)
  fi
  read -ra extra <<<"${APISERVER_FLAGS:-}"
  printf '%s\n' "${listen[@]}" --secure-port "$port" \
    --etcd-servers "http://127.0.0.1:$client" --service-cluster-ip-range "$SERVICE_CIDR" \
    --tls-cert-file "$pki/apiserver.crt" --tls-private-key-file "$pki/apiserver.key" \
    --client-ca-file "$pki/ca.crt" --authorization-mode Node,RBAC \
    --enable-admission-plugins NodeRestriction --allow-privileged \
    --service-account-issuer "${ISSUER:-$url}" --service-account-jwks-uri "$url/openid/v1/jwks" \
    --service-account-key-file "$pki/sa.key" --service-account-signing-key-file "$pki/sa.key" \
    --kubelet-client-certificate "$pki/admin.crt" --kubelet-client-key "$pki/admin.key" \
    --kubelet-preferred-address-types InternalIP "${extra[@]}" >"$DIR/apiserver.flags"
  restart

  # Clouds read the discovery document and JWKS without credentials.
  kc create clusterrolebinding oidc-discovery --group system:unauthenticated \
    --clusterrole system:service-account-issuer-discovery >/dev/null
  # With no controller-manager, nobody else makes it, and pods are refused without it.
  wait_for 10 kc create serviceaccount default
  trap - EXIT
}

"$1"
