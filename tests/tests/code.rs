//! Which code is a candidate, and who is charged for its time.

use rprofd_tests::*;

const CALLERS: &str = "code/callers.c";

fn codes(report: &Report) -> Vec<&str> {
    report.causal.curves.iter().map(|curve| curve.code.as_str()).collect()
}

#[test]
fn time_in_the_c_library_is_charged_to_its_caller_without_frame_pointers() {
    let report =
        attach(&Running::start(compile(CALLERS, "-fomit-frame-pointer"), ""), "-d 2s --function-exclude nanoseconds");
    report.expect_best("helper");
    assert!(report.best().cpu_share > 90.0, "{report:#?}");
}

#[test]
fn the_critical_call_site_of_a_shared_helper_is_told_apart() {
    let report = attach(
        &Running::start(compile(CALLERS, ""), ""),
        "-d 5s --mode line --inclusive --speedups 40 --source-scope callers.c",
    );
    let [critical, idle] =
        ["the critical call", "the idle call"].map(|text| report.curve(&line_of(CALLERS, text), "round"));
    assert!(critical.inclusive);
    critical.expect(40, 25.0..=50.0);
    idle.expect(40, -15.0..=12.0);
}

#[test]
fn a_selected_function_includes_its_tail_call() {
    let report = attach(&Running::start(compile(CALLERS, ""), ""), "-d 2s --select hand_over --speedups 40");
    report.curve("hand_over", "round").expect(40, 25.0..=50.0);
}

#[test]
fn scopes_and_excludes_move_time_to_other_code() {
    let target = Running::start(compile(CALLERS, ""), "");
    attach(&target, "-d 2s --function-scope *_caller").expect_best("critical_caller");
    attach(&target, "-d 2s --function-exclude help* --source-exclude include/*.h").expect_best("critical_caller");
    let report = attach(&target, "-d 2s --binary-scope libc.so*");
    assert!(codes(&report).iter().any(|code| code.contains("memfrob")), "{report:#?}");
    assert!(attach(&target, "-d 1s --binary-exclude callers").warns("nothing_in_scope"));
}

#[test]
fn a_library_loaded_after_attach_is_found_and_ranked() {
    let (mut host, plugin) =
        (Running::start(compile("code/plugin_host.c", ""), ""), compile("code/plugin.c", "-shared -fPIC"));
    let session = Session::start(&format!("attach {} --causal -d 4s", host.pid()), &[]);
    eventually("the host is attached", || session.profile().exists());
    assert_eq!(host.ask(plugin.to_str().unwrap()), "loaded");
    let report = session.finish().succeeded().report();
    report.expect_best("plugin_loop");
    assert_eq!(report.best().module, "plugin");
}

#[test]
fn list_shows_marks_runtimes_and_functions() {
    let target = Running::start(compile("shapes/shapes.c", "-fopenmp"), "openmp");
    let rows = |glob: &[&str]| {
        let text = rprofctl(&format!("list {}", target.pid()), glob).succeeded().stdout;
        text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect::<Vec<_>>()
    };
    let all = rows(&[]);
    for row in ["mark shapes done", "usdt shapes usdt:rprof:done", "function shapes first"] {
        assert!(all.iter().any(|line| line == row), "no `{row}` in {all:#?}");
    }
    assert!(all.iter().any(|line| line.starts_with("runtime") && line.ends_with("OpenMP")));
    assert_eq!(rows(&["REQUEST_*"]), ["function shapes request_begins", "function shapes request_ends"]);
}
