//! `rprofctl compare`.

use rprofd_proto::{
    file::Writer,
    v1::{Run, Started, record::Kind},
};
use rprofd_tests::*;
use serde_json::Value;

fn compare(before: &Outcome, after: &Outcome, options: &str) -> Outcome {
    rprofctl(&format!("compare {} {} {options}", before.profile().display(), after.profile().display()), &[])
}

#[test]
fn a_point_that_has_stalled_is_slower_than_any_limit() {
    let folder = tempfile::tempdir().unwrap();
    let [before, after] = [9, 0].map(|visits| {
        let path = folder.path().join(format!("{visits}.coz"));
        let points = format!("throughput-point\tname=p\tdelta=9\nthroughput-point\tname=q\tdelta={visits}\n");
        std::fs::write(&path, format!("experiment\tselected=a.c:1\tspeedup=0\tduration=900\n{points}")).unwrap();
        path.display().to_string()
    });
    let outcome = rprofctl("compare --fail-if-slower 1000", &[&before, &after]);
    assert!(outcome.status == Some(1) && outcome.stderr.contains("no time for the point `q`"), "{outcome:?}");
    // A report that is written over a profile of Coz keeps that profile under another name.
    assert!(rprofctl("report", &[&before, "-o", &after]).succeeded().stderr.contains("0.coz.1"));
}

#[test]
fn only_the_function_that_was_changed_is_named() {
    let folder = tempfile::tempdir().unwrap();
    // With `changed` twice as fast, all the other functions run a third more often. They also vary by 3%.
    let [before, after] = [[5000, 2000, 1500, 1000, 500], [3333, 2740, 1940, 1370, 650]].map(|counts| {
        let path = folder.path().join(counts[0].to_string());
        let stacks: Vec<_> = ["changed", "same_1", "same_2", "same_3", "same_4"].into_iter().zip(counts).collect();
        known_samples::write(&path, &stacks);
        path.display().to_string()
    });
    let text = rprofctl("compare", &[&before, &after]).succeeded().stdout;
    assert!(text.contains(" changed\n") && !text.contains("same_"), "{text}");
    assert!(rprofctl("compare --all", &[&before, &after]).stdout.contains("same_1  (may be noise)"));
    let unjudged = rprofctl("compare --fail-above 5", &[&before, &after]);
    assert!(unjudged.status == Some(1) && unjudged.stderr.contains("no speed whose noise is known"), "{unjudged:?}");
}

#[test]
fn fail_above_needs_a_slowdown_that_is_sure() {
    let folder = tempfile::tempdir().unwrap();
    let benchmark = |name: &str, milliseconds: [u64; 6]| {
        let path = folder.path().join(name);
        let mut writer = Writer::new(std::fs::File::create(&path).unwrap()).unwrap();
        let started = Kind::Started(Started { collectors: vec!["bench".into()], ..Started::default() });
        let run = |(number, ms): (u32, u64)| Kind::Run(Run { number, duration_ns: ms * 1_000_000, ..Run::default() });
        for record in [started].into_iter().chain((1..).zip(milliseconds).map(run)) {
            writer.write(&record.into()).unwrap();
        }
        path.display().to_string()
    };
    let before = benchmark("before", [99, 101, 100, 98, 102, 100]);
    let steady = benchmark("steady", [119, 121, 120, 118, 122, 120]);
    let noisy = benchmark("noisy", [80, 160, 120, 90, 150, 120]);
    let status = |option: &str, after: &str| rprofctl(&format!("compare {option}"), &[&before, after]).status;
    assert_eq!(
        [
            status("--fail-above 10", &steady),
            status("--fail-above 20", &steady),
            status("--fail-above 10", &noisy),
            status("--fail-if-slower 10", &noisy)
        ],
        [1, 0, 0, 1].map(Some)
    );
}

mod timing {
    use super::*;

    #[test]
    fn the_gain_predicted_stands_beside_the_gain_obtained() {
        let mut target = Running::start(compile("shapes/shapes.c", "-fopenmp"), "one-thread");
        let mut record = |knobs: &str| {
            target.ask(knobs);
            let session = Session::causal(target.pid(), "--speedups 25,75");
            session.until("the curve of `first` is measured", |report| {
                let curve = report.find_curve("first", "done");
                curve.is_some_and(|curve| curve.points.len() == 2 && curve.experiments() >= 12)
            });
            session.stop()
        };
        let (before, after) = (record("0 0"), record("60 0"));
        let report: Value =
            serde_json::from_str(&compare(&before, &after, "--format json").succeeded().stdout).unwrap();
        let outcome = &report["predictions"][0];
        let is_near = |key: &str, truth: f64| (outcome[key].as_f64().unwrap() - truth).abs() < 20.0;
        assert!(
            outcome["code"] == "first"
                && is_near("speedup", 60.0)
                && is_near("predicted", 40.0)
                && is_near("obtained", 40.0),
            "{report:#}"
        );

        assert!(compare(&before, &after, "--fail-if-slower 0").succeeded().stdout.contains("the gain predicted"));
        let slower = compare(&after, &before, "--fail-if-slower 10%");
        assert!(slower.status == Some(1) && slower.stderr.contains("slower, which is more than 10%"), "{slower:?}");
    }

    #[test]
    fn benchmarks_are_judged_by_their_medians_and_samples_by_nothing() {
        let [quick, slow] = ["0.02", "0.2"].map(|seconds| rprofctl("bench --runs 3 -- sleep", &[seconds]).succeeded());
        let status = |before, after, limit: &str| compare(before, after, &format!("--fail-if-slower {limit}")).status;
        assert_eq!(
            [
                status(&quick, &slow, "50"),
                status(&quick, &slow, "5000"),
                status(&slow, &quick, "0"),
                status(&quick, &slow, "x")
            ],
            [1, 0, 0, 2].map(Some)
        );

        let target = Running::start(compile("code/pair.c", ""), "");
        let sampled = rprofctl(&format!("attach {} -d 300ms", target.pid()), &[]).succeeded();
        compare(&sampled, &quick, "").expect_error("nothing in common");
        let unjudged = compare(&sampled, &sampled, "--fail-if-slower 5");
        assert!(
            unjudged.status == Some(1) && unjudged.stderr.contains("neither profile measures speed"),
            "{unjudged:?}"
        );
    }
}
