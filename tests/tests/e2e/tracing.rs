//! `--trace` and `--loops`.

use nix::sys::signal::Signal;
use rprofd_tests::*;

const SOURCE: &str = "trace/calls.cpp";
const ALL: &str = "--trace t_* --overhead-budget 0";

fn calls(flags: &str) -> Running {
    Running::start(compile(SOURCE, flags), "")
}

#[test]
fn counts_are_exact_however_the_program_was_built() {
    for flags in ["", "-O0", "-g0 -fcf-protection -fno-omit-frame-pointer", "-static"] {
        let mut target = calls(flags);
        let trace = record_answers(&mut target, ALL, &["calls 100", "sealed 30", "open 20", "address 5", "deep 1"])
            .report()
            .trace;
        trace.expect_counts(&[
            ("t_tiny", 100),
            ("t_pointed", 100),
            ("t_recurse", 1000 + 1001),
            ("t_even", 500),
            ("t_odd", 500),
            ("t_sealed", 30),
            ("t_open", 20),
            ("t_return_address", 5),
        ]);
        assert!(trace.spans.iter().all(|span| span.self_ns <= span.total_ns && span.peak_rss_bytes > 0), "{trace:#?}");
        assert!(!target.is_traced() && !target.has_probes() && target.finish().success());
    }
}

#[test]
fn a_tail_call_is_part_of_its_caller() {
    let trace = record_answers(&mut calls(""), ALL, &["hand 10"]).report().trace;
    trace.expect_path(&["t_hands_over", "t_work"]);
    assert_eq!(trace.tree.iter().find(|node| node.name == "t_tiny").unwrap().depth, 0);
    for options in ["--trace t_hands_over", "--trace t_hands_over --sample"] {
        let trace = record_answers(&mut calls(""), options, &["hand 10"]).report().trace;
        assert!(trace.span("t_hands_over").min_ns > 300_000, "{trace:#?}");
    }
}

/// Checks that the spans `names` ended at the unwinding, and not after the sleep of 5 ms that follows it in the workload.
fn expect_ended_by_unwinding(report: &Report, names: &[&str]) {
    for span in names.iter().map(|name| report.trace.span(name)) {
        assert!(span.count == 20 && span.min_ns < 2_000_000, "{span:?}");
    }
}

#[test]
fn exceptions_longjmp_and_thread_exits_end_their_spans() {
    for flags in ["", "-static"] {
        let report = record_answers(&mut calls(flags), ALL, &["throw 20", "jump 20", "quit 20"]).report();
        expect_ended_by_unwinding(&report, &["t_throw", "t_thrown_through", "t_jump", "t_jumped_over", "t_quit"]);
        report.trace.expect_path(&["t_thrown_through", "t_throw"]);
    }
}

#[test]
fn rust_panics_end_their_spans() {
    let report =
        record_answers(&mut Running::start(binary("rust-panics"), ""), "--trace rust_panics::*", &["20"]).report();
    expect_ended_by_unwinding(&report, &["rust_panics::fail", "rust_panics::pass_through"]);
}

#[test]
fn goroutines_grow_move_and_panic() {
    let mut target = Running::start(compile("trace/routines.go", ""), "");
    let trace = record_answers(&mut target, "--trace main.* --overhead-budget 0", &["50"]).report().trace;
    trace.expect_counts(&[("main.job", 50), ("main.descend", 5000), ("main.fail", 50)]);
    trace.expect_path(&["main.job", "main.descend"]);
    assert_eq!(trace.tree.iter().filter(|node| node.name == "main.job").count(), 1, "{trace:#?}");
    assert!(target.finish().success());
}

#[test]
fn fibers_keep_their_own_calls_and_ifunc_symbols_are_counted() {
    let options = "--trace reader --trace writer --trace *_step --trace blend --trace memrchr --overhead-budget 0";
    let mut target = Running::start(compile("trace/fibers.c", "-fno-builtin"), "");
    let trace = record_answers(&mut target, options, &["50"]).report().trace;
    trace.expect_counts(&[("blend", 50), ("memrchr", 50)]);
    let mut nodes: Vec<_> = trace.tree.iter().map(|node| (node.name.as_str(), node.depth, node.count)).collect();
    nodes.retain(|(name, ..)| !["blend", "memrchr"].contains(name));
    nodes.sort_unstable();
    assert_eq!(nodes, [("read_step", 1, 100), ("reader", 0, 50), ("write_step", 1, 100), ("writer", 0, 50)]);
    trace.expect_path(&["reader", "read_step"]);
}

