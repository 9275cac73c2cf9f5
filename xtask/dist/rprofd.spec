# `cargo xtask dist` defines `rprofd_version`, and `staged` as the folder with the files of the package.

# The programs are stripped and the man pages are compressed already.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
# Every rpm can unpack gzip.
%global _binary_payload w6.gzdio

Name: rprofd
Version: %{rprofd_version}
Release: 1
Summary: Causal profiler for running processes
License: (MIT OR Apache-2.0) AND (MIT OR GPL-2.0-only)
Requires(pre): /usr/sbin/groupadd
Recommends: hwloc

%description
It tells how much faster a program would be if one piece of its code were.

%install
cp -a "%{staged}/etc" "%{staged}/usr" "%{buildroot}"
mv "%{buildroot}/usr/share/zsh/vendor-completions" "%{buildroot}/usr/share/zsh/site-functions"

%pre
getent group rprof > /dev/null || groupadd --system rprof

# The argument of these scripts is the number of versions that will be installed afterwards.
%post
if [ "$1" = 1 ] && command -v systemctl > /dev/null; then
    systemctl enable rprofd.socket || :
fi
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    if systemctl --quiet is-enabled rprofd.socket; then systemctl start rprofd.socket || :; fi
    systemctl try-restart rprofd.service || :
fi

%preun
if [ "$1" = 0 ] && command -v systemctl > /dev/null; then
    systemctl disable rprofd.socket rprofd.service || :
    [ ! -d /run/systemd/system ] || systemctl stop rprofd.socket rprofd.service || :
fi

%postun
[ ! -d /run/systemd/system ] || systemctl daemon-reload || :

%files
%dir /etc/rprofd
%config(noreplace) /etc/rprofd/rprofd.toml
/usr/bin/*
/usr/lib/systemd/system/*
/usr/lib/sysusers.d/*
/usr/share/bash-completion/completions/*
/usr/share/fish/vendor_completions.d/*
/usr/share/zsh/site-functions/*
%doc /usr/share/doc/rprofd
%doc /usr/share/man/man1/*
%doc /usr/share/man/man8/*
