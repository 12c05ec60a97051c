# A Debian tree with real systemd, for the checks beside this file to source. They run as root, at the root of the source tree.
# $BASE is made once and kept, and each run boots a copy. It has runc and containerd only in apt's cache.
set -euo pipefail
BASE=${BASE:-/var/tmp/mcn-debian}
work=$(mktemp -d "${TMPDIR:-/var/tmp}/mcn-booted-XXXXXX")
root=$work/root name=${work##*/} booter= init= boot_flags=()

. test/booted/checks.sh
inside() { nsenter -t "$init" -a env -i PATH=/usr/local/bin:/usr/sbin:/usr/bin HOME=/root DEBIAN_FRONTEND=noninteractive "$@"; }

copy_base() {
  if [ ! -e "$BASE/complete" ]; then
    step "making a Debian tree in $BASE"
    [ -x "$BASE/usr/bin/apt-get" ] ||
      debootstrap --variant=minbase --include=systemd,systemd-sysv,dbus,iproute2,procps,curl bookworm "$BASE" ${MIRROR-} >"$work/last"
    chroot "$BASE" sh -c 'apt-get update && apt-get install -y --download-only --no-install-recommends containerd ca-certificates git make man-db rpm sudo' >"$work/last"
    touch "$BASE/complete"
  fi
  cp -a "$BASE" "$root"
}

# fit_tree makes the copy a machine of its own, which reaches no mirror.
fit_tree() {
  echo '127.0.0.1 localhost vm' >"$root/etc/hosts"
  echo vm >"$root/etc/hostname"
  : >"$root/etc/resolv.conf"
  echo 'APT::Install-Recommends "false";' >"$root/etc/apt/apt.conf.d/no-recommends"
  mkdir -p "$root/var/log/journal"
  cp .tools/{web,busybox}.tar examples/web.yaml "$root/root/"
  # What a VM has and a container lacks: an address, and cgroups that can be written.
  cat >"$root/etc/systemd/system/like-a-vm.service" <<'UNIT'
[Unit]
DefaultDependencies=no
Before=sysinit.target
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=-sh -c 'for c in cpu cpuacct cpuset memory pids devices freezer blkio; do mount -o remount,bind,rw /sys/fs/cgroup/$$c; done'
ExecStart=sh -ec 'ip link add eth0 type veth peer name wire; ip address add 192.0.2.2/24 dev eth0; ip link set wire up; ip link set eth0 up'
[Install]
WantedBy=sysinit.target
UNIT
  systemctl --quiet --root "$root" enable like-a-vm.service
}

make_tree() { copy_base; fit_tree; }

find_init() { init=$(pgrep -x systemd -P "$(pgrep -P $booter)"); }
is_up() { [[ $(inside systemctl is-system-running) =~ ^(running|degraded)$ ]]; }

boot() {
  test/booted/boot "$root" "$name" "${boot_flags[@]}" </dev/null >>"$work/console" 2>&1 &
  booter=$!
  eventually find_init
  eventually is_up
}

await_off() {
  wait $booter || true # a reboot has an exit code of its own
  booter=
  find /sys/fs/cgroup -depth -type d \( -name "$name" -o -path "*/$name/*" \) -exec rmdir {} + 2>/dev/null || true
}

reboot() {
  inside systemctl reboot || true # the command may be ended before it has its answer
  await_off
  boot
}

finish() {
  local code=$?
  if [ -n "$booter" ]; then
    [ $code = 0 ] || inside journalctl --no-pager -n 60 -u mcnd -u mcn-containerd >&2 || cat "$work/console" >&2
    inside systemctl poweroff --force || kill -KILL $booter || true
    await_off
  fi
  rm -rf --one-file-system "$work"
  [ $code != 0 ] || echo PASS
}
trap finish EXIT

# survives_reboot has a pod write down its stop signal, after a pause that only a grace period allows.
survives_reboot() {
  rm -f "$root/srv/farewell"
  inside mcnctl image import /root/busybox.tar >/dev/null
  inside mcnctl apply --wait --timeout 2m -f - <<'POD'
apiVersion: v1
kind: Pod
metadata: {name: polite}
spec:
  volumes: [{name: srv, hostPath: {path: /srv}}]
  containers:
    - name: c
      image: localhost/busybox:1
      command: [sh, -c, "grep -E 'NoNewPrivs|Seccomp:' /proc/1/status >/srv/confined; trap 'sleep 3; touch /srv/farewell; exit 0' TERM; touch /srv/up; sleep 9999 & wait"]
      volumeMounts: [{name: srv, mountPath: /srv}]
POD
  eventually rm "$root/srv/up"
  has "what a pod inherits" "$(cat "$root/srv/confined")" $'NoNewPrivs:\t0'
  reboot
  [ -e "$root/srv/farewell" ] || fail "the pod was not stopped gracefully"
  # Only mcnd could have recorded the exit: after systemd's own last signal it would be unknown.
  eventually prints "reason: Completed" mcnctl get pod polite -o yaml
  eventually rm "$root/srv/up"
  eventually serves
}
