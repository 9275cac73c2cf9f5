//! `--kokkos`, and labels in causal profiles.

use std::process::Command;

use rprofd_tests::*;

const SOURCE: &str = "kokkos/kernels.cpp";

fn kernels(argument: &str) -> Running {
    Running::start(compile_with_kokkos(SOURCE, ""), argument)
}

fn export(outcome: &Outcome, format: &str) -> String {
    rprofctl(&format!("report --format {format}"), &[outcome.profile().to_str().unwrap()]).succeeded().stdout
}

/// Checks the counts of the kernels in each round. The count of the region `round` is not checked, because the helper
/// is injected somewhere inside the first round.
fn expect_rounds(report: &Report, rounds: u64) {
    report.trace.expect_counts(&[
        ("fill", rounds),
        ("prefix", rounds),
        ("sum", rounds),
        ("deep_copy copy <- values", rounds),
    ]);
    report.trace.expect_path(&["round", "sum"]);
}

#[test]
fn a_program_with_no_tool_reports_everything_twice_and_is_left_as_it_was() {
    let mut target = kernels("");
    for _ in 0..2 {
        let outcome = record_answers(&mut target, "--kokkos", &["10"]);
        let report = outcome.report();
        expect_rounds(&report, 10);
        let spans = ["fill", "prefix", "sum", "round", "settle"].map(|name| report.trace.span(name));
        let categories = spans.map(|span| span.category.as_str());
        assert_eq!(categories, ["parallel_for", "parallel_scan", "parallel_reduce", "region", "fence"]);
        assert_eq!(report.trace.span("deep_copy copy <- values").bytes, 80_000);
        let host = report.kokkos.spaces.iter().find(|space| space.name == "Host").unwrap();
        assert!((16_000..100_000).contains(&host.high_water_bytes), "{host:?}");
        assert!(outcome.stdout.contains("global fence"), "{}", outcome.stdout);
        assert!(outcome.stdout.contains("round") && export(&outcome, "timemory").contains("|_[kokkos] fill"));
        assert_eq!([target.ask("1"), target.ask("tool")], ["1000000", "0"]);
    }
    assert!(target.finish().success());
}

#[test]
fn a_tool_that_is_loaded_misses_nothing_and_gets_its_place_back() {
    let tool = compile("kokkos/tool.c", "-shared -fPIC");
    let mut target = Running::ready(Command::new(compile_with_kokkos(SOURCE, "")).env("KOKKOS_PROFILE_LIBRARY", &tool));
    let own = target.ask("tool");
    expect_rounds(&record_answers(&mut target, "--kokkos", &["10"]).report(), 10);
    target.ask("1");
    assert_eq!(target.ask("tool"), own);
    drop(target.child.stdin.take());
    assert_eq!(target.rest(), "21 fills\n");

    let script = format!("echo 5 | {}", compile_with_kokkos(SOURCE, "").display());
    let mut run = Command::new(binary("rprofctl"));
    let outcome = Session::with(run.args(["run", "--kokkos", "sh", "-c", &script]).env("KOKKOS_PROFILE_LIBRARY", tool))
        .finish()
        .succeeded();
    assert!(outcome.stdout.contains("5 fills"), "{outcome:?}");
    expect_rounds(&outcome.report(), 5);
}

#[test]
fn a_program_that_misbehaves_still_gives_a_sound_report() {
    let mut target = kernels("");
    let session = Session::attach(target.pid(), "--kokkos --trace one_round");
    assert_eq!([target.ask("2"), target.ask("misbehave"), target.ask("3")], ["2000000", "0", "3000000"]);
    assert!(target.finish().success());
    let outcome = session.finish().succeeded();
    let report = outcome.report();
    report.trace.expect_path(&["never closed", "one_round", "round", "fill"]);
    report.trace.expect_counts(&[("say \"hi\"; a|b\n\u{fffd}", 1)]);
    assert!(
        report
            .trace
            .tree
            .iter()
            .all(|node| node.self_ns <= node.total_ns && node.total_ns as f64 <= report.seconds * 1e9)
    );
    assert!(report.kokkos.spaces.iter().all(|space| space.high_water_bytes < 1 << 20));
    assert!(export(&outcome, "folded").contains("[kokkos] say \"hi\": a|b\\n"));
    let table = export(&outcome, "timemory");
    let row = table.lines().find(|line| line.contains("say")).unwrap();
    assert_eq!(row.replace("|00>>>", "").matches('|').count(), 13, "{table}");
}

mod slow {
    use super::*;

    #[test]
    fn a_target_that_cannot_be_injected_gets_its_regions_and_a_message() {
        let program = compile_with_kokkos(SOURCE, "");
        let mut filtered = Running::start(compile("harm/deny_syscall.c", ""), &format!("319 {}", program.display()));
        let report = record_answers(&mut filtered, "--kokkos", &["10"]).report();
        assert!(
            report.warning("no_helper").contains("seccomp") && report.trace.span("round").count >= 9,
            "{report:#?}"
        );

        let report =
            record_answers(&mut Running::start(compile("kokkos/lean.cpp", "-static"), ""), "--kokkos", &["", ""])
                .report();
        assert!(report.warning("no_helper").contains("linker"));
        report.trace.expect_counts(&[("a label that is too long to be stored in place", 2)]);

        let report =
            record_answers(&mut Running::start(compile("kokkos/lean.cpp", "-static -s"), ""), "--kokkos", &[""])
                .report();
        assert!(report.warning("no_kokkos").contains("run --kokkos"));
    }

    #[test]
    fn run_loads_the_helper_as_a_tool_even_under_seccomp() {
        let (deny_syscall, program) = (compile("harm/deny_syscall.c", ""), compile_with_kokkos(SOURCE, "-s"));
        let script = format!("echo 5 | {} 319 {}", deny_syscall.display(), program.display());
        let outcome = rprofctl("run --kokkos --kokkos-prefix K: -- sh -c", &[&script]).succeeded();
        let report = outcome.report();
        expect_rounds(&report, 5);
        assert!(
            report.trace.span("fill").label == "K: fill" && report.kokkos.spaces[0].high_water_bytes > 8 << 20,
            "{report:#?}"
        );
    }
}

mod timing {
    use super::*;

    #[test]
    fn labels_serve_as_points_and_as_selected_code() {
        let target = kernels("paced");
        expect_gains(
            &target,
            "--progress kokkos:light --select kokkos:heavy --select kokkos:light --speedups 50",
            &[
                gain("kokkos:heavy", "kokkos:light", 50, 28.0..=47.0),
                gain("kokkos:light", "kokkos:light", 50, 4.0..=22.0),
            ],
        );
        let session = Session::causal(target.pid(), "--kokkos --progress kokkos:light --select heavy --speedups 50");
        session.until("the kernels are counted too", |report| {
            report.trace.spans.iter().any(|span| span.name == "heavy" && span.count > 100)
        });
        session.stop_when_sure().expect_best("heavy");
    }
}
