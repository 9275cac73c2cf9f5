//! A caller reaches no process outside its sandbox, and is bound by Yama.

use std::{fs, path::PathBuf, process::Command};

use rprofd_tests::*;

const MAY_BE_SANDBOXED: &str = "you may be in a sandbox";
const YAMA: &str = "Yama forbids it";

fn sandbox(service: &Service) -> PathBuf {
    service.public_copy(&compile("trust/sandbox.c", ""))
}

/// Starts a workload of Alice's in a new sandbox of the given kind.
fn target_in(service: &Service, kind: &str) -> Running {
    Running::ready(as_user(ALICE, &sandbox(service)).arg(kind).arg(service.public_copy(&compile("code/pair.c", ""))))
}

/// Runs a bash script as Alice in a new sandbox, with `$RPROFCTL` and the workload `$PAIR` set. `wrapper` is a command
/// that root runs first, and that runs the rest.
fn shell_in(service: &Service, wrapper: &str, kind: &str, script: &str) -> Outcome {
    let mut command = Command::new("env");
    command.args(format!("{wrapper} setpriv --reuid {ALICE} --regid {ALICE} --clear-groups").split_whitespace());
    command.arg(sandbox(service)).args([kind, "bash", "-c", script]);
    command.env("PAIR", service.public_copy(&compile("code/pair.c", "")));
    let client = format!("{} {}", service.public_copy(&binary("rprofctl")).display(), service.socket_option());
    Session::with(command.env("RPROFCTL", client)).finish()
}

/// Makes each attempt of `access_script.py` as Alice in a new sandbox, and checks that its outcome has the given words.
#[track_caller]
fn expect_of_script(service: &Service, kind: &str, target: &Running, attempts: &[(&str, &str)]) {
    // The capability lets Alice read the script and its packages, wherever the workspace is.
    let capability = "--inh-caps +dac_read_search --ambient-caps +dac_read_search";
    let mut command = Command::new("setpriv");
    command.args(format!("--reuid {ALICE} --regid {ALICE} --clear-groups {capability}").split(' '));
    command.arg(sandbox(service)).args([kind, "python3"]).arg(workspace().join("tests/src/access_script.py"));
    command.args([format!("unix:{}", service.socket().display()), target.pid().to_string()]);
    command.args(attempts.iter().map(|(attempt, _)| attempt)).env("PYTHONPATH", tools::python_path());
    let outcome = Session::with(&mut command).finish().succeeded();
    assert_eq!(outcome.stdout.lines().count(), attempts.len(), "{outcome:?}");
    for ((attempt, words), line) in attempts.iter().zip(outcome.stdout.lines()) {
        assert!(line.contains(words), "{kind}, {attempt}: no `{words}` in: {line}");
    }
}

#[test]
fn a_caller_cannot_reach_into_another_landlock_domain() {
    let service = Service::start(&[]);
    let target = target_in(&service, "landlock");
    for command in ["list", "attach -d 100ms", "attach --detach"] {
        let script = format!("$RPROFCTL {command} {}", target.pid());
        shell_in(&service, "", "landlock", &script).expect_error(MAY_BE_SANDBOXED);
    }
    shell_in(&service, "", "none", &format!("$RPROFCTL list {}", target.pid())).succeeded();
}

#[test]
fn a_proof_does_not_outweigh_a_seccomp_filter_that_the_target_lacks() {
    let service = Service::start(&[]);
    expect_of_script(&service, "seccomp", &target_in(&service, "none"), &[("memory", "tighter sandbox")]);
}

#[test]
fn a_sandboxed_script_needs_the_targets_own_memory_open_for_writing() {
    let service = Service::start(&[]);
    let mut attempts = ["nothing", "read-only", "own-memory", "other-file", "closed", "stale"]
        .map(|attempt| (attempt, MAY_BE_SANDBOXED))
        .to_vec();
    // A proof holds for one request, and not for the connection.
    attempts.extend([("memory", "OK"), ("nothing", MAY_BE_SANDBOXED)]);
    expect_of_script(&service, "seccomp", &target_in(&service, "seccomp"), &attempts);
}

