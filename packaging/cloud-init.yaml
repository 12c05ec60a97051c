#cloud-config
# User data that makes a new Debian or Ubuntu VM an MCN. Fill in the first two values,
# and the last two to join a farm. Without them the VM is a farm of one.
#
# Whoever can read the VM's user data can read the token, so make it a short one: mcnctl token create --ttl 15m
write_files:
  - path: /var/lib/mcn-first-boot
    permissions: "0700"
    content: |
      #!/bin/sh
      # Where you have put the deb of this VM's architecture, and its line in SHA256SUMS.
      PACKAGE_URL=
      PACKAGE_SHA256=
      # The private address of any member, and a join token.
      JOIN=
      TOKEN=

      set -eu
      : "${PACKAGE_URL:?fill it in}" "${PACKAGE_SHA256:?fill it in}"
      work=$(mktemp -d)
      trap 'rm -rf "$work" "$0"' EXIT
      curl --fail --silent --show-error --location --retry 5 --output "$work/mcn.deb" "$PACKAGE_URL"
      echo "$PACKAGE_SHA256  $work/mcn.deb" | sha256sum --check --quiet
      DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=600 install -y "$work/mcn.deb"
      [ -z "$JOIN" ] || MCN_TOKEN=$TOKEN mcnctl join "$JOIN"
package_update: true
packages: [curl]
runcmd:
  - [/var/lib/mcn-first-boot]
