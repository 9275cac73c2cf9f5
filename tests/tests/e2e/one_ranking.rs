//! Kokkos kernels and data objects as candidates, in one ranking with the code.

use rprofd_tests::*;

fn arrays() -> Running {
    Running::start(compile("memory/arrays.c", ""), "")
}

fn steps(argument: &str) -> Running {
    Running::start(compile_with_kokkos("kokkos/steps.cpp", ""), argument)
}

#[test]
fn a_selection_of_data_needs_a_name_and_a_wrong_one_is_answered_with_the_right_ones() {
    let target = arrays();
    let refused = rprofctl(&format!("attach {} --causal --select data:", target.pid()), &[]);
    assert!(refused.stderr.contains("followed by a name"), "{}", refused.stderr);
    let session = Session::causal(target.pid(), "--select data:critcal --select DATA:slack");
    session.until("the object is sampled", |report| report.find_curve("slack", "round").is_some());
    let report = session.stop().report();
    assert!(report.warning("not_found").contains("`critical`"), "{report:#?}");
    assert_eq!(report.curve("slack", "round").resource, "data");
}

mod timing {
    use super::*;

    fn has_experiments(report: &Report, code: &str, least: u64) -> bool {
        report.causal.curves.iter().any(|curve| curve.code == code && curve.experiments() >= least)
    }

    #[test]
    fn of_two_arrays_under_the_same_instructions_only_the_one_that_limits_the_program_gains() {
        expect_gains(
            &arrays(),
            "--select data:critical --select data:slack --speedups 40",
            &[gain("critical", "round", 40, 22.0..=48.0), gain("slack", "round", 40, -10.0..=10.0)],
        );
    }

    #[test]
    fn beside_memory_the_slowest_objects_are_ranked_with_the_code() {
        let is_tested = |report: &Report| has_experiments(report, "critical", 6) && has_experiments(report, "walk", 6);
        let report = record_until(&arrays(), "--memory --speedups 50", "the object and the code are tested", is_tested);
        let gains = |code| report.find_curve(code, "round").is_some_and(|curve| curve.verdict == "gain");
        assert_eq!(["critical", "walk", "slack"].map(gains), [true, true, false], "{report:#?}");
    }

    #[test]
    fn one_slow_step_tests_every_kernel() {
        let has_all = |report: &Report| has_experiments(report, "kokkos:kernel5", 3);
        let report = record_until(&steps(""), "--kokkos --speedups 50", "every kernel is tested", has_all);
        let kernels: Vec<_> = report.ranked_code().into_iter().filter(|code| code.starts_with("kokkos:")).collect();
        assert_eq!((kernels.len(), &kernels[..2]), (6, &["kokkos:kernel0", "kokkos:kernel1"][..]), "{report:#?}");
        report.curve("kokkos:kernel0", "step").expect(50, 18.0..=30.0);
        report.curve("kokkos:kernel2", "step").expect(50, 3.0..=9.0);
    }

    #[test]
    fn with_no_mark_a_kernel_of_each_slow_step_is_the_progress_point() {
        let target = Running::start(compile_with_kokkos("kokkos/steps.cpp", "-DMARKS_NONE"), "");
        let report =
            record_until(&target, "--kokkos", "a point is chosen", |report| !report.causal.progress.is_empty());
        assert_eq!(report.causal.progress[0].name, "kokkos:kernel0");
    }

    #[test]
    fn kernels_that_a_wait_hides_gain_nothing() {
        let is_tested = |report: &Report| has_experiments(report, "kokkos:kernel0", 3);
        let report = record_until(&steps("paced"), "--kokkos --speedups 50", "the longest kernel is tested", is_tested);
        report.curve("kokkos:kernel0", "step").expect(50, -9.0..=9.0);
    }
}
