//! Marks that programs already carry are found with no flag.

use std::process::Command;

use rprofd_tests::*;

fn expect_marks(flags: &str) {
    let target =
        Running::spawn(Command::new(compile("causal/causal.cpp", flags)).args(["rng", "50", "1e9", "1", "6e5"]));
    pause(0.1);
    let report = Session::begun(target.pid(), "--causal --speedups 40").until_sure();
    assert_eq!(
        (report.best().point.as_str(), report.best().verdict.as_str()),
        ("iteration", "gain"),
        "{flags}: {report:#?}"
    );
    assert!(!report.point("iteration").chosen);
    assert_eq!(attach(&target, "-d 1s --progress iteration").best().point, "iteration");
}

#[test]
fn the_macros_of_coz_without_libcoz() {
    for flags in ["-DMARKS_COZ", "-DMARKS_COZ -O1 -fno-inline -no-pie -fno-pie", "-DMARKS_COZ -O3 -s"] {
        expect_marks(flags);
    }
}

#[test]
fn calls_of_rocprofsys_user_progress() {
    let stub = compile("causal/rocprofsys_stub.c", "-shared -fPIC");
    expect_marks(&format!("-DMARKS_ROCPROFSYS {}", stub.display()));
}

#[test]
fn usdt_probes_behind_a_semaphore() {
    expect_marks("-DMARKS_SEMAPHORE");
}

#[test]
fn begin_and_end_of_coz_are_a_latency_point() {
    for flags in ["-DMARKS_COZ", "-DMARKS_COZ -O0"] {
        let report = attach(&Running::start(compile("code/backlog.c", flags), ""), "-d 2s --speedups 40");
        assert_eq!(report.point("request").kind, "latency");
        report.curve("serve", "request").expect(40, 25.0..=55.0);
    }
}

#[test]
fn the_coz_crate() {
    let report = attach(&Running::start(binary("rust-threads"), ""), "-d 2s --select crunch --speedups 40");
    assert_eq!(report.curve("crunch", "round").kind, "throughput");
    assert_eq!(report.curve("crunch", "request").kind, "latency");
}

#[test]
fn with_no_marks_a_point_is_chosen_and_told() {
    let target = Running::start(compile("code/stages.c", ""), "");
    let outcome = rprofctl(&format!("attach {} --causal -d 3s", target.pid()), &[]).succeeded();
    for words in ["serve was chosen", "a second", "prepare (about"] {
        assert!(outcome.stderr.contains(words), "no `{words}` in: {}", outcome.stderr);
    }
    let report = outcome.report();
    assert!(report.point("serve").chosen && report.best().verdict == "gain");
}

#[test]
fn where_nothing_repeats_the_likely_functions_are_listed() {
    let target = Running::spawn(
        Command::new(compile("causal/causal.cpp", "-DMARKS_NONE")).args(["rng", "50", "1", "1", "1e12"]),
    );
    let report = attach(&target, "-d 4s");
    assert!(report.warning("no_progress_point").contains("work<Slow>"), "{report:#?}");
}