#[test]
fn a_script_needs_no_proof_outside_a_sandbox_or_for_a_child_that_must_have_inherited_it() {
    let service = Service::start(&[]);
    let target = target_in(&service, "none");
    expect_of_script(&service, "none", &target, &[("nothing", "OK"), ("closed", "OK"), ("earlier-child", "OK")]);
    expect_of_script(&service, "landlock", &target, &[("later-child", "OK")]);
    expect_of_script(&service, "landlock", &target, &[("earlier-child", MAY_BE_SANDBOXED)]);
}

#[test]
fn the_client_proves_its_access_within_its_own_sandbox() {
    let service = Service::start(&[]);
    let script = r#"set -e
        coproc env "JOB=$PWD" sh -c '$PAIR; true'; read -u ${COPROC[0]} ready
        $RPROFCTL list $COPROC_PID
        $RPROFCTL attach --command pair --job "JOB=$PWD" -d 50ms
        $RPROFCTL attach $COPROC_PID --children -d 50ms
        # Bash would exec its last command, and so close the pipe that keeps the workload running.
        true"#;
    // The second wrapper gives the client a mount of /proc and process ids that are not the daemon's.
    for (wrapper, kind) in [("", "landlock"), ("unshare --pid --kill-child --mount-proc", "seccomp")] {
        let report = shell_in(&service, wrapper, kind, script).succeeded().report();
        assert!(report.processes.len() == 2 && !report.warns("process_left_out"), "{report:#?}");
    }
}

#[test]
fn a_launched_command_stays_within_reach_across_execs_and_forks() {
    let service = Service::start(&[]);
    // The client has a child from before it connects, so it is the proof that counts. The recording lasts long enough
    // for the targets to be authorised again.
    let script = "sleep 1 & exec $RPROFCTL run -- sh -c 'env sleep 1.3; true'";
    for kind in ["none", "landlock", "seccomp"] {
        let report = shell_in(&service, "", kind, script).succeeded().report();
        let has_sleep = report.processes.iter().any(|process| process.command == "sleep 1.3");
        assert!(has_sleep && !report.warns("process_left_out"), "{kind}: {report:#?}");
    }
}

/// Starts a daemon without `--waive-yama`, which the harness gives first. `setup` is a script that runs before, in a
/// mount namespace of the daemon's own.
fn service_that_obeys_yama(setup: &str) -> Service {
    let script = format!(r#"set -e; {setup}; test "$1" = --waive-yama; shift; exec "$0" "$@""#);
    Service::start(&["unshare", "--mount", "sh", "-c", &script])
}

#[test]
fn the_daemon_obeys_the_setting_of_yama_that_it_sees() {
    for (scope, stranger, others) in [(1, YAMA, "OK"), (2, YAMA, YAMA)] {
        let service = service_that_obeys_yama(&format!(
            "mount -t tmpfs none /proc/sys/kernel; mkdir /proc/sys/kernel/yama; \
             echo {scope} > /proc/sys/kernel/yama/ptrace_scope"
        ));
        let attempts = [("nothing", stranger), ("earlier-child", others)];
        expect_of_script(&service, "none", &target_in(&service, "none"), &attempts);
    }
}

mod opt_in {
    use super::*;

    #[test]
    #[ignore = "shows little unless the kernel has Yama active, with ptrace_scope 1"]
    fn the_daemon_agrees_with_the_kernels_yama() {
        let service = service_that_obeys_yama("true");
        let target = target_in(&service, "none");
        let scope: u32 =
            fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").map_or(0, |s| s.trim().parse().unwrap());
        let succeeds = |script: &str| shell_in(&service, "", "none", script).status == Some(0);
        assert_eq!(succeeds(&format!("exec 3<> /proc/{}/mem", target.pid())), scope == 0);
        assert_eq!(succeeds(&format!("$RPROFCTL attach {} -d 50ms", target.pid())), scope == 0);
        assert_eq!(succeeds("$RPROFCTL run -- true"), scope <= 1);
    }
}
