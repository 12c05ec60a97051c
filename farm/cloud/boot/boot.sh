# Installs MCN and joins the farm that the variables above describe. It may be run again.
set -euf
umask 022
exec 9>/run/mcn-boot.lock
flock 9
[ ! -e /etc/mcn/joined ] || [ "$(cat /etc/mcn/joined)" != "$name" ] || exit 0

work=$(mktemp -d /var/lib/mcn-boot.XXXXXX)
trap 'rm -rf "$work"' EXIT

fail() { echo "mcn: $*" >&2; exit 1; }
has() { command -v "$1" >/dev/null; }

# The network, the package manager and the farm may each be busy at first.
persist() {
  for pause in 1 2 4 8 15 30 30 30; do "$@" && return; sleep $pause; done
  "$@"
}

# A new machine's own upgrades can hold apt's locks for minutes. apt waits for dpkg's lock when asked to, but never for
# that of its lists, so a failed update is left to the install to notice.
install_package() {
  if has apt-get; then
    apt-get -q update || true
    DEBIAN_FRONTEND=noninteractive apt-get -qy -o DPkg::Lock::Timeout=600 install --no-install-recommends "$1"
  else
    dnf -qy install "$1"
  fi
}

require() { persist install_package "$1" || fail "cannot install $1: use an image that has it"; }

get() { curl --fail --silent --show-error --connect-timeout 5 --speed-limit 1000 --speed-time 30 "$@"; }
matches() { [ "$(sha256sum <"$2")" = "$1  -" ] || { echo "mcn: the download does not have the checksum $1" >&2; false; }; }

# The CA proves the farm to this machine before the token proves this machine to the farm.
from_farm() {
  for source in $sources; do
    get --noproxy '*' --cacert "$work/ca" --header "@$work/header" --output "$work/file" "https://$source:$route$1" && matches "$1" "$work/file" && return
  done
  false
}

from_releases() { get --location --proto-redir =https --output "$work/$1" "$releases/$1"; }

hostname "$name"
echo "$name" >/etc/hostname
has curl || require curl
has crun || has runc || require runc

if [ -n "$releases" ]; then
  if [ -z "$checksum" ]; then
    persist from_releases SHA256SUMS || fail "cannot download $releases/SHA256SUMS"
    checksum=$(awk -v file="$archive" '$2 == file || $2 == "*" file { print $1 }' "$work/SHA256SUMS")
  fi
  persist from_releases "$archive" && matches "$checksum" "$work/$archive" || fail "cannot download $releases/$archive"
  tar -C / --no-overwrite-dir --no-same-owner -xzf "$work/$archive"
else
  mkdir -p /usr/lib/systemd/system
  printf %s "$unit" >/usr/lib/systemd/system/mcnd.service
fi

printf %s "$ca" >"$work/ca"
printf 'Authorization: Bearer %s\n' "$token" >"$work/header"
for file in $files; do
  persist from_farm "${file%%:*}" || fail "cannot download ${file#*:} from the farm"
  install -D -m 755 "$work/file" "${file#*:}"
done

printf 'join: "%s"\ntoken: "%s"\n' "$join" "$token" >"$work/config"
# The sections of an image's own file that hold for any machine are kept.
[ ! -e /etc/mcn/config.yaml ] || sed '1s/^\xef\xbb\xbf//' /etc/mcn/config.yaml |
  awk '/^[^[:space:]#]/ { keep = /^["\047]?(images|network|pods)["\047]? *:/ } keep' >>"$work/config"
install -D -m 600 "$work/config" /etc/mcn/config.yaml
systemctl daemon-reload
systemctl enable --now mcnd 9>&-
echo "$name" >/etc/mcn/joined

# Few farms need these two, and a held lock or a mirror out of reach could use up the time to join, so they come last.
# A pod with an NFS volume waits, as its mount is tried again.
if has apt-get; then nfs=nfs-common; else nfs=nfs-utils; fi
has mount.nfs || install_package $nfs || echo "mcn: cannot install $nfs, which NFS volumes need" >&2
has restic || install_package restic || echo "mcn: cannot install restic, which backups need" >&2
