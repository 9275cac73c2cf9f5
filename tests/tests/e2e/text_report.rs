//! The tables of the text report, `--top` and `--focus`.

use rprofd_tests::*;

const STACKS: [(&str, u64); 6] = [
    ("main;serve;ns::parse(int)", 3000),
    ("main;load;ns::parse(int);scan", 1000),
    ("main;serve;reply", 5000),
    ("main;serve;reply_later", 499),
    ("main;serve;on_kernel@memfd:rprofd-helper (deleted)", 500),
    ("main;speck", 1),
];

/// Reports on [`STACKS`], and turns each run of white space in the output into one space.
fn report(options: &str) -> Outcome {
    let file = tempfile::NamedTempFile::new().unwrap();
    known_samples::write(file.path(), &STACKS);
    let mut outcome = rprofctl(&format!("report {options}"), &[file.path().to_str().unwrap()]);
    outcome.stdout = outcome.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    outcome
}

#[test]
fn tables_leave_out_rows_of_nothing_and_name_the_helper_as_such() {
    let text = report("-o -").succeeded().stdout;
    assert!(text.contains("50.0% 50.0% 5.00 s 5000 reply") && text.contains("500 [rprofd's own helper]"), "{text}");
    assert!(!text.contains("speck") && !text.contains("on_kernel") && text.contains("and 1 more"), "{text}");
    let top = report("--top 2").succeeded().stdout;
    assert!(top.contains("parse") && !top.contains("scan") && top.contains("and 7 more"), "{top}");
    assert_eq!(["--top 0", "--top 2 --format json"].map(|options| report(options).status), [Some(2); 2]);
}

#[test]
fn focus_shows_callers_callees_and_lines() {
    let text = report("--focus parse").succeeded().stdout;
    for words in [
        "4.00 s (40.0%) with all that it calls, and 3.00 s (30.0%) by itself",
        "Callers 75.0% 3.00 s serve 25.0% 1.00 s load Callees 25.0% 1.00 s scan",
        "100.0% 4.00 s app.c:3 statement(3);",
    ] {
        assert!(text.contains(words), "no `{words}` in: {text}");
    }
    assert!(report("--focus reply").succeeded().stdout.starts_with("reply in app"));
    report("--focus REP").expect_error("matches 2 functions");
    report("--focus absent").expect_error("no function `absent`");
}

#[test]
fn focus_shows_the_curve_of_that_function_alone() {
    let profile = workspace().join("tests/profiles/version-1.rprof");
    let text = rprofctl("report --focus slow_core", &[profile.to_str().unwrap()]).succeeded().stdout;
    assert_eq!((text.matches("% of CPU").count(), text.contains("1. slow_core")), (1, true), "{text}");
}
