//! The package and the tarball, unpacked and run outside the checkout.

use std::process::Command;

use rprofd_tests::*;

mod timing {
    use super::*;

    #[test]
    fn the_package_has_all_its_parts_and_runs_by_socket_activation() {
        let folder = tempfile::tempdir().unwrap();
        let (root, path) = (folder.path().join("root"), folder.path());
        let script = format!(
            r#"set -- $({} --prepared dist); dpkg-deb -x $1 root; dpkg-deb -e $1 control; mkdir tarball; tar -C tarball -xf $2
            mv tarball/etc/rprofd/rprofd.toml{{.example,}}
            diff -r root tarball; sh -n control/postinst control/prerm; bash -n root/usr/share/bash-completion/completions/rprofctl
            ls root/usr/share/man/man1/rprofctl-attach.1.gz root/usr/share/man/man8/rprofd.8.gz
            systemd-sysusers --root="$PWD/root" 2> /dev/null; grep -q ^rprof: root/etc/group
            sed -i "s|/usr/bin|$PWD/root&|" root/usr/lib/systemd/system/*
            [ -z "$(systemd-analyze verify --man=no root/usr/lib/systemd/system/* 2>&1 | grep rprofd)" ]"#,
            binary("xtask").display()
        );
        sh(path, &script);

        let mut command = Command::new("systemd-socket-activate");
        command
            .arg("--listen")
            .arg(path.join("socket"))
            .arg(root.join("usr/bin/rprofd"))
            .args(["--log=error", "--config"]);
        let _daemon = Running::spawn(command.arg(root.join("etc/rprofd/rprofd.toml")).env("SYSTEMD_LOG_LEVEL", "err"));
        eventually("the socket is there", || path.join("socket").exists());
        let target = Running::start(compile("code/pair.c", ""), "");
        let mut client = Command::new(root.join("usr/bin/rprofctl"));
        let session = Session::with(client.arg("--socket").arg(path.join("socket")).args([
            "attach",
            &target.pid().to_string(),
            "--causal",
            "--duration=1h",
        ]));
        session.stop_when_sure().expect_best("slow_core");
    }
}
