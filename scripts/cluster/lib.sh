# shellcheck shell=bash disable=SC2034 # the variables are for the scripts that source this
# Starts and stops a test cluster's processes. Source it; needs bash, openssl, curl, python3.
RIG=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
: "${K8S_BIN:?set K8S_BIN to the folder that holds kube-apiserver, kubectl and etcd}"
PATH=$K8S_BIN:$PATH
SERVICE_CIDR=10.96.0.0/24 API_SERVICE_IP=10.96.0.1

die() { echo "error: $*" >&2; exit 1; }

# wait_for SECONDS COMMAND...: poll quietly until COMMAND succeeds.
wait_for() {
  local end=$((SECONDS + $1)); shift
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < end)) || die "timed out waiting for: $* (logs: $DIR/log)"
    sleep 0.2
  done
}

# Below the ports that Linux gives to outgoing connections, one of which could take it before the server starts.
free_ports() {
  python3 -c 'import itertools, random, socket, sys
def is_free(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0
print(*itertools.islice(filter(is_free, random.sample(range(25000, 30000), 5000)), int(sys.argv[1])))' "$1"
}

# Field 22 of /proc/PID/stat, empty for a dead process. Tells a reused pid from ours.
started_at() { sed 's/.*) //' "/proc/$1/stat" 2>/dev/null | awk '$1 != "Z" {print $20}' || true; }
record() { echo "$2 $(started_at "$2")" >"$DIR/$1.pid"; }

# pid_of NAME: print the recorded pid if it is still the process we started.
pid_of() {
  local pid at
  [[ -f $DIR/$1.pid ]] && read -r pid at <"$DIR/$1.pid" &&
    [[ -n $at && $(started_at "$pid") == "$at" ]] && echo "$pid"
}

# start NAME COMMAND...: run detached, with no inherited proxy or cloud settings.
start() {
  local name=$1; shift
  setsid env -i PATH="$PATH" GOGC="${GOGC-}" GOMAXPROCS="${GOMAXPROCS-}" "$@" </dev/null >"$DIR/log/$name.log" 2>&1 &
  record "$name" $!
  disown
}

# stop NAME: the state is throwaway, so there is no graceful shutdown to wait for.
stop() {
  local pid
  if pid=$(pid_of "$1"); then
    kill -KILL "$pid"
    while pid_of "$1" >/dev/null; do sleep 0.05; done
  fi
  rm -f "$DIR/$1.pid"
}

# issue NAME SUBJECT [SANS]: write DIR/pki/NAME.{crt,key}, signed by the cluster CA.
issue() {
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 30 \
    -CA "$DIR/pki/ca.crt" -CAkey "$DIR/pki/ca.key" -subj "$2" \
    -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=serverAuth,clientAuth \
    ${3:+-addext "subjectAltName=$3"} -keyout "$DIR/pki/$1.key" -out "$DIR/pki/$1.crt" 2>/dev/null
}

# kubeconfig NAME SUBJECT: issue a client certificate and print a kubeconfig for it.
kubeconfig() {
  issue "$1" "$2"
  cat <<YAML
apiVersion: v1
kind: Config
current-context: rig
contexts: [{name: rig, context: {cluster: rig, user: $1}}]
clusters: [{name: rig, cluster: {server: "$(<"$DIR/url")", certificate-authority: "$DIR/pki/ca.crt"}}]
users: [{name: $1, user: {client-certificate: "$DIR/pki/$1.crt", client-key: "$DIR/pki/$1.key"}}]
YAML
}

kc() { kubectl --kubeconfig "$DIR/kubeconfig" --cache-dir "$DIR/cache" "$@"; }
