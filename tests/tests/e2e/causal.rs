//! Causal profiling of the workload `causal`: a slow and a fast function that meet at a barrier.

use std::process::Command;

use rprofd_tests::*;

const SOURCE: &str = "causal/causal.cpp";

/// Starts the workload with the fast function at half the time of the slow one, which leaves room for noise.
fn causal(variant: &str, amount: &str) -> Running {
    Running::spawn(Command::new(compile(SOURCE, "")).args([variant, "50", "1e9", "1", amount]))
}

#[test]
fn the_workload_prints_its_ratio() {
    let output = Command::new(compile(SOURCE, "")).args(["both", "80", "4", "1", "1e6", "2"]).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(text.starts_with("both: ") && text.contains("ratio") && text.contains("(expected 80%)"), "{text}");
}

mod timing {
    use super::*;

    #[track_caller]
    fn expect_only_the_slow_side_to_gain(target: &Running, slow: &str, fast: &str) {
        let report = expect_gains(
            target,
            &format!("--progress iteration --select {slow} --select {fast} --speedups 25,80"),
            &[
                gain(slow, "iteration", 25, 15.0..=35.0),
                gain(slow, "iteration", 80, 35.0..=62.0),
                gain(fast, "iteration", 80, -15.0..=12.0),
            ],
        );
        report.expect_best(slow);
        assert!(report.best().inclusive);
    }

    #[test]
    fn selected_functions_gain_up_to_the_slack() {
        for (variant, amount) in [("rng", "8e5"), ("cpu", "1e7")] {
            expect_only_the_slow_side_to_gain(&causal(variant, amount), "slow_function", "fast_function");
        }
    }

    #[test]
    fn call_sites_tell_apart_code_that_shares_its_lines() {
        let (slow, fast) = (line_of(SOURCE, "the slow call site"), line_of(SOURCE, "the fast call site"));
        for (variant, amount) in [("rng", "8e5"), ("cpu", "1e7")] {
            expect_only_the_slow_side_to_gain(&causal(variant, amount), &slow, &fast);
        }
    }

    #[test]
    fn long_iterations_are_measured_whole() {
        // Each experiment lasts for several iterations of 200 ms, so this test takes a fixed time and few experiments.
        let options = "-d 16s --progress iteration --select slow_function --select fast_function --speedups 25,80";
        let report = record_causal(&causal("cpu", "2e8"), options);
        report.expect_best("slow_function");
        report.curve("slow_function", "iteration").expect(25, 15.0..=35.0);
        report.curve("slow_function", "iteration").expect(80, 35.0..=62.0);
        report.curve("fast_function", "iteration").expect(80, -15.0..=12.0);
    }

    #[test]
    fn with_nothing_selected_the_slow_instance_ranks_first_and_the_ranking_settles() {
        let report = record_causal(&causal("cpu", "1e7"), "--progress iteration");
        report.expect_best("work<Slow>");
        assert_eq!((report.version, report.ended.as_str(), report.lost["ring_full"]), (1, "settled", 0));
        assert!(!report.best().inclusive);
        // Most of this function's time is in the kernel.
        assert_eq!(report.best().name, "the clock_gettime syscall under work<Slow>");
        assert_ne!(report.curve("work<Fast>", "iteration").verdict, "gain");
    }

    #[test]
    fn each_mark_gets_its_own_curves_and_a_hot_one_is_flagged() {
        let report = expect_gains(
            &causal("cpu", "1e7"),
            "--select slow_function --speedups 30",
            &[gain("slow_function", "iteration", 30, 20.0..=40.0), gain("slow_function", "spin", 30, 10.0..=45.0)],
        );
        assert!(report.warning("hot_point").starts_with("spin"));
    }

    #[test]
    fn one_idle_point_is_named_and_the_rest_is_reported() {
        let report = record_until_sure(&causal("rng", "8e5"), "");
        report.expect_best("work<Slow>");
        assert!(report.warning("point_never_hit").contains("spin"));
    }

    #[test]
    fn the_text_report_draws_curves_and_gives_advice() {
        let target = causal("rng", "8e5");
        let session = Session::causal(target.pid(), "--progress iteration --speedups 75");
        session.until("there is advice on both functions", |report| {
            let fast = report.find_curve("work<Fast>", "iteration");
            report.is_sure() && fast.is_some_and(|fast| ["negligible", "loss"].contains(&fast.verdict.as_str()))
        });
        let text = session.stop().stdout;
        for words in
            ["1. work<Slow>", "75% faster", "█", "95% interval", "Optimise work<Slow>", "Do not bother with work<Fast>"]
        {
            assert!(text.contains(words), "no `{words}` in:\n{text}");
        }
    }

    #[test]
    fn a_short_run_says_that_it_is_too_short() {
        let target = causal("cpu", "2e8");
        let outcome =
            rprofctl(&format!("attach {} --causal --progress iteration -d 700ms", target.pid()), &[]).succeeded();
        assert!(
            outcome.stdout.contains("too little data") && !outcome.stdout.contains("Optimise"),
            "{}",
            outcome.stdout
        );
        let report = outcome.report();
        let (warning, seconds) = (report.warning("too_little_data"), report.point("iteration").more_seconds.unwrap());
        assert!(warning.contains("iteration") && warning.contains("record for about") && seconds > 1.0, "{warning}");
    }

    #[test]
    fn the_wait_comes_before_the_duration() {
        let report =
            record_causal(&causal("cpu", "1e7"), "--progress iteration --wait 2s -d 1s --seed 7 --max-pause 2ms");
        assert!(
            report.seconds >= 3.0 && report.causal.sampled_seconds < 1.5 && report.causal.experiments > 0,
            "{report:#?}"
        );
    }
}
