//! Each way to name a progress point, latency, and `--between`.

use rprofd_tests::*;

const STAGES: &str = "code/stages.c";

fn stages() -> Running {
    Running::start(compile(STAGES, ""), "")
}

#[test]
fn an_interval_that_never_begins_is_named() {
    let report = record_causal(&stages(), "-d 500ms --progress serve --between never_called..serving_ends");
    assert!(report.warns("never_between") && report.causal.curves.is_empty());
}

#[test]
fn requests_that_never_end_are_flagged() {
    let target = Running::start(compile("code/backlog.c", ""), "leak");
    let session = Session::causal(target.pid(), "--latency request_begins..request_ends");
    session.until("many requests have ended", |report| report.causal.progress.iter().any(|point| point.visits > 200));
    assert!(session.stop().report().warning("unbalanced_latency").contains("began"));
}

mod timing {
    use super::*;

    #[test]
    fn all_kinds_of_point_count_the_same_visits() {
        let per_request = ["serve", &line_of(STAGES, "  serve();"), "usdt:stages:request__done", "syscall:pwrite64"]
            .map(str::to_owned);
        let options: String = per_request.iter().map(|point| format!("--progress {point} ")).collect();
        let report = expect_gains(
            &stages(),
            &format!("--progress prepare {options} --select prepare --speedups 50"),
            &per_request.each_ref().map(|point| gain("prepare", point, 50, 12.0..=32.0)),
        );
        let cycles = report.point("prepare").visits;
        for point in &per_request {
            assert!(cycles > 20 && report.point(point).visits.abs_diff(4 * cycles) <= 5, "{report:#?}");
        }
    }

    #[test]
    fn only_what_happens_between_two_points_is_collected() {
        // Over the whole cycle, `serve` would gain 29%.
        let options = "--progress serve --between serving_begins..serving_ends --speedups 50";
        let report = expect_gains(&stages(), options, &[gain("serve", "serve", 50, 40.0..=58.0)]);
        assert!(!report.ranked_code().contains(&"prepare"), "{report:#?}");
    }

    #[test]
    fn what_is_wrong_with_one_name_leaves_the_rest_reported() {
        let empty = line_of(STAGES, "#include <fcntl.h>");
        let options =
            format!("--progress serve --progress never_called --select serve --select never_called --select {empty}");
        let report = record_until_sure(&stages(), &options);
        report.expect_best("serve");
        assert!(
            report.warning("point_never_hit").contains("never_called")
                && report.warning("never_sampled").contains("never_called")
        );
        assert!(report.warning("not_found").contains(&format!("{empty} has no code")));
    }

    #[test]
    fn latency_follows_a_request_to_another_thread() {
        let target = Running::start(compile("shapes/shapes.c", "-fopenmp"), "latency");
        let point = "request_begins..request_ends";
        // `second` would gain 15% of the throughput, but it runs after the request has ended.
        let report = expect_gains(
            &target,
            &format!("--latency {point} --select first --select second --speedups 60"),
            &[gain("first", point, 60, 25.0..=52.0), gain("second", point, 60, -10.0..=8.0)],
        );
        assert_eq!(report.curve("first", point).kind, "latency");
    }

    #[test]
    fn requests_in_flight_at_attach_are_counted() {
        let target = Running::start(compile("code/backlog.c", ""), "");
        let session = Session::causal(target.pid(), "--latency request_begins..request_ends --format coz");
        session.until("there are enough experiments", |report| report.causal.experiments >= 15);
        let outcome = session.stop();
        let counts: Vec<f64> =
            outcome.stdout.lines().filter_map(|line| line.split_once("difference=")?.1.parse().ok()).collect();
        let mean = counts.iter().sum::<f64>() / counts.len() as f64;
        assert!((6.5..=8.5).contains(&mean), "{counts:?}");
    }
}
