#!/bin/bash
# node.sh up|down DIR        a one-node cluster with no route out. Needs root and cgroup v1.
# node.sh exec DIR COMMAND   run kubectl, helm, ctr... inside it, with KUBECONFIG set
# node.sh import DIR TAR     load an image archive (localhost/busybox:rig is preloaded)
#   PROXY_MODE  iptables (default) or nftables; see also control-plane.sh
#
# Everything runs in new net, mount, pid, cgroup, uts and ipc namespaces, so ending their
# init process removes every process, mount, link and firewall rule. Its cgroups are
# children of the caller's, so the caller's limits still apply.
set -euo pipefail
source "$(dirname "$0")/lib.sh"
(($# >= 2)) || die "usage: $0 up|down|exec|import DIR [ARGS]"
VERB=$1 DIR=$(realpath -m "$2"); shift 2
NODE=rig NODE_ADDR=10.200.0.1 POD_CIDR=10.244.0.0/24 POD_GATEWAY=10.244.0.1

# Print "CONTROLLERS MOUNTPOINT" for each cgroup v1 hierarchy this process is in.
hierarchies() {
  local c
  while IFS=: read -r _ c _; do
    [[ -z $c ]] || echo "$c /sys/fs/cgroup/${c#name=}"
  done </proc/self/cgroup
}

make_cgroups() {
  local c mnt parent cg
  while read -r c mnt; do
    parent=$mnt$(awk -F: -v c="$c" '$2 == c {print $3}' /proc/self/cgroup)
    cg=${parent%/}/rig-$$
    mkdir "$cg" && echo "$cg" >>"$DIR/cgroups"
    if [[ $c == cpuset ]]; then
      cat "$parent/cpuset.cpus" >"$cg/cpuset.cpus"
      cat "$parent/cpuset.mems" >"$cg/cpuset.mems"
    fi
  done < <(hierarchies)
}

up() {
  ((EUID == 0)) || die "needs root"
  [[ -d /sys/fs/cgroup/memory ]] || die "only cgroup v1 is supported"
  ! pid_of init >/dev/null || die "already up: $DIR"
  down
  trap down EXIT
  mkdir -p "$DIR"/{log,etc/cni,var/lib,var/log}
  make_cgroups
  start unshare K8S_BIN="$K8S_BIN" APISERVER_FLAGS="${APISERVER_FLAGS:-}" \
    PROXY_MODE="${PROXY_MODE:-iptables}" "$RIG/node.sh" _enter "$DIR"
  local outer; outer=$(pid_of unshare)
  wait_for 10 pgrep -P "$outer"
  wait_for 10 test -e "$DIR/entered"
  record init "$(pgrep -P "$outer")"
  until [[ -e $DIR/ready ]]; do
    pid_of init >/dev/null || die "start failed: $(tail -n 5 "$DIR/log/unshare.log")"
    sleep 0.2
  done
  trap - EXIT
}

down() {
  stop init; stop unshare
  if [[ -f $DIR/cgroups ]]; then
    local cg
    while read -r cg; do
      [[ ! -d $cg ]] || wait_for 20 find "$cg" -depth -type d -delete
    done <"$DIR/cgroups"
    rm -rf "${DIR:?}"/{cgroups,entered,ready,etc,var,etcd,cache,image} "$DIR"/*.pid
  fi
}

inside() {
  local pid; pid=$(pid_of init) || die "not up: $DIR"
  exec nsenter -t "$pid" -n -m -p -u -i --wdns="$PWD" env -i PATH="$PATH" HOME="$DIR/cache" \
    K8S_BIN="$K8S_BIN" KUBECONFIG="$DIR/kubeconfig" "$@"
}

_enter() {
  local cg
  while read -r cg; do echo $$ >"$cg/cgroup.procs"; done <"$DIR/cgroups"
  exec unshare --net --mount --pid --cgroup --uts --ipc --fork --kill-child --mount-proc \
    --propagation private "$RIG/node.sh" _init "$DIR"
}

private_mounts() {
  local c mnt path setting
  umount -R /sys # this namespace's copy; remounted to show only our links and cgroups
  mount -t sysfs -o ro sysfs /sys
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while read -r c mnt; do
    mkdir "$mnt"
    mount -t cgroup -o "${c/#name=/none,name=}" cgroup "$mnt"
  done < <(hierarchies)
  # The kubelet insists on these machine-wide sysctls. Give it stand-in files that already
  # hold the values it wants, so that the machine's own stay as they are.
  for path in /proc/sys/vm /proc/sys/kernel; do mount --bind -o ro "$path" "$path"; done
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    path=$DIR/etc/sysctl.$(basename "${setting%=*}")
    echo "${setting#*=}" >"$path"
    mount --bind "$path" "/proc/sys/${setting%=*}"
  done
  mount -t tmpfs tmpfs /run
  mount --bind "$DIR/var/lib" /var/lib
  mount --bind "$DIR/var/log" /var/log
  mount --make-rshared /
}

private_network() {
  hostname "$NODE"
  ip link set lo up
  ip link add node0 up type bridge # stands in for a NIC: some kernels have no dummy links
  ip addr add "$NODE_ADDR/32" dev node0
  ip link add cni0 address 02:00:0a:f4:00:01 up type bridge
  ip addr add "$POD_GATEWAY/24" dev cni0
  ip route add "$SERVICE_CIDR" dev cni0 # no default route, and DNAT comes after the first lookup
  sysctl -qw net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1
}

write_configs() {
  cat >"$DIR/etc/cni/10-rig.conflist" <<JSON
{"cniVersion": "1.0.0", "name": "rig", "plugins": [
  {"type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true,
   "ipam": {"type": "host-local", "subnet": "$POD_CIDR"}}]}
JSON
  cat >"$DIR/etc/containerd.toml" <<TOML
version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "/var/lib/containerd-opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/busybox:rig"
restrict_oom_score_adj = true # lowering the score needs CAP_SYS_RESOURCE
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
conf_dir = "$DIR/etc/cni"
TOML
  cat >"$DIR/etc/kubelet.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: $NODE_ADDR
authentication: {x509: {clientCAFile: "$DIR/pki/ca.crt"}}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
resolvConf: ""
clusterDNS: [$POD_GATEWAY] # a test that needs DNS answers there
volumePluginDir: /var/lib/kubelet/volume-plugins
# Images cannot be pulled again, and the disk is shared: never collect or evict.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
YAML
}

load_busybox() {
  local applet root=$DIR/image/rootfs
  mkdir -p "$root/bin" && mkdir -m 1777 "$root/tmp"
  cp "$(command -v busybox)" "$root/bin/busybox"
  for applet in $(busybox --list | grep -vx busybox); do ln -s busybox "$root/bin/$applet"; done
  "$RIG/mkimage.sh" "$root" localhost/busybox:rig "$DIR/image/busybox.tar" /bin/sleep 2147483647
  wait_for 30 test -S /run/containerd/containerd.sock
  ctr -n k8s.io images import "$DIR/image/busybox.tar"
}

schedulable() {
  kc get node "$NODE" -o json |
    jq -e '(.spec.taints | not) and any(.status.conditions[]; .type == "Ready" and .status == "True")'
}

_init() {
  (($$ == 1)) || die "_init is internal"
  touch "$DIR/entered"
  private_mounts; private_network; write_configs
  start containerd containerd --config "$DIR/etc/containerd.toml"
  load_busybox
  NODE_IP=$NODE_ADDR "$RIG/control-plane.sh" up "$DIR"

  kubeconfig controller-manager /CN=system:kube-controller-manager >"$DIR/etc/controller-manager.conf"
  kubeconfig scheduler /CN=system:kube-scheduler >"$DIR/etc/scheduler.conf"
  kubeconfig kubelet "/O=system:nodes/CN=system:node:$NODE" >"$DIR/etc/kubelet.conf"
  kubeconfig proxy /CN=system:kube-proxy >"$DIR/etc/proxy.conf"
  start controller-manager kube-controller-manager --kubeconfig "$DIR/etc/controller-manager.conf" \
    --secure-port 0 --leader-elect=false --use-service-account-credentials \
    --root-ca-file "$DIR/pki/ca.crt" --service-account-private-key-file "$DIR/pki/sa.key" \
    --flex-volume-plugin-dir /var/lib/kubelet/volume-plugins
  start scheduler kube-scheduler --kubeconfig "$DIR/etc/scheduler.conf" --secure-port 0 --leader-elect=false
  start kubelet kubelet --kubeconfig "$DIR/etc/kubelet.conf" --config "$DIR/etc/kubelet.yaml" --node-ip "$NODE_ADDR"
  wait_for 30 kc get node "$NODE"
  # The conntrack table size is machine-wide; 0 leaves it alone.
  start proxy kube-proxy --kubeconfig "$DIR/etc/proxy.conf" --proxy-mode "$PROXY_MODE" \
    --cluster-cidr "$POD_CIDR" --conntrack-max-per-core 0 --oom-score-adj 0 \
    --healthz-bind-address 127.0.0.1:10256
  wait_for 90 schedulable
  wait_for 60 kc get configmap kube-root-ca.crt
  wait_for 60 curl -fs -m 1 --cacert "$DIR/pki/ca.crt" "https://$API_SERVICE_IP/readyz"
  touch "$DIR/ready"
  while :; do sleep 3600 & wait $! || true; done # stay as init, reaping orphans
}

case $VERB in
  up | down | _enter | _init) "$VERB" ;;
  exec) inside "$@" ;;
  import) inside ctr -n k8s.io images import "$@" ;;
  *) die "unknown verb: $VERB" ;;
esac
