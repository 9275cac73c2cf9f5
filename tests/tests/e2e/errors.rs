//! Each mistake gets one clear message and a fitting exit status.

use std::process::Command;

use rprofd_tests::*;

fn try_attach(pid: u32, options: &str) -> Outcome {
    rprofctl(&format!("attach {pid} --causal -d 1s {options}"), &[])
}

fn pair(flags: &str) -> Running {
    Running::start(compile("code/pair.c", flags), "")
}

#[test]
fn processes_that_cannot_be_profiled() {
    let missing = try_attach(4_194_304, "");
    missing.expect_error("there is no process 4194304");
    assert!(!missing.profile().exists());
    try_attach(2, "").expect_error("kernel thread");
    let target = pair("");
    try_attach(target.threads()[1].pid as u32, "")
        .expect_error(&format!("it is a thread; name its process, {}", target.pid()));
}

#[test]
fn a_target_under_a_debugger_is_refused() {
    let target = pair("");
    let debugger = Running::spawn(Command::new("gdb").args([
        "-q",
        "-nx",
        "-iex",
        "set debuginfod enabled off",
        "-p",
        &target.pid().to_string(),
    ]));
    eventually("gdb has attached", || target.threads().iter().all(|thread| thread.tracerpid != 0));
    try_attach(target.pid(), "").expect_error(&format!("already traced by gdb (process {})", debugger.pid()));
}

#[test]
fn the_daemon_says_which_setting_cannot_work() {
    let service = Service::configured(&[], "[spool]\npath = \"rprofd.toml\"\n");
    eventually("the daemon warns", || service.log().contains("the spool rprofd.toml cannot be used"));
    let config = service.folder.path().join("zero.toml");
    std::fs::write(&config, "[quota]\nmemory_mb = 0\n").unwrap();
    let mut daemon = Command::new(binary("rprofd"));
    daemon.args(["--exit-with-stdin", "--socket"]).arg(config.with_extension("socket")).arg("--config").arg(&config);
    let output = daemon.output().unwrap();
    assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("quota.memory_mb"));
}

#[test]
fn wrong_usage_is_status_two() {
    let target = pair("");
    for options in [
        "--speedups 101",
        "--speedups 0",
        "--progress syscall:nothing",
        "--latency one..",
        "--latency syscall:write",
        "--format pprof",
        "--memory --format mitos",
        "-o -",
        "--function-scope [",
        "--max-pause 1h",
    ] {
        let outcome = try_attach(target.pid(), options);
        assert!(outcome.status == Some(2) && !outcome.stderr.is_empty(), "{options}: {outcome:?}");
    }
    for options in [
        "--causal -F 99",
        "-F 0",
        "--loops",
        "--trace [",
        "--trace main --label colour",
        "--trace main --overhead-budget=-1",
    ] {
        let outcome = rprofctl(&format!("attach {} {options}", target.pid()), &[]);
        assert!(outcome.status == Some(2) && !outcome.stderr.is_empty(), "{options}: {outcome:?}");
    }
    let outcome = rprofctl(&format!("attach {} --progress round", target.pid()), &[]);
    assert!(outcome.status == Some(2) && outcome.stderr.contains("--causal"), "{outcome:?}");
}

#[test]
fn a_daemon_that_is_not_there() {
    rprofctl("--socket nowhere doctor", &[]).expect_error("cannot reach rprofd on nowhere");
}

#[test]
fn a_host_that_refuses_bpf_or_perf_is_diagnosed() {
    let doctor = rprofctl("doctor", &[]).succeeded().stdout;
    assert!(doctor.contains("eBPF") && doctor.contains("counters") && !doctor.contains("FAILED"), "{doctor}");

    let (target, deny_syscall) = (pair(""), compile("harm/deny_syscall.c", ""));
    for (syscall, check, words) in [("321", "eBPF", "load the eBPF programs"), ("298", "sampling", "perf event")] {
        let service = Service::start(&[deny_syscall.to_str().unwrap(), syscall]);
        try_attach(target.pid(), &service.socket_option()).expect_error(words);
        let doctor = rprofctl(&format!("{} doctor", service.socket_option()), &[]);
        assert!(doctor.status == Some(1) && doctor.stdout.contains(&format!("FAILED {check}")), "{doctor:?}");
    }
}

mod slow {
    use super::*;

    #[test]
    fn names_that_match_nothing() {
        let target = pair("");
        let empty = line_of("code/pair.c", "a line with no code");
        for (options, words) in [
            ("--progress slow_sied", "did you mean `slow_side`"),
            ("--select Fast_Side", "did you mean `fast_side`"),
            ("--latency slow_side..zzz", "no function or mark `zzz`"),
            ("--between zzz..slow_side", "no function or mark `zzz`"),
            (&format!("--select {empty}"), "has no code; try line"),
            (&format!("--progress {empty}"), "has no code; try line"),
            ("--progress other.c:3", "no code comes from a file of that name"),
            ("--progress usdt:rprof:rounds", "did you mean `usdt:rprof:round`"),
        ] {
            try_attach(target.pid(), options).expect_error(words);
            assert!(!target.is_traced());
        }
        try_attach(pair("-g0").pid(), "--select pair.c:6").expect_error("no debug info");
    }
}

mod timing {
    use super::*;

    #[test]
    fn a_second_recording_is_refused_and_leaves_the_first_undisturbed() {
        let target = pair("");
        let first = Session::causal(target.pid(), "");
        try_attach(target.pid(), "").expect_error("already traced by rprofd");
        first.stop_when_sure().expect_best("slow_core");
    }
}
