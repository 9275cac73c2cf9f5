//! `--sample`, and the formats that carry stacks.

use rprofd_tests::*;

fn sample(flags: &str, options: &str) -> Outcome {
    let target = Running::start(compile("trace/stacks.c", flags), "");
    rprofctl(&format!("attach {} -d 1s {options}", target.pid()), &[]).succeeded()
}

#[test]
fn sampling_is_the_default_and_sees_inlined_frames_and_through_libc() {
    let outcome = sample("-fomit-frame-pointer", "--format json");
    assert!(!outcome.stdout.contains("\"causal\"") && !outcome.stdout.contains("\"trace\""));
    let Report { samples, lost, .. } = outcome.report();
    let [inlined, compare, outer] = ["inlined", "compare", "outer"].map(|name| samples.function(name));
    assert!(inlined.own > 2 * compare.own && compare.own > 50 && outer.own < 20, "{samples:#?}");
    assert!(outer.total + 5 >= samples.total && lost.values().all(|&count| count == 0), "{samples:#?} {lost:?}");

    let folded = sh(outcome.folder.path(), &format!("{} report --format folded", binary("rprofctl").display()));
    let count = |line: &str| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap();
    assert_eq!(folded.lines().map(count).sum::<u64>(), samples.total);
    assert!(folded.contains(&format!(";work;outer;inlined {}\n", inlined.own)), "{folded}");
}

#[test]
fn the_frequency_sets_the_number_of_samples() {
    let total = |options: &str| sample("", options).report().samples.total;
    let (few, many) = (total("-F 100"), total("--sample -F 4000Hz"));
    assert!((40..=110).contains(&few) && (1600..=4400).contains(&many), "{few} {many}");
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
        (&*outcome.report().samples.function("inlined").own.to_string(), "inlined"),
        "{top}"
    );
    assert!(first[6].ends_with(&line_of("trace/stacks.c", "void inlined")), "{top}");
}

#[test]
fn it_runs_beside_causal_profiling() {
    let report = attach(&Running::start(compile("code/pair.c", ""), ""), "--sample -d 2s");
    assert_eq!((report.best().code.as_str(), report.samples.functions[0].name.as_str()), ("slow_core", "slow_core"));
}

#[test]
fn a_format_that_needs_another_collector_says_which() {
    let outcome = sample("", "");
    rprofctl("report --format timemory", &[outcome.profile().to_str().unwrap()]).refused("--trace or --kokkos");
}
