//! Each language gets the right answer, in readable names, with its standard library and packages out of scope.

use rprofd_tests::*;

#[track_caller]
fn expect_only_own_code(report: &Report, prefix: &str) {
    assert!(report.causal.curves.iter().all(|curve| curve.code.starts_with(prefix)), "{report:#?}");
}

mod timing {
    use super::*;

    #[test]
    fn rust_threads_with_two_instances_of_a_generic() {
        let mut target = Running::start(binary("rust-threads"), "");
        let fast = "rust_threads::crunch<rust_threads::Fast>";
        let report = record_until(&target, "--progress round --speedups 40", "both instances are measured", |report| {
            report.is_sure() && report.find_curve(fast, "round").is_some_and(|curve| curve.experiments() >= 6)
        });
        report.expect_best("rust_threads::crunch<rust_threads::Slow>");
        assert_ne!(report.curve(fast, "round").verdict, "gain");
        expect_only_own_code(&report, "rust_threads::");
        record_until_sure(&target, "--progress round --select crunch<rust_threads::Slow>")
            .expect_best("crunch<rust_threads::Slow>");
        // Rust gives each thread a small signal stack, which a signal handler of the profiler would overflow.
        assert!(target.finish().success());
    }

    #[test]
    fn tokio_tasks_with_and_without_debug_info() {
        let folder = tempfile::tempdir().unwrap();
        sh(folder.path(), &format!("objcopy --strip-debug {} bare", binary("rust-tasks").display()));
        for program in [binary("rust-tasks"), folder.path().join("bare")] {
            let mut target = Running::start(program, "");
            let report = record_until_sure(&target, "--speedups 30");
            report.expect_best("rust_tasks::first");
            expect_only_own_code(&report, "rust_tasks::");
            assert!(target.finish().success());
        }
    }

    #[test]
    fn go() {
        let mut target = Running::start(compile("languages/stages.go", ""), "");
        let session = Session::causal(target.pid(), "--progress roundDone --speedups 50");
        session.expect_gains(&[gain("main.fastStage", "roundDone", 50, -15.0..=8.0)]);
        session.until("threads have been paused", |report| report.causal.pauses > 20);
        let report = session.stop_when_sure();
        report.expect_best("main.slowStage");
        expect_only_own_code(&report, "main.");
        record_until_sure(&target, "").expect_best("main.slowStage");
        assert!(target.finish().success());
    }

    #[test]
    fn openmp() {
        let target = Running::start(compile("shapes/shapes.c", "-fopenmp"), "openmp");
        // Of 5 ms, the serial part takes 2 and the parallel part 3.
        let report = expect_gains(
            &target,
            "--speedups 50",
            &[gain("first", "done", 50, 8.0..=30.0), gain("second", "done", 50, 15.0..=40.0)],
        );
        assert!(report.causal.curves.iter().all(|curve| curve.module == "shapes"));
    }
}
