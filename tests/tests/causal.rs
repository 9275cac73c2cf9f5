//! The engine, on the workload `causal`: a slow and a fast function that meet at a barrier.

use std::process::Command;

use rprofd_tests::*;

const SOURCE: &str = "causal/causal.cpp";

/// The fast function takes half as long as the slow one, which leaves room for noise on both sides.
fn causal(variant: &str, amount: &str) -> Running {
    Running::spawn(Command::new(compile(SOURCE, "")).args([variant, "50", "1e9", "1", amount]))
}

fn expect_only_the_slow_side_to_gain(target: &Running, slow: &str, fast: &str, duration: &str) {
    let report =
        attach(target, &format!("-d {duration} --progress iteration --select {slow} --select {fast} --speedups 25,80"));
    report.expect_best(slow);
    assert!(report.best().inclusive);
    report.curve(slow, "iteration").expect(25, 15.0..=35.0);
    report.curve(slow, "iteration").expect(80, 35.0..=62.0);
    report.curve(fast, "iteration").expect(80, -15.0..=12.0);
}

#[test]
fn selected_functions_gain_up_to_the_slack() {
    for (variant, amount) in [("rng", "8e5"), ("cpu", "1e7")] {
        expect_only_the_slow_side_to_gain(&causal(variant, amount), "slow_function", "fast_function", "4s");
    }
}

#[test]
fn call_sites_tell_apart_code_that_shares_its_lines() {
    let (slow, fast) = (line_of(SOURCE, "the slow call site"), line_of(SOURCE, "the fast call site"));
    for (variant, amount) in [("rng", "8e5"), ("cpu", "1e7")] {
        expect_only_the_slow_side_to_gain(&causal(variant, amount), &slow, &fast, "4s");
    }
}

#[test]
fn long_iterations_are_measured_whole() {
    expect_only_the_slow_side_to_gain(&causal("cpu", "2e8"), "slow_function", "fast_function", "16s");
}

#[test]
fn with_nothing_selected_the_slow_instance_ranks_first_and_the_ranking_settles() {
    let report = attach(&causal("cpu", "1e7"), "--progress iteration");
    report.expect_best("work<Slow>");
    assert_eq!((report.version, report.ended.as_str(), report.lost["ring_full"]), (1, "settled", 0));
    assert!(!report.best().inclusive);
    // Nearly all of its time is in the vDSO and the kernel.
    assert!(report.best().cpu_share > 55.0, "{report:#?}");
    assert_ne!(report.curve("work<Fast>", "iteration").verdict, "gain");
}

#[test]
fn each_mark_gets_its_own_curves_and_a_hot_one_is_flagged() {
    let report = attach(&causal("cpu", "1e7"), "-d 7s --select slow_function --speedups 30");
    report.curve("slow_function", "iteration").expect(30, 20.0..=40.0);
    report.curve("slow_function", "spin").expect(30, 10.0..=45.0);
    assert!(report.warning("hot_point").starts_with("spin"));
}

#[test]
fn one_idle_point_is_named_and_the_rest_is_reported() {
    let report = attach(&causal("rng", "8e5"), "-d 5s");
    report.expect_best("work<Slow>");
    assert!(report.warning("point_never_hit").contains("spin"));
}

#[test]
fn the_text_report_draws_curves_and_gives_advice() {
    let target = causal("cpu", "1e7");
    let text = rprofctl(&format!("attach {} --causal --progress iteration -d 4s --speedups 75", target.pid()), &[])
        .succeeded()
        .stdout;
    for words in
        ["1. work<Slow>", "75% faster", "█", "95% interval", "Optimise work<Slow>", "Do not bother with work<Fast>"]
    {
        assert!(text.contains(words), "no `{words}` in:\n{text}");
    }
}

#[test]
fn a_short_run_says_that_it_is_too_short() {
    let target = causal("cpu", "2e8");
    let outcome = rprofctl(&format!("attach {} --causal --progress iteration -d 700ms", target.pid()), &[]).succeeded();
    assert!(outcome.stdout.contains("too little data") && !outcome.stdout.contains("Optimise"), "{}", outcome.stdout);
    assert!(outcome.report().warning("too_little_data").contains("iteration"));
}

#[test]
fn the_wait_comes_before_the_duration() {
    let report = attach(&causal("cpu", "1e7"), "--progress iteration --wait 2s -d 1s --seed 7 --max-pause 2ms");
    assert!(
        report.seconds >= 3.0 && report.causal.sampled_seconds < 1.5 && report.causal.experiments > 0,
        "{report:#?}"
    );
}

#[test]
fn the_workload_prints_its_ratio() {
    let output = Command::new(compile(SOURCE, "")).args(["both", "80", "4", "1", "1e6", "2"]).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(text.starts_with("both: ") && text.contains("ratio") && text.contains("(expected 80%)"), "{text}");
}
