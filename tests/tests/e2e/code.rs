//! Which code is a candidate, and who is charged for its time.

use rprofd_tests::*;

const CALLERS: &str = "code/callers.c";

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

#[test]
fn a_binary_scope_admits_the_c_library_and_an_exclude_can_leave_nothing() {
    let target = Running::start(compile(CALLERS, ""), "");
    record_until(&target, "--binary-scope libc.so*", "memfrob has a curve", |report| {
        report.ranked_code().iter().any(|code| code.contains("memfrob"))
    });
    record_until(&target, "--binary-exclude callers", "the empty scope is reported", |report| {
        report.warns("nothing_in_scope")
    });
}

mod timing {
    use super::*;

    #[test]
    fn time_in_the_c_library_is_charged_to_its_caller_without_frame_pointers() {
        let report = record_until_sure(
            &Running::start(compile(CALLERS, "-fomit-frame-pointer"), ""),
            "--function-exclude nanoseconds",
        );
        report.expect_best("helper");
        // The helper's time in the syscall that reads its CPU clock is another candidate.
        assert!(report.best().cpu_share > 60.0, "{report:#?}");
    }

    #[test]
    fn the_critical_call_site_of_a_shared_helper_is_told_apart() {
        let [critical, idle] = ["the critical call", "the idle call"].map(|text| line_of(CALLERS, text));
        let report = expect_gains(
            &Running::start(compile(CALLERS, ""), ""),
            "--mode line --inclusive --speedups 40 --source-scope callers.c",
            &[gain(&critical, "round", 40, 25.0..=50.0), gain(&idle, "round", 40, -15.0..=12.0)],
        );
        assert!(report.curve(&critical, "round").inclusive);
    }

    #[test]
    fn a_selected_function_includes_its_tail_call() {
        let target = Running::start(compile(CALLERS, ""), "");
        expect_gains(&target, "--select hand_over --speedups 40", &[gain("hand_over", "round", 40, 25.0..=50.0)]);
    }

    #[test]
    fn scopes_and_excludes_move_time_to_other_code() {
        let target = Running::start(compile(CALLERS, ""), "");
        for options in ["--function-scope *_caller", "--function-exclude help* --source-exclude include/*.h"] {
            record_until_sure(&target, options).expect_best("critical_caller");
        }
    }

    #[test]
    fn a_library_loaded_after_attach_is_found_and_ranked() {
        let (mut host, plugin) =
            (Running::start(compile("code/plugin_host.c", ""), ""), compile("code/plugin.c", "-shared -fPIC"));
        let session = Session::causal(host.pid(), "");
        assert_eq!(host.ask(plugin.to_str().unwrap()), "loaded");
        // Until the library was loaded, `own_work` was the bottleneck, so the ranking is read only once both are measured.
        session.until("the library's function is measured", |report| {
            report.find_curve("plugin_loop", "round").is_some_and(|curve| curve.experiments() >= 10)
        });
        let report = session.stop_when_sure();
        report.expect_best("plugin_loop");
        assert_eq!(report.best().module, "plugin");
    }
}
