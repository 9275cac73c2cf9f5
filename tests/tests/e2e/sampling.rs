//! `--sample`, and the formats that carry stacks.

use rprofd_tests::*;

/// Samples the workload `stacks`, built with `flags`, until there are enough samples to compare its functions.
fn sample(flags: &str, options: &str) -> Outcome {
    let target = Running::start(compile("trace/stacks.c", flags), "");
    let session = Session::attach(target.pid(), options);
    session.until("there are enough samples", |report| report.samples.total >= 700);
    session.stop()
}

#[test]
fn sampling_is_the_default_and_sees_inlined_frames_and_through_libc() {
    let outcome = sample("-fomit-frame-pointer", "--format json");
    assert!(!outcome.stdout.contains("\"causal\"") && !outcome.stdout.contains("\"trace\""));
    let Report { samples, lost, .. } = outcome.report();
    let [inlined, compare, outer] = ["inlined", "compare", "outer"].map(|name| samples.function(name));
    assert!(
        inlined.self_samples > 2 * compare.self_samples && compare.self_samples > 50 && outer.self_samples < 20,
        "{samples:#?}"
    );
    assert!(outer.total + 5 >= samples.total && lost.values().all(|&count| count == 0), "{samples:#?} {lost:?}");

    let folded = sh(outcome.folder.path(), &format!("{} report --format folded", binary("rprofctl").display()));
    let count = |line: &str| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap();
    assert_eq!(folded.lines().map(count).sum::<u64>(), samples.total);
    assert!(folded.contains(&format!(";work;outer;inlined {}\n", inlined.self_samples)), "{folded}");
}

#[test]
fn go_reads_the_pprof_export() {
    let outcome = sample("", "");
    assert!(outcome.stdout.contains("inlined  (stacks)"), "{}", outcome.stdout);
    let export = format!("{} report --format pprof -o cpu.pb.gz", binary("rprofctl").display());
    let top = sh(
        outcome.folder.path(),
        &format!("{export}; GOCACHE=$PWD/cache go tool pprof -top -lines -sample_index=samples cpu.pb.gz"),
    );
    let first: Vec<&str> =
        top.lines().skip_while(|line| !line.contains("flat%")).nth(1).unwrap().split_whitespace().collect();
    assert_eq!(
        (first[0], first[5]),
        (&*outcome.report().samples.function("inlined").self_samples.to_string(), "inlined"),
        "{top}"
    );
    assert!(first[6].ends_with(&line_of("trace/stacks.c", "void inlined")), "{top}");
}

#[test]
fn a_format_that_needs_another_collector_says_which() {
    let outcome = sample("", "");
    rprofctl("report --format timemory", &[outcome.profile().to_str().unwrap()]).expect_error("--trace or --kokkos");
}

mod timing {
    use super::*;

    #[test]
    fn the_frequency_sets_the_number_of_samples() {
        let target = Running::start(compile("trace/stacks.c", ""), "");
        let total = |options: &str| {
            rprofctl(&format!("attach {} -d 1s {options}", target.pid()), &[]).succeeded().report().samples.total
        };
        let (few, many) = (total("-F 100"), total("--sample -F 4000Hz"));
        assert!((40..=110).contains(&few) && (1600..=4400).contains(&many), "{few} {many}");
    }

    #[test]
    fn sampling_runs_beside_causal_profiling() {
        let report = record_until(
            &Running::start(compile("code/pair.c", ""), ""),
            "--sample",
            "both collectors have an answer",
            |report| report.is_sure() && report.samples.total > 500,
        );
        assert_eq!(
            (report.best().code.as_str(), report.samples.functions[0].name.as_str()),
            ("slow_core", "slow_core")
        );
    }
}
