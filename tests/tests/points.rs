//! Each way to name a progress point, latency, and `--between`.

use rprofd_tests::*;

const STAGES: &str = "code/stages.c";

#[test]
fn all_kinds_of_point_count_the_same_visits() {
    let per_request =
        ["serve", &line_of(STAGES, "            serve();"), "usdt:stages:request__done", "syscall:pwrite64"]
            .map(str::to_owned);
    let options: String = per_request.iter().map(|point| format!("--progress {point} ")).collect();
    let report = attach(
        &Running::start(compile(STAGES, ""), ""),
        &format!("-d 2s --progress prepare {options} --select prepare --speedups 50"),
    );
    let cycles = report.point("prepare").visits;
    for point in &per_request {
        assert!(cycles > 50 && report.point(point).visits.abs_diff(4 * cycles) <= 5, "{report:#?}");
        report.curve("prepare", point).expect(50, 12.0..=32.0);
    }
}

#[test]
fn only_what_happens_between_two_points_is_collected() {
    let report = attach(
        &Running::start(compile(STAGES, ""), ""),
        "-d 2s --progress serve --between serving_begins..serving_ends --speedups 50",
    );
    // Over the whole cycle, it would gain 29%.
    report.curve("serve", "serve").expect(50, 40.0..=58.0);
    assert!(report.causal.curves.iter().all(|curve| curve.code != "prepare"), "{report:#?}");
}

#[test]
fn a_window_that_never_opens_is_named() {
    let report = attach(
        &Running::start(compile(STAGES, ""), ""),
        "-d 500ms --progress serve --between never_called..serving_ends",
    );
    assert!(report.warns("never_between") && report.causal.curves.is_empty());
}

#[test]
fn what_is_wrong_with_one_name_leaves_the_rest_reported() {
    let empty = line_of(STAGES, "#include <fcntl.h>");
    let options =
        format!("-d 3s --progress serve --progress never_called --select serve --select never_called --select {empty}");
    let report = attach(&Running::start(compile(STAGES, ""), ""), &options);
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
    let report =
        attach(&target, "-d 3s --latency request_begins..request_ends --select first --select second --speedups 60");
    let point = "request_begins..request_ends";
    assert_eq!(report.curve("first", point).kind, "latency");
    report.curve("first", point).expect(60, 25.0..=52.0);
    // It would gain 15% of the throughput.
    report.curve("second", point).expect(60, -10.0..=8.0);
}

#[test]
fn requests_in_flight_at_attach_are_counted() {
    let target = Running::start(compile("code/backlog.c", ""), "");
    let outcome = rprofctl(
        &format!("attach {} --causal -d 2s --latency request_begins..request_ends --format coz", target.pid()),
        &[],
    )
    .succeeded();
    let counts: Vec<f64> =
        outcome.stdout.lines().filter_map(|line| line.split_once("difference=")?.1.parse().ok()).collect();
    let mean = counts.iter().sum::<f64>() / counts.len() as f64;
    assert!((6.5..=8.5).contains(&mean), "{counts:?}");
}

#[test]
fn requests_that_never_end_are_flagged() {
    let report =
        attach(&Running::start(compile("code/backlog.c", ""), "leak"), "-d 1s --latency request_begins..request_ends");
    assert!(report.warning("unbalanced_latency").contains("began"));
}