#[test]
fn a_glob_may_match_a_library_that_is_loaded_later() {
    let mut target = Running::start(compile("code/plugin_host.c", ""), "");
    let session = Session::attach(target.pid(), "--trace plugin_l*");
    target.ask(compile("code/plugin.c", "-shared -fPIC").to_str().unwrap());
    session.until("the library is traced", |report| report.trace.spans.iter().any(|span| span.name == "plugin_loop"));
}

#[test]
fn loops_nest_with_and_without_debug_info() {
    let outcome = record_answers(&mut calls(""), "--trace t_loops --loops", &["loops 10"]);
    assert!(outcome.stdout.contains("1 functions and 2 loops instrumented"), "{}", outcome.stdout);
    let trace = outcome.report().trace;
    let [outer, inner] = ["the outer", "the inner"].map(|text| format!("loop at {} in t_loops", line_of(SOURCE, text)));
    trace.expect_path(&["t_loops", &outer, &inner]);
    trace.expect_counts(&[(&outer, 10), (&inner, 70)]);
    assert_eq!((trace.span(&inner).kind.as_str(), trace.span(&inner).last_line), ("loop", trace.span(&inner).line + 1));

    for flags in ["-g0", "-g0 -O0"] {
        let tree = record_answers(&mut calls(flags), "--trace t_loops --loops", &["loops 10"]).report().trace.tree;
        assert_eq!(
            tree.iter().map(|node| (node.depth, node.count)).collect::<Vec<_>>(),
            [(0, 10), (1, 10), (2, 70)],
            "{flags}"
        );
    }
}

#[test]
fn labels_show_what_was_asked_for() {
    let trace =
        record_answers(&mut calls(""), "--trace area --trace t_tiny --label File,line,args,return", &["calls 1"])
            .report()
            .trace;
    let place = |text| line_of(SOURCE, text);
    assert_eq!(trace.span("t_tiny").label, format!("long int t_tiny(long int) [{}]", place("long t_tiny")));
    assert_eq!(
        trace.span("shapes::area").label,
        format!("double shapes::area(double, int const*) [{}]", place("double area"))
    );
}

#[test]
fn a_name_that_matches_nothing_says_why() {
    let (target, inlining) = (calls(""), Running::start(compile("trace/stacks.c", ""), ""));
    let try_trace =
        |target: &Running, options: &str| rprofctl(&format!("attach {} -d 1s {options}", target.pid()), &[]);
    try_trace(&target, "--trace t_tinny").expect_error("did you mean `t_tiny`");
    try_trace(&target, "--trace t_* --exclude-module call*").expect_error("outside calls");
    try_trace(&inlining, "--trace inlined").expect_error("inlined every call");
    assert!(try_trace(&target, "--trace t_tiny").succeeded().report().warns("never_called"));
}

#[test]
fn a_flood_that_the_daemon_cannot_take_is_counted() {
    let (service, mut target) = (Service::start(&[]), calls(""));
    let session =
        Session::attach(target.pid(), &format!("--trace t_sealed --overhead-budget 0 {}", service.socket_option()));
    service.daemon.signal(Signal::SIGSTOP);
    target.ask("sealed 400000");
    service.daemon.signal(Signal::SIGCONT);
    let report = session.stop().report();
    let (seen, lost) = (report.trace.span("t_sealed").count, report.lost["ring_full"]);
    assert!(lost > 0 && report.warns("events_lost") && (2 * seen + lost).abs_diff(800_000) <= 1, "{seen} {lost}");
}

#[test]
fn a_library_is_traced_from_its_first_call() {
    let mut target = Running::start(compile("code/plugin_host.c", ""), "");
    let session = Session::attach(target.pid(), "--trace own_work --trace plugin_loop");
    assert_eq!(target.ask(compile("code/plugin.c", "-shared -fPIC").to_str().unwrap()), "loaded");
    session.until("the function of the library has been called", |report| {
        report.trace.spans.iter().any(|span| span.name == "plugin_loop")
    });

    let program = compile(SOURCE, "");
    let script = format!("echo calls 7 | {}", program.display());
    rprofctl("run --trace t_tiny --trace main -- sh -c", &[&script])
        .succeeded()
        .report()
        .trace
        .expect_path(&["main", "t_tiny"]);
}

