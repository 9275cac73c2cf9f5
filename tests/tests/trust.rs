//! A user reaches only their own processes and files, tried with real second users.

use std::process::Command;

use rprofd_tests::*;

fn try_attach(service: &Service, uid: u32, target: &Running, options: &str) -> Session {
    service.client(uid, &format!("attach {} --causal {options}", target.pid()))
}

#[test]
fn a_user_profiles_their_own_process_and_no_other() {
    let service = Service::start(&[]);
    let target = service.workload(ALICE, "code/pair.c");
    try_attach(&service, ALICE, &target, "-d 1500ms").finish().succeeded().report().expect_best("slow_core");
    try_attach(&service, BOB, &target, "-d 1s").finish().refused("belongs to another user");
    service.client(BOB, &format!("list {}", target.pid())).finish().refused("belongs to another user");
    try_attach(&service, ALICE, &service.workload(0, "code/pair.c"), "-d 1s")
        .finish()
        .refused("belongs to another user");
}

#[test]
fn without_a_service_a_user_is_told_how_to_get_one() {
    let service = Service::start(&[]);
    Session::with(as_user(ALICE, &service.share(&binary("rprofctl"))).arg("doctor")).finish().refused("sudo");
}

#[test]
fn a_process_that_becomes_undumpable_is_let_go() {
    let service = Service::start(&[]);
    let mut target = service.workload(ALICE, "harm/obey.c");
    let session = try_attach(&service, ALICE, &target, "-d 30s");
    eventually("it is attached", || session.profile().exists());
    assert_eq!(target.ask("undumpable"), "done");
    let outcome = session.finish();
    assert!(outcome.status == Some(1) && outcome.stderr.contains("not dumpable") && !target.is_traced(), "{outcome:?}");
    try_attach(&service, ALICE, &target, "-d 1s").finish().refused("not dumpable");
}

#[test]
fn an_exec_of_a_setuid_program_is_let_go_and_keeps_its_privilege() {
    let service = Service::start(&[]);
    let setuid = service.share(&compile("code/pair.c", ""));
    sh(service.folder.path(), &format!("chown {BOB} pair; chmod u+s pair"));
    let mut target = service.workload(ALICE, "harm/obey.c");
    let session = try_attach(&service, ALICE, &target, "-d 30s");
    eventually("it is attached", || session.profile().exists());

    assert_eq!(target.ask(setuid.to_str().unwrap()), "ready");
    assert!(!target.is_traced() && target.threads()[0].euid == BOB);
    let report = session.finish().succeeded().report();
    assert!(report.warning("process_left_out").contains("another user") && report.processes.len() == 1, "{report:#?}");
}

#[test]
fn debug_files_are_read_with_the_rights_of_the_caller() {
    let service = Service::start(&[]);
    let program = service.share(&compile("code/pair.c", ""));
    sh(service.folder.path(), "objcopy --only-keep-debug pair pair.debug; strip pair; chmod 600 pair.debug");
    let target = Running::ready(&mut as_user(ALICE, &program));
    let lists_it =
        |uid| service.client(uid, &format!("list {}", target.pid())).finish().succeeded().stdout.contains("slow_side");
    assert!(lists_it(0) && !lists_it(ALICE));
    sh(service.folder.path(), "chmod 644 pair.debug");
    assert!(lists_it(ALICE));
}

#[test]
fn a_caller_in_a_pid_namespace_names_processes_by_its_own_numbers() {
    let service = Service::start(&[]);
    let script = format!(
        "sleep 30 | {} > /dev/null & sleep 0.3; {} {} attach $! --causal -d 1500ms",
        compile("code/pair.c", "").display(),
        binary("rprofctl").display(),
        service.option()
    );
    let outcome = Session::with(Command::new("unshare").args(["--pid", "--kill-child", "bash", "-c", &script]))
        .finish()
        .succeeded();
    outcome.report().expect_best("slow_core");
}

#[test]
fn a_selector_reaches_nothing_outside_the_callers_pid_namespace() {
    let (service, mark) = (Service::start(&[]), format!("RPROFD_TEST_JOB={}", std::process::id()));
    let _outside = Running::ready(Command::new("env").arg(&mark).arg(compile("code/pair.c", "")));
    let words = format!("{} {} attach --job {mark} -d 100ms", binary("rprofctl").display(), service.option());
    let attach = |wrapper: &str| Session::with(Command::new("sh").args(["-c", &format!("{wrapper} {words}")])).finish();
    attach("").succeeded();
    attach("unshare --pid --kill-child").refused("no process that you may profile");
}
