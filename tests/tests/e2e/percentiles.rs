//! Percentiles of spans and of matched requests, and the gain in p99.

use rprofd_proto::v1::record::Kind;
use rprofd_tests::*;

fn tail(shape: &str) -> Running {
    Running::start(compile("shapes/tail.c", ""), shape)
}

#[test]
fn the_percentiles_of_a_span_are_within_two_percent_of_its_timeline() {
    let target = tail("tail-short");
    let session = Session::attach(target.pid(), "--trace handle --overhead-budget 0");
    session.until("there are many calls", |report| report.trace.spans.iter().any(|span| span.count >= 500));
    let outcome = session.stop();
    let timelines = read_records(&outcome.profile()).into_iter().flat_map(|record| match record.kind {
        Some(Kind::Trace(trace)) => trace.timelines,
        _ => Vec::new(),
    });
    let mut durations: Vec<u64> = timelines.flat_map(|timeline| timeline.durations_ns).collect();
    durations.sort_unstable();
    let trace = outcome.report().trace;
    let span = trace.span("handle");
    for (percent, reported) in [(50, span.p50_ns), (90, span.p90_ns), (99, span.p99_ns)] {
        // The timeline has the times as they passed, and the percentiles have the probes' cost taken off.
        let exact = durations[(durations.len() * percent).div_ceil(100) - 1] - span.probe_ns / span.count;
        assert!(reported.unwrap().abs_diff(exact) <= exact / 50, "p{percent} is {exact}: {span:?}");
    }
}

#[test]
fn only_the_outermost_call_is_a_request_however_it_ends() {
    let mut target = Running::start(compile("trace/calls.cpp", ""), "");
    let names = ["t_tiny", "t_open", "t_recurse", "t_thrown_through", "t_jumped_over", "t_hands_over"];
    let options = names.map(|name| format!("--latency {name}")).join(" ");
    let session = Session::causal(target.pid(), &options);
    session.until("the points are counted", |report| report.causal.progress.len() == names.len());
    for question in ["calls 100", "open 20", "deep 1", "throw 7", "jump 8", "hand 9"] {
        target.ask(question);
    }
    let report = session.stop().report();
    assert_eq!(names.map(|name| report.point(name).visits), [109, 20, 101, 7, 8, 9], "{report:#?}");
    assert!(!report.warns("unbalanced_latency") && !target.has_probes(), "{report:#?}");
}

#[test]
fn requests_that_change_threads_have_no_percentiles() {
    let target = Running::start(compile("shapes/shapes.c", "-fopenmp"), "latency");
    let session = Session::causal(target.pid(), "--latency request_begins..request_ends");
    session.until("there are experiments", |report| report.causal.experiments >= 2);
    let outcome = session.stop();
    assert!(outcome.report().causal.progress[0].p50_ns.is_none() && outcome.stdout.contains("Only the mean latency"));
}

mod slow {
    use super::*;

    #[test]
    fn a_call_is_followed_on_its_goroutine() {
        let mut target = Running::start(compile("trace/routines.go", ""), "");
        let session = Session::causal(target.pid(), "--latency main.descend");
        session.until("the point is counted", |report| !report.causal.progress.is_empty());
        target.ask("300");
        let report = session.stop().report();
        assert!(report.causal.progress[0].visits == 300 && !report.warns("unbalanced_latency"), "{report:#?}");
    }
}

mod timing {
    use super::*;

    #[test]
    fn the_tail_and_the_mean_gain_from_different_code() {
        let target = tail("tail-short");
        let options = "--latency handle --select first --select second --speedups 60";
        let report = record_until(&target, options, "both curves are measured", |report| {
            report.causal.curves.iter().filter(|curve| curve.experiments() >= 10).count() == 2
        });
        let [first, second] = ["first", "second"].map(|code| report.curve(code, "handle").at(60));
        let [first_p99, second_p99] = [first, second].map(|point| point.p99.unwrap().gain);
        assert!(first.gain > second.gain + 15.0 && second_p99 > first_p99 + 15.0, "{report:#?}");
    }
}
