//! The daemon as a service: detached recordings, quotas, the audit, the parser, and shutdown.

use std::{fs, os::unix::fs::MetadataExt, process::Command};

use nix::sys::signal::Signal;
use rprofd_tests::*;

const PAIR: &str = "code/pair.c";

fn states(pairs: &[(u64, &str)]) -> Vec<(u64, String)> {
    pairs.iter().map(|&(id, state)| (id, state.to_owned())).collect()
}

#[test]
fn a_detached_recording_is_its_owners_alone_and_outlives_the_daemon() {
    let mut service = Service::start(&[]);
    let [first, second] = [(); 2].map(|()| service.workload(ALICE, PAIR));
    let (ended, cut) = (service.detach(ALICE, &first, "--causal -d 1h"), service.detach(ALICE, &second, "--sample"));
    service
        .client(ALICE, &format!("attach {} --causal", first.pid()))
        .finish()
        .expect_error(&format!("in recording {ended};"));
    for verb in ["stop", "fetch"] {
        service.client(BOB, &format!("{verb} {ended}")).finish().expect_error("you have no recording");
    }
    assert!(service.recordings(BOB).is_empty() && service.recordings(0).len() == 2);
    assert_eq!(fs::metadata(service.folder.path().join("socket.spool")).unwrap().mode() & 0o777, 0o700);

    let fetch = |service: &Service, words: String| {
        service.client(ALICE, &format!("fetch {words}")).finish().succeeded().report()
    };
    eventually("the recording has samples", || fetch(&service, cut.to_string()).samples.total > 0);
    let acknowledged = fetch(&service, cut.to_string()).samples.total;
    service.client(ALICE, &format!("stop {ended}")).finish().succeeded();
    assert!(!first.is_traced());
    service.daemon.signal(Signal::SIGKILL);
    service.restart();

    assert_eq!(service.recordings(ALICE), states(&[(ended, "finished"), (cut, "cut_short")]));
    let report = fetch(&service, cut.to_string());
    assert!(report.samples.total >= acknowledged && report.warns("cut_short"));
    assert!(service.detach(ALICE, &first, "--sample") > cut);
    assert_eq!(fetch(&service, format!("{ended} --remove")).ended, "stopped");
    assert!(service.recordings(ALICE).iter().all(|(id, _)| *id != ended));
}

#[test]
fn a_full_spool_ends_the_recording_and_refuses_the_next() {
    let service = Service::configured(&[], "[spool]\r\nper_user_mb = 1\r\n\r\n");
    let mut target = service.workload(ALICE, "trace/calls.cpp");
    let id = service.detach(ALICE, &target, "--trace t_sealed --overhead-budget 0");
    eventually("the recording has ended", || target.ask("sealed 50000").contains(' ') && !target.has_probes());
    let outcome = service.client(ALICE, &format!("fetch {id}")).finish().succeeded();
    assert!(outcome.report().warns("spool_full") && outcome.profile().metadata().unwrap().len() < 1 << 20);
    fs::write(service.folder.path().join(format!("socket.spool/99-{ALICE}.rprof")), vec![0; 1 << 20]).unwrap();
    service
        .client(ALICE, &format!("attach {} --detach", target.pid()))
        .finish()
        .expect_error("your part of the spool is full");
    service.detach(BOB, &service.workload(BOB, PAIR), "");
}

#[test]
fn every_request_has_one_line_in_the_audit() {
    let service = Service::start(&[]);
    let target = service.workload(ALICE, PAIR);
    service.client(BOB, &format!("attach {}", target.pid())).finish().expect_error("another user");
    let mut command = as_user(ALICE, &service.public_copy(&binary("rprofctl")));
    Session::with(command.args(service.socket_option().split(' ')).args([
        "list",
        &target.pid().to_string(),
        "a\nforged",
    ]))
    .finish()
    .succeeded();
    let log = service.log();
    let [refused, listed] = *log.lines().skip(1).collect::<Vec<_>>() else { panic!("{log}") };
    let has = |line: &str, words: &[&str]| words.iter().all(|word| line.contains(word));
    assert!(
        has(refused, &["audit", "Record", &format!("uid={BOB}"), &format!("[{}]", target.pid()), "PermissionDenied"]),
        "{log}"
    );
    assert!(has(listed, &["List", &format!("uid={ALICE}"), "forged", "outcome=\"ok\""]), "{log}");
}

fn parser_of(service: &Service) -> Option<procfs::process::Process> {
    let is_parser = |process: &procfs::process::Process| {
        process.stat().is_ok_and(|stat| {
            stat.ppid as u32 == service.daemon.pid() && stat.comm == "rprofd-parser" && stat.state != 'Z'
        })
    };
    procfs::process::all_processes().unwrap().flatten().find(is_parser)
}

#[test]
fn sigterm_releases_every_target_and_completes_the_spool() {
    let mut service = Service::start(&[]);
    let targets = [(); 3].map(|()| service.workload(0, PAIR));
    let ids = targets.each_ref().map(|target| service.detach(0, target, "--causal --trace slow_side"));
    service.daemon.signal(Signal::SIGTERM);
    assert!(service.daemon.finish().success());
    assert!(targets.iter().all(|target| !target.is_traced() && !target.has_probes()));
    service.restart();
    assert_eq!(service.recordings(0), states(&ids.map(|id| (id, "finished"))));
}

