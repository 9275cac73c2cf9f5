//! The choice of a progress point for a program that has no marks.

use rprofd_tests::*;

const STAGES: &str = "code/stages.c";

fn has_curve(report: &Report) -> bool {
    !report.causal.curves.is_empty()
}

#[test]
fn a_probe_of_the_program_that_ends_a_request_is_preferred() {
    let report = record_until(&Running::start(compile(STAGES, ""), ""), "", "there is a curve", has_curve);
    assert!(report.point("usdt:stages:request__done").chosen);
}

#[test]
fn a_function_is_chosen_and_announced_and_the_report_gives_it_one_rate() {
    let target = Running::start(compile(STAGES, "-DMARKS_NONE"), "");
    let session = Session::causal(target.pid(), "");
    session.until("there is a curve", has_curve);
    let outcome = session.stop();
    assert!(outcome.stderr.contains("serve was chosen") && outcome.stderr.contains("such as prepare"), "{outcome:?}");
    let rate = outcome.stdout.lines().find_map(|line| line.strip_prefix("Progress at serve ")).unwrap();
    assert!(outcome.stdout.contains(&format!("serve {rate} was chosen")), "{}", outcome.stdout);
}

mod slow {
    use super::*;

    #[test]
    fn the_warning_that_there_is_no_point_goes_once_one_is_found() {
        let mut target = Running::start(compile("code/late_loop.c", ""), "");
        let session = Session::causal(target.pid(), "");
        session.until("the search for a point is given up", |report| report.warns("no_progress_point"));
        assert_eq!(target.ask("go"), "looping");
        let report = session.until("there is a point", |report| !report.causal.progress.is_empty());
        assert!(report.point("step").chosen && !report.warns("no_progress_point"), "{report:#?}");
        session.stop();
    }
}

mod timing {
    use super::*;

    #[test]
    fn a_second_point_disagrees_only_if_it_counts_other_work() {
        for (source, disagrees) in [("code/unrelated.c", true), (STAGES, false)] {
            let target = Running::start(compile(source, "-DMARKS_NONE"), "");
            let session = Session::causal(target.pid(), "--speedups 50");
            session.until("there are enough experiments", |report| report.causal.experiments >= 16);
            let report = session.stop().report();
            assert!(report.causal.progress[0].checked_against.is_some(), "{report:#?}");
            assert_eq!(report.warns("points_disagree"), disagrees, "{report:#?}");
        }
    }
}
