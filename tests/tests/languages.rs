//! Each language gets the right answer, in readable names, with its standard library and packages out of scope.

use rprofd_tests::*;

#[track_caller]
fn expect_only_own_code(report: &Report, prefix: &str) {
    assert!(report.causal.curves.iter().all(|curve| curve.code.starts_with(prefix)), "{report:#?}");
}

#[test]
fn rust_threads_with_two_instances_of_a_generic() {
    let mut target = Running::start(binary("rust-threads"), "");
    let report = attach(&target, "-d 3s --progress round --speedups 40");
    report.expect_best("rust_threads::crunch<rust_threads::Slow>");
    assert_ne!(report.curve("rust_threads::crunch<rust_threads::Fast>", "round").verdict, "gain");
    expect_only_own_code(&report, "rust_threads::");
    attach(&target, "-d 1500ms --progress round --select crunch<rust_threads::Slow>")
        .expect_best("crunch<rust_threads::Slow>");
    // Rust gives each thread a small signal stack, which a handler of ours would overflow.
    assert!(target.finish().success());
}

#[test]
fn tokio_tasks_with_and_without_debug_info() {
    let folder = tempfile::tempdir().unwrap();
    sh(folder.path(), &format!("objcopy --strip-debug {} bare", binary("rust-tasks").display()));
    for program in [binary("rust-tasks"), folder.path().join("bare")] {
        let mut target = Running::start(program, "");
        let report = attach(&target, "-d 3s --speedups 30");
        report.expect_best("rust_tasks::first");
        expect_only_own_code(&report, "rust_tasks::");
        assert!(target.finish().success());
    }
}

#[test]
fn go() {
    let mut target = Running::start(compile("languages/stages.go", ""), "");
    let report = attach(&target, "-d 4s --progress roundDone --speedups 50");
    report.expect_best("main.slowStage");
    report.curve("main.fastStage", "roundDone").expect(50, -15.0..=8.0);
    expect_only_own_code(&report, "main.");
    assert!(report.causal.pauses > 20);
    attach(&target, "-d 3s").expect_best("main.slowStage");
    assert!(target.finish().success());
}

#[test]
fn openmp() {
    let report = attach(&Running::start(compile("shapes/shapes.c", "-fopenmp"), "openmp"), "-d 4s --speedups 50");
    // Of 5 ms, the serial part takes 2 and the parallel part 3.
    report.curve("first", "done").expect(50, 8.0..=30.0);
    report.curve("second", "done").expect(50, 15.0..=40.0);
    assert!(report.causal.curves.iter().all(|curve| curve.module == "shapes"));
}
