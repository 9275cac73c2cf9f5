//! Marks that programs already carry are found with no flag.

use std::process::Command;

use rprofd_tests::*;

#[test]
fn the_coz_crate() {
    let report = record_until(
        &Running::start(binary("rust-threads"), ""),
        "--select crunch --speedups 40",
        "both points have a curve",
        |report| report.causal.curves.len() >= 2,
    );
    assert_eq!(report.curve("crunch", "round").kind, "throughput");
    assert_eq!(report.curve("crunch", "request").kind, "latency");
}

mod slow {
    use super::*;

    #[test]
    fn where_nothing_repeats_the_likely_functions_are_listed() {
        let target = Running::spawn(
            Command::new(compile("causal/causal.cpp", "-DMARKS_NONE")).args(["rng", "50", "1", "1", "1e12"]),
        );
        let report =
            record_until(&target, "", "the search for a point is given up", |report| report.warns("no_progress_point"));
        assert!(report.warning("no_progress_point").contains("work<Slow>"), "{report:#?}");
    }
}

mod timing {
    use super::*;

    /// Checks that the mark `iteration` is found by itself and by name, in a workload built with `flags`.
    fn expect_marks(flags: &str) {
        let target =
            Running::spawn(Command::new(compile("causal/causal.cpp", flags)).args(["rng", "50", "1e9", "1", "6e5"]));
        eventually("the workload has loaded its libraries and started", || target.threads().len() == 2);
        let report = record_until_sure(&target, "--speedups 40");
        assert_eq!(report.best().point, "iteration", "{flags}: {report:#?}");
        assert!(!report.point("iteration").chosen);
        let named = record_until(&target, "--progress iteration", "there is a curve", |report| {
            !report.causal.curves.is_empty()
        });
        assert_eq!(named.best().point, "iteration");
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
            let report = expect_gains(
                &Running::start(compile("code/backlog.c", flags), ""),
                "--speedups 40",
                &[gain("serve", "request", 40, 25.0..=55.0)],
            );
            assert_eq!(report.point("request").kind, "latency");
        }
    }
}
