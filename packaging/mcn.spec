# packaging/build defines mcn_version, mcn_tree (the files, already built) and mcn_scripts.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global _binary_payload w6.gzdio

Name: mcn
Version: %{mcn_version}
Release: 1
Summary: Kubernetes without a cluster to look after
License: Apache-2.0
URL: https://github.com/micro-cloud-node/mcn
AutoReqProv: no
Requires: (runc or crun or containerd.io), ca-certificates
Recommends: e2fsprogs, restic
Suggests: haproxy, nfs-utils

%description
One small daemon on each machine is both a Kubernetes master and its kubelet,
over containerd. Installing it starts a farm of one.

%install
cp -al "%{mcn_tree}/." "%{buildroot}"

%post -f %{mcn_scripts}/postinstall

%preun -f %{mcn_scripts}/preremove

%postun -f %{mcn_scripts}/postremove

%files
%dir /etc/mcn
%config(noreplace) /etc/mcn/config.yaml
/usr/bin/*
/usr/lib/mcn
/usr/lib/systemd/system/*
/usr/share/bash-completion/completions/*
/usr/share/doc/mcn
/usr/share/fish/vendor_completions.d/*
/usr/share/man/man*/*
/usr/share/zsh/site-functions/*
