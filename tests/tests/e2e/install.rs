//! The packages and the tarball, unpacked and run outside the checkout. `installed` tests them under systemd.

use std::{fs, process::Command};

use rprofd_tests::*;

fn dist_file(name: &str) -> String {
    fs::read_to_string(workspace().join("xtask/dist").join(name)).unwrap()
}

/// The capabilities of the unit, without `CAP_`.
fn capabilities() -> Vec<String> {
    let unit = dist_file("rprofd.service");
    let names = unit.lines().find_map(|line| line.strip_prefix("CapabilityBoundingSet=")).unwrap();
    names.split(' ').map(|name| name.replace("CAP_", "")).collect()
}

#[test]
fn the_daemon_set_has_the_capabilities_of_the_unit() {
    assert!(dist_file("daemonset.yaml").contains(&format!("add: [{}]", capabilities().join(", "))));
}

#[test]
fn a_sandbox_that_forbids_openat2_is_named() {
    assert!(!dist_file("rprofd.service").contains("RestrictSUIDSGID="));
    let service = Service::start(&[compile("harm/deny_syscall.c", "").to_str().unwrap(), "437"]);
    let doctor = service.client(0, "doctor").finish();
    assert!(doctor.status == Some(1) && doctor.stdout.contains("FAILED files"), "{doctor:?}");
    let target = service.workload(ALICE, "code/pair.c");
    let session = service.client(ALICE, &format!("attach {}", target.pid()));
    let report = session.until("there is a warning", |report| report.warns("unreadable_file"));
    assert!(report.warning("unreadable_file").contains("forbids the syscall openat2"), "{report:#?}");
}

mod conda {
    mod slow {
        use rprofd_tests::podman::Podman;

        use super::super::*;

        /// The base of the image has nothing but the oldest glibc, and the container is set up as the DaemonSet's is.
        #[test]
        fn the_image_runs_on_the_oldest_glibc_and_records_another_container() {
            let podman = Podman::with_image(&format!(
                "mkdir -p image/{{lib64,usr,tmp}}; ln -s ../lib64 image/usr/lib64
                cp -a {}/lib64/*.so* {}/lib/libgcc_s.so.1 {} image/lib64; chmod -R a+rX image; {} --prepared dist",
                tools::sysroot().display(),
                tools::old_libraries().display(),
                compile("code/pair.c", "-static").display(),
                binary("xtask").display()
            ));
            // crun would otherwise set up a cgroup's device filter, for which it raises a limit that some hosts fix.
            let command = |words: &str| podman.command(&format!("--runtime-flag cgroup-manager=disabled {words}"));
            let run = |words: &str| Session::with(&mut command(words)).finish();
            let (recipe, context) = (workspace().join("xtask/dist/Containerfile"), target_folder().join("dist"));
            let base = "--pull-never --build-arg BASE=localhost/rprofd-test";
            run(&format!("build {base} -t rprofd -f {} {}", recipe.display(), context.display())).succeeded();

            let pod = format!(
                "--pid host --read-only --workdir /tmp --volume /sys/fs/cgroup:/sys/fs/cgroup:ro --cap-drop all --cap-add {} \
                 --security-opt seccomp=unconfined --security-opt apparmor=unconfined",
                capabilities().join(",")
            );
            let limits = "--cgroups no-conmon --pids-limit 0 --ulimit nofile=1024:1024 --ulimit nproc=1024:1024";
            run(&format!("run --detach --name rprofd --pull never --network none {limits} {pod} localhost/rprofd"))
                .succeeded();
            eventually("the daemon listens", || run("logs rprofd").stderr.contains("listening on /run/rprofd/"));

            let (_target, id) = podman.run("", "/lib64/pair");
            let record =
                format!("exec rprofd rprofctl attach --container {id} --sample --trace slow_side -d 1s --format json");
            let report = Report::parse(&run(&record).succeeded().stdout);
            assert!(report.samples.function("slow_core").total > 0 && report.trace.span("slow_side").count > 0);
        }
    }
}

mod timing {
    use super::*;

    #[test]
    fn the_packages_have_all_their_parts_and_run_by_socket_activation() {
        let folder = tempfile::tempdir().unwrap();
        let (root, path) = (folder.path().join("root"), folder.path());
        let script = format!(
            r#"xtask="{} --prepared"; if $xtask dist --glibc 2.17 2> refusal; then exit 1; fi; grep -q "need glibc 2" refusal
            set -- $($xtask dist --glibc $(getconf GNU_LIBC_VERSION | cut -d ' ' -f 2)); dpkg-deb -x $1 root; dpkg-deb -e $1 control; mkdir tarball; tar -C tarball -xf $2
            mv tarball/etc/rprofd/rprofd.toml{{.example,}}
            diff -r root tarball; for script in control/p*; do sh -n $script; done; bash -n root/usr/share/bash-completion/completions/rprofctl
            glibc=$(sed -n 's/.*libc6 (>= \([0-9.]*\)).*/\1/p' control/control); rpm="rpm --dbpath $PWD/rpm -qp $3"
            [[ $($rpm --requires) == *"libc.so.6(GLIBC_$glibc)"* && $($rpm --configfiles) == /etc/rprofd/rprofd.toml ]]
            mkdir unpacked; rpm2archive - < $3 | tar -C unpacked -xz; diff -r -x zsh root unpacked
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
