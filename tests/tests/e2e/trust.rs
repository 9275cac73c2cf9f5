//! A user reaches only their own processes and files, tested with real users other than root.

use std::process::Command;

use rprofd_tests::*;

fn try_attach(service: &Service, uid: u32, target: &Running, options: &str) -> Session {
    service.client(uid, &format!("attach {} --causal {options}", target.pid()))
}

#[test]
fn a_user_profiles_their_own_process_and_no_other() {
    let service = Service::start(&[]);
    let target = service.workload(ALICE, "code/pair.c");
    let own = try_attach(&service, ALICE, &target, "-d 1h");
    own.until("the slow function has a curve", |report| report.ranked_code().contains(&"slow_core"));
    own.stop();
    try_attach(&service, BOB, &target, "-d 1s").finish().expect_error("belongs to another user");
    service.client(BOB, &format!("list {}", target.pid())).finish().expect_error("belongs to another user");
    try_attach(&service, ALICE, &service.workload(0, "code/pair.c"), "-d 1s")
        .finish()
        .expect_error("belongs to another user");
}

#[test]
fn without_a_service_a_user_is_told_how_to_get_one() {
    let service = Service::start(&[]);
    Session::with(as_user(ALICE, &service.public_copy(&binary("rprofctl"))).arg("doctor"))
        .finish()
        .expect_error("sudo");
}

#[test]
fn a_process_that_becomes_undumpable_is_released() {
    let service = Service::start(&[]);
    let mut target = service.workload(ALICE, "harm/change_identity.c");
    let session = try_attach(&service, ALICE, &target, "-d 1h");
    eventually("the recording begins", || session.profile().exists());
    assert_eq!(target.ask("undumpable"), "done");
    let outcome = session.finish();
    assert!(outcome.status == Some(1) && outcome.stderr.contains("not dumpable") && !target.is_traced(), "{outcome:?}");
    try_attach(&service, ALICE, &target, "-d 1s").finish().expect_error("not dumpable");
}

#[test]
fn an_exec_of_a_setuid_program_is_released_and_keeps_its_privilege() {
    let service = Service::start(&[]);
    let setuid = service.public_copy(&compile("code/pair.c", ""));
    sh(service.folder.path(), &format!("chown {BOB} pair; chmod u+s pair"));
    let mut target = service.workload(ALICE, "harm/change_identity.c");
    let session = try_attach(&service, ALICE, &target, "-d 1h");
    eventually("the recording begins", || session.profile().exists());

    assert_eq!(target.ask(setuid.to_str().unwrap()), "ready");
    assert!(!target.is_traced() && target.threads()[0].euid == BOB);
    let report = session.finish().succeeded().report();
    assert!(report.warning("process_left_out").contains("another user") && report.processes.len() == 1, "{report:#?}");
}

/// The C library is mapped by the setuid program too, so the kernel puts the caller's probes there unless they are gone.
#[test]
fn no_probe_is_left_in_a_process_that_goes_out_of_reach() {
    let service = Service::start(&[]);
    let setuid = service.public_copy(&compile("code/pair.c", ""));
    sh(service.folder.path(), &format!("chown {BOB} pair; chmod u+s pair"));
    for (command, answer) in [(setuid.to_str().unwrap(), "ready"), ("undumpable", "done")] {
        let mut target = service.workload(ALICE, "harm/change_identity.c");
        let session = service.client(ALICE, &format!("attach {} --trace getpwnam", target.pid())).begun();
        assert!(target.has_probes_in("libc.so") && target.is_traced());
        assert_eq!(target.ask(command), answer);
        assert!(!target.has_probes_in("libc.so") && !target.is_traced(), "{command}");
        session.finish();
    }
}

#[test]
fn debug_files_are_read_with_the_rights_of_the_caller() {
    let service = Service::start(&[]);
    let program = service.public_copy(&compile("code/pair.c", ""));
    sh(service.folder.path(), "objcopy --only-keep-debug pair pair.debug; strip pair; chmod 600 pair.debug");
    let target = Running::ready(&mut as_user(ALICE, &program));
    let lists_symbols =
        |uid| service.client(uid, &format!("list {}", target.pid())).finish().succeeded().stdout.contains("slow_side");
    let refused = service.client(ALICE, &format!("list {}", target.pid())).finish().succeeded();
    assert!(!refused.stdout.contains("slow_side"));
    assert!(refused.stderr.contains("pair.debug: the target's owner may not read it"), "{refused:?}");
    sh(service.folder.path(), "chmod 644 pair.debug");
    assert!(lists_symbols(0) && lists_symbols(ALICE));
}

#[test]
fn a_selector_reaches_nothing_outside_the_callers_pid_namespace() {
    let (service, variable) = (Service::start(&[]), format!("RPROFD_TEST_JOB={}", std::process::id()));
    let _outside = Running::ready(Command::new("env").arg(&variable).arg(compile("code/pair.c", "")));
    let words =
        format!("{} {} attach --job {variable} -d 100ms", binary("rprofctl").display(), service.socket_option());
    let attach = |wrapper: &str| Session::with(Command::new("sh").args(["-c", &format!("{wrapper} {words}")])).finish();
    attach("").succeeded();
    attach("unshare --pid --kill-child").expect_error("no process that you may profile");
}

mod timing {
    use super::*;

    #[test]
    fn a_users_own_process_gets_the_right_verdict() {
        let service = Service::start(&[]);
        let target = service.workload(ALICE, "code/pair.c");
        try_attach(&service, ALICE, &target, "-d 1h").stop_when_sure().expect_best("slow_core");
    }

    #[test]
    fn a_caller_in_a_pid_namespace_names_processes_by_its_own_numbers() {
        let service = Service::start(&[]);
        let script = format!(
            "coproc {}; read -u ${{COPROC[0]}} ready; {} {} attach $COPROC_PID --causal -d 1h; exit",
            compile("code/pair.c", "").display(),
            binary("rprofctl").display(),
            service.socket_option()
        );
        let session = Session::with(Command::new("unshare").args(["--pid", "--kill-child", "bash", "-c", &script]));
        session.until("a gain is sure", Report::is_sure).expect_best("slow_core");
    }
}