#[test]
fn between_limits_what_is_traced() {
    let report = record_answers(
        &mut calls(""),
        "--trace t_tiny --between t_sealed..t_open",
        &["calls 3", "sealed 1", "calls 5", "open 1", "calls 9"],
    )
    .report();
    report.trace.expect_counts(&[("t_tiny", 5)]);
}

#[test]
fn killing_the_daemon_leaves_calls_to_return_as_usual() {
    let (service, mut target) = (Service::start(&[]), calls(""));
    let _session = Session::attach(target.pid(), &format!("{ALL} {}", service.socket_option()));
    let answer = std::thread::scope(|scope| {
        let answer = scope.spawn(|| target.ask("hand 500"));
        sleep(0.1);
        service.daemon.signal(Signal::SIGKILL);
        answer.join().unwrap()
    });
    assert!(answer.starts_with("125250 "), "{answer}");
    eventually("nothing is left", || !target.is_traced() && !target.has_probes());
}

mod slow {
    use super::*;

    #[test]
    fn a_thousand_functions_and_a_very_large_library() {
        let trace =
            record_answers(&mut Running::start(compile("trace/many.c", ""), ""), "--trace f_*", &[""]).report().trace;
        assert!(
            trace.functions_instrumented == 1000 && trace.spans.iter().filter(|span| span.count == 1).count() == 1000
        );

        let compiler = Running::spawn(std::process::Command::new("sh").args(["-c", "exec $(rustup which rustc) -"]));
        eventually("LLVM is loaded", || compiler.threads().len() > 1);
        let report = rprofctl(&format!("attach {} -d 100ms --trace llvm::Function::get*", compiler.pid()), &[])
            .succeeded()
            .report();
        assert!(report.trace.functions_instrumented > 10, "{report:#?}");
    }
}

mod timing {
    use super::*;

    #[test]
    fn times_leave_out_the_probes_and_a_brief_loop_is_marked() {
        let outcome = record_answers(&mut calls(""), &format!("{ALL} --loops"), &["brief 100", "hand 20"]);
        let trace = outcome.report().trace;
        let inner = trace.span(&format!("loop at {} in t_loops", line_of(SOURCE, "the inner")));
        assert!(inner.count == 10_000 && inner.too_short && inner.p50_ns.unwrap() < 500, "{inner:#?}");
        let (outer, work) = (trace.span("t_loops"), trace.span("t_work"));
        assert!(outer.too_short && outer.total_ns < outer.probe_ns / 3, "{outer:#?}");
        assert!(!work.too_short && work.total_ns > 20 * work.probe_ns, "{work:#?}");
        let page = rprofctl("report --format html", &[outcome.profile().to_str().unwrap()]).succeeded().stdout;
        assert!(outcome.stdout.contains("too short to measure)") && page.contains(">too short to measure<"));
    }

    #[test]
    fn the_hottest_probe_is_dropped_and_the_rest_stay_exact() {
        let report = record_answers(&mut calls(""), "--trace *", &["mixed 1000"]).report();
        assert!(report.warning("probes_dropped").contains("t_tiny") && report.trace.span("t_tiny").count < 500_000);
        let work = report.trace.span("t_work");
        assert!(work.count == 1000 && !work.dropped && report.trace.span("t_tiny").dropped, "{report:#?}");
    }

    #[test]
    fn a_drop_among_many_probes_leaves_its_own_set_and_the_others_counting() {
        let mut target = Running::start(compile("trace/many.c", ""), "");
        let session = Session::attach(target.pid(), "--trace f_*");
        for line in ["", "1000000", ""] {
            target.ask(line);
            // The budget recovers, so that only the hot function is blamed.
            sleep(0.5);
        }
        let trace = session.stop().report().trace;
        assert!(trace.span("f_999").dropped && trace.span("f_999").count < 500_000, "{:#?}", trace.span("f_999"));
        assert_eq!(trace.spans.iter().filter(|span| span.count == 2 && !span.dropped).count(), 999);
    }
}