#[test]
fn the_capabilities_of_the_unit_are_enough() {
    const CAP_SYS_ADMIN: u32 = 21;
    let unit = fs::read_to_string(workspace().join("xtask/dist/rprofd.service")).unwrap();
    let names = unit.lines().find_map(|line| line.strip_prefix("CapabilityBoundingSet=")).unwrap();
    let set = format!("-all,{}", names.to_lowercase().replace("cap_", "+").replace(' ', ","));
    assert!(unit.contains("rprofd --drop-admin"));
    let as_in_unit = "exec \"$@\" --drop-admin";
    let service = Service::start(&["setpriv", "--no-new-privs", "--bounding-set", &set, "sh", "-c", as_in_unit, "sh"]);
    let doctor = service.client(ALICE, "doctor").finish().succeeded().stdout;
    assert!(doctor.contains("ok     real-time"), "{doctor}");
    // The daemon keeps CAP_SYS_ADMIN only where a daemon without it would fail.
    let without = Service::start(&["setpriv", "--bounding-set", "-sys_admin"]);
    let without = without.client(0, "doctor").finish();
    let keeps_admin = service.daemon.process().status().unwrap().capprm & 1 << CAP_SYS_ADMIN != 0;
    assert_eq!(keeps_admin, without.status != Some(0), "{without:?}");
    let mut target =
        Running::ready(&mut as_user(ALICE, &service.public_copy(&compile_with_kokkos("kokkos/kernels.cpp", ""))));
    let session = service
        .client(ALICE, &format!("attach {} --kokkos --sample --off-cpu --memory --memory-source faults", target.pid()));
    eventually("the recording begins", || session.profile().exists());
    target.ask("3");
    let report = session.stop().report();
    assert!(
        report.trace.span("sum").count >= 2 && report.warnings.iter().all(|warning| warning.kind == "no_samples"),
        "{report:#?}"
    );
    // The wait for the question began before the recording, so the daemon has read its stack from the target.
    assert!(
        report.off_cpu.waits.iter().any(|wait| wait.cause == "pipe" && wait.function != "[unknown]"),
        "{report:#?}"
    );
}

#[test]
fn a_bad_configuration_is_named() {
    for (config, words) in
        [("[quota]\nrecording = 1", "unknown field `recording`"), ("[tcp]\nlisten = '127.0.0.1:0'", "missing field")]
    {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("bad.toml"), config).unwrap();
        let mut command = Command::new(binary("rprofd"));
        let output =
            command.args(["--socket", "socket", "--config", "bad.toml"]).current_dir(&folder).output().unwrap();
        assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains(words), "{output:?}");
    }
}

mod slow {
    use super::*;

    #[test]
    fn each_quota_holds_for_one_user_and_not_for_another() {
        let service = Service::configured(&[], "[quota]\nrecordings = 1\nprobes = 50\nrequests_per_second = 8\n");
        let [first, second] = [(); 2].map(|()| service.workload(ALICE, "trace/many.c"));
        let attach = |target: &Running, options: &str| {
            service.client(ALICE, &format!("attach {} -d 10ms {options}", target.pid())).finish()
        };
        attach(&first, "--trace f_*").expect_error("quota of 50 probes");
        assert!(!first.is_traced() && !first.has_probes());
        service.detach(ALICE, &first, "");
        attach(&second, "").expect_error("quota of 1 recordings");
        service.detach(BOB, &service.workload(BOB, PAIR), "");
        eventually("the rate is too high", || {
            // The clients run at once, because on a loaded host one after another might stay below the rate.
            let outcomes = [(); 24].map(|()| service.client(ALICE, "recordings")).map(Session::finish);
            outcomes.iter().any(|outcome| outcome.stderr.contains("8 requests a second"))
        });
        service.recordings(0);
    }

    #[test]
    fn a_stopped_client_never_stalls_the_target() {
        let service = Service::configured(&[], "[quota]\nrecordings = 320\nmemory_mb = 16384\n");
        let mut target = service.workload(ALICE, "trace/calls.cpp");
        let session = service.client(ALICE, &format!("attach {} --trace t_sealed --overhead-budget 0", target.pid()));
        eventually("the recording begins", || session.profile().exists());
        session.client.signal(Signal::SIGSTOP);
        assert_eq!(target.ask_numbers("sealed 900000").len(), 2);
        session.client.signal(Signal::SIGCONT);
        assert!(session.stop().report().lost["client_slow"] > 0);
    }
}

mod timing {
    use super::*;

    #[test]
    fn code_is_parsed_without_privilege_and_a_parser_that_dies_or_hangs_costs_one_file() {
        let service = Service::configured(&[], "[parser]\nseconds = 1\n");
        for (signal, words) in
            [(Signal::SIGKILL, "its parser has died"), (Signal::SIGSTOP, "longer than the limit of 1 s")]
        {
            let mut target = Running::start(compile("trace/calls.cpp", ""), "");
            let session = Session::attach(target.pid(), &service.socket_option());
            let parser = parser_of(&service).unwrap();
            let status = parser.status().unwrap();
            assert_eq!(
                (status.ruid, status.euid, status.capprm, status.seccomp, status.groups.len()),
                (65534, 65534, 0, Some(2), 0)
            );
            nix::sys::signal::kill(nix::unistd::Pid::from_raw(parser.pid), signal).unwrap();
            target.ask("mixed 100");
            session.until("the file is reported", |report| report.warns("unreadable_file"));
            let report = session.stop().report();
            assert!(report.warning("unreadable_file").contains(words) && report.samples.total > 0, "{report:#?}");
        }
        let (tight, target) =
            (Service::configured(&[], "[parser]\nmemory_mb = 1\n"), Running::start(compile(PAIR, ""), ""));
        assert!(
            tight
                .client(0, &format!("list {} mal*", target.pid()))
                .finish()
                .succeeded()
                .stderr
                .contains("limit of 1 MB")
        );
    }
}
