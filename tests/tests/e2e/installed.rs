//! The packages, installed under systemd itself. These tests change the whole system, so they run only in the guest of
//! `cargo xtask test --vm`.

mod guest {
    use std::{
        cell::RefCell,
        path::{Path, PathBuf},
        process::Command,
    };

    use rprofd_tests::*;

    const DEB: &str = "dpkg --install dist/*.deb";
    const PAIR: &str = "code/pair.c";

    /// Runs a script as root in the target folder.
    fn administer(script: &str) -> String {
        assert!(std::env::var_os("RPROFD_GUEST").is_some(), "run this test by `cargo xtask test --vm`");
        // An emulated dpkg would take minutes over the host's database and its triggers, so it gets one that has only
        // the package's dependencies.
        let database = "export DPKG_ADMINDIR=/tmp/dpkg; [ -d /tmp/dpkg ] || { mkdir -p /tmp/dpkg/{info,updates}
            dpkg-query --admindir=/var/lib/dpkg --status libc6:amd64 libgcc-s1:amd64 passwd > /tmp/dpkg/status; }";
        sh(&target_folder(), &format!("{database}; {script}"))
    }

    /// Removes what an earlier test has installed, runs `command`, and lets the user alice use the service.
    fn install(command: &str) {
        administer(&format!(
            "dpkg --purge rprofd; rm -rf /var/lib/rprofd; {command}
            id alice || useradd --uid {ALICE} --user-group --create-home --groups rprof alice"
        ));
    }

    fn as_alice(program: impl AsRef<Path>, words: &str) -> Command {
        let mut command = Command::new("setpriv");
        command.args(["--reuid=alice", "--regid=alice", "--init-groups"]).arg(program.as_ref());
        command.args(words.split_whitespace()).env("HOME", "/home/alice");
        command
    }

    fn client(words: &str) -> Session {
        Session::with(&mut as_alice("/usr/bin/rprofctl", words))
    }

    /// Copies `program` into alice's home without its symbols, which go where a distribution's debug package has them.
    fn with_separate_debug_info(program: &Path) -> PathBuf {
        let copy = Path::new("/home/alice").join(program.file_name().unwrap());
        let (program, stripped) = (program.display(), copy.display());
        administer(&format!(
            r#"id=$(readelf -n {program} | sed -n 's/.*Build ID: //p'); folder=/usr/lib/debug/.build-id/${{id:0:2}}
            mkdir -p $folder; objcopy --only-keep-debug {program} $folder/${{id:2}}.debug; strip {program} -o {stripped}"#
        ));
        copy
    }

    fn start(program: &Path) -> Running {
        Running::ready(&mut as_alice(with_separate_debug_info(program), ""))
    }

    fn has_samples_in(report: &Report, function: &str) -> bool {
        report.samples.functions.iter().any(|sampled| sampled.name == function)
    }

    /// Asks `question` until the report `holds`. The first answers can come before the helper is in place.
    fn record_answers_until(program: &Path, options: &str, question: &str, holds: impl Fn(&Report) -> bool) {
        let target = RefCell::new(start(program));
        let session = client(&format!("attach {} {options}", target.borrow().pid())).begun();
        session.until("the helper reports", |report| {
            target.borrow_mut().ask(question);
            holds(report)
        });
        let report = session.stop().report();
        assert!(!report.warns("unreadable_file") && !report.warns("probe_refused"), "{report:#?}");
    }

    #[test]
    #[ignore = "it changes the whole system"]
    fn the_deb_serves_its_group_with_stacks_waits_and_calls() {
        install(DEB);
        let doctor = client("doctor").finish().succeeded().stdout;
        assert!(doctor.contains("ok     real-time") && doctor.contains("every program passes"), "{doctor}");
        Session::with(as_user(BOB, "/usr/bin/rprofctl".as_ref()).arg("doctor")).finish().expect_error("rprof");

        let pair = start(&compile(PAIR, ""));
        let session = client(&format!("attach {} --sample --off-cpu --trace slow_side", pair.pid()));
        session.until("stacks, waits and calls have names", |report| {
            has_samples_in(report, "slow_core")
                && report.off_cpu.rows("side", "lock").count() > 0
                && report.trace.spans.iter().any(|span| span.name == "slow_side")
        });
        session.stop();
    }

    #[test]
    #[ignore = "it changes the whole system"]
    fn the_deb_runs_causal_experiments() {
        install(DEB);
        let pair = start(&compile(PAIR, ""));
        let session = client(&format!("attach {} --causal --select slow_core --speedups 50 -d 1h", pair.pid()));
        session.until("an inlined function has a curve", |report| {
            report.ranked_code().contains(&"slow_core") && report.causal.pauses > 0
        });
        session.stop();
    }

    #[test]
    #[ignore = "it changes the whole system"]
    fn the_deb_records_memory_kokkos_and_opencl() {
        install(DEB);
        let product = with_separate_debug_info(&compile("memory/product.c", "-fopenmp"));
        let words = format!("run --memory --memory-source faults -- {} 256", product.display());
        let objects = client(&words).finish().succeeded().report().memory.objects;
        assert!(objects.iter().any(|object| object.site == line_of("memory/product.c", "*c = malloc")), "{objects:#?}");

        record_answers_until(&compile_with_kokkos("kokkos/kernels.cpp", ""), "--kokkos", "3", |report| {
            report.trace.spans.iter().any(|span| span.name == "sum")
        });
        record_answers_until(&compile("opencl/queues.c", "-lOpenCL"), "--opencl", "events 2", |report| {
            report.opencl.commands.iter().any(|command| command.name == "heavy")
        });
    }

    #[test]
    #[ignore = "it changes the whole system"]
    fn an_upgrade_keeps_the_settings_and_completes_a_spooled_recording() {
        install("dpkg --install vm/previous.deb");
        let pair = Running::ready(&mut as_alice(with_separate_debug_info(&compile(PAIR, "")), ""));
        let id = client(&format!("attach {} --sample --detach", pair.pid())).finish().succeeded().stdout;
        let fetch = || client(&format!("fetch {id}")).finish().succeeded().report();
        eventually("the recording has samples", || fetch().samples.total > 0);
        let before = fetch().samples.total;

        let edit = "echo '# kept' >> /etc/rprofd/rprofd.toml";
        let is_new = "cmp /proc/$(systemctl show --value -p MainPID rprofd)/exe /usr/bin/rprofd";
        administer(&format!(
            "{edit}; dpkg --force-confold --install dist/*.deb; {is_new}; grep kept /etc/rprofd/rprofd.toml"
        ));
        let report = fetch();
        assert!(report.samples.total >= before && report.ended == "stopped" && !pair.is_traced(), "{report:#?}");
        assert!(client(&format!("list {}", pair.pid())).finish().succeeded().stdout.contains("slow_side"));
        drop(pair);

        administer(&format!("dpkg --remove rprofd; [ $(systemctl is-active rprofd.socket) != active ]; {DEB}"));
        assert_eq!(fetch().samples.total, report.samples.total);
    }

    #[test]
    #[ignore = "it changes the whole system"]
    fn the_rpm_starts_the_service_restarts_it_and_stops_it() {
        // Debian's packages are not in rpm's database.
        let rpm = "rpm --dbpath /tmp/rpm --nodeps";
        install(&format!("{rpm} --install dist/*.rpm"));
        let daemon = || {
            client("recordings").finish().succeeded();
            administer("systemctl show --value -p MainPID rprofd")
        };
        let first = daemon();
        administer(&format!("{rpm} --reinstall dist/*.rpm"));
        assert_ne!(daemon(), first);
        administer(&format!(
            "{rpm} --erase rprofd; [ ! -e /proc/{} -a ! -e /usr/bin/rprofd ]; [ $(systemctl is-active rprofd.socket) != active ]",
            first.trim()
        ));
    }

    #[test]
    #[ignore = "it changes the whole system"]
    fn a_private_program_on_root_squashed_nfs_is_named_and_probed() {
        install(DEB);
        administer(&format!(
            "for package in vm/nfs-*.deb; do dpkg-deb -x $package /tmp/nfs; done; PATH=/tmp/nfs/usr/sbin:$PATH
            mkdir -p /var/lib/nfs /tmp/export /tmp/shared; touch /var/lib/nfs/{{etab,rmtab}} /etc/exports; cd /tmp/export
            objcopy --only-keep-debug {0} pair.debug; strip {0} -o pair; chown -R alice: .; chmod -R go= .
            mount -t nfsd none /proc/fs/nfsd; exportfs -o fsid=0,root_squash,no_subtree_check 127.0.0.1:/tmp/export
            rpc.mountd --no-nfs-version 3 > /dev/null 2>&1; rpc.nfsd --no-nfs-version 3 --grace-time 10 --lease-time 10 1
            mount -i -t nfs4 -o vers=4.1,addr=127.0.0.1,clientaddr=127.0.0.1 127.0.0.1:/ /tmp/shared
            if cat /tmp/shared/pair > /dev/null; then echo root is not squashed >&2; exit 1; fi",
            compile(PAIR, "").display()
        ));
        let pair = Running::ready(&mut as_alice("/tmp/shared/pair", ""));
        let session = client(&format!("attach {} --sample --trace slow_side", pair.pid()));
        let report = session.until("there are samples and calls", |report| {
            has_samples_in(report, "slow_core") && report.trace.spans.iter().any(|span| span.name == "slow_side")
        });
        assert!(!report.warns("unreadable_file"), "{report:#?}");
    }
}
