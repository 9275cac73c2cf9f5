//! `--kokkos`, and labels in causal profiles.

use std::{path::Path, process::Command};

use rprofd_proto::v1::record::Kind;
use rprofd_tests::*;

const SOURCE: &str = "kokkos/kernels.cpp";

fn kernels(argument: &str) -> Running {
    Running::start(compile_with_kokkos(SOURCE, ""), argument)
}

/// The variables with which a job names `tool`, for Kokkos before and from 3.7.
fn naming(tool: &Path) -> [(&'static str, &Path); 2] {
    [("KOKKOS_PROFILE_LIBRARY", tool), ("KOKKOS_TOOLS_LIBS", tool)]
}

fn export(outcome: &Outcome, format: &str) -> String {
    rprofctl(&format!("report --format {format}"), &[outcome.profile().to_str().unwrap()]).succeeded().stdout
}

/// Checks the counts of the kernels in each round, and that none of the fences that Kokkos runs for a tool is recorded.
fn expect_rounds(report: &Report, rounds: u64) {
    report.trace.expect_counts(&[
        ("fill", rounds),
        ("prefix", rounds),
        ("sum", rounds),
        ("deep_copy copy <- values", rounds),
    ]);
    report.trace.expect_path(&["round", "sum"]);
    assert!(report.trace.spans.iter().all(|span| !span.name.contains("Tool")), "{:#?}", report.trace.spans);
}

#[test]
fn a_program_with_no_tool_reports_everything_twice_and_is_left_as_it_was() {
    let mut target = kernels("");
    for _ in 0..2 {
        let outcome = record_answers(&mut target, "--kokkos", &["10"]);
        let report = outcome.report();
        expect_rounds(&report, 10);
        report.trace.expect_counts(&[("round", 10)]);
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
    let mut target = Running::ready(Command::new(compile_with_kokkos(SOURCE, "")).envs(naming(&tool)));
    let own = target.ask("tool");
    let report = record_answers(&mut target, "--kokkos", &["10", "nest"]).report();
    expect_rounds(&report, 10);
    report.trace.expect_counts(&[("inside", 4)]);
    target.ask("1");
    assert_eq!(target.ask("tool"), own);
    drop(target.child.stdin.take());
    assert_eq!(target.rest(), "21 fills\n");

    // The job names its tool only after it has been launched.
    let variables = naming(&tool).map(|(name, path)| format!("{name}={}", path.display())).join(" ");
    let script = format!("echo 5 | {variables} {}", compile_with_kokkos(SOURCE, "").display());
    let outcome = rprofctl("run --kokkos -- sh -c", &[&script]).succeeded();
    assert!(outcome.stdout.contains("5 fills"), "{outcome:?}");
    expect_rounds(&outcome.report(), 5);
}

#[test]
fn a_launched_program_prints_what_it_would_have_printed() {
    let script = format!("printf '2\\nnest\\nsections\\n' | {} 2>&1", compile_with_kokkos(SOURCE, "").display());
    let plain = sh(workspace(), &script);
    let outcome = rprofctl("run --kokkos -- sh -c", &[&script]).succeeded();
    assert!(outcome.stdout.starts_with(&plain), "{plain}{outcome:?}");
    let report = outcome.report();
    expect_rounds(&report, 2);
    report.trace.expect_counts(&[("round", 2), ("inside", 4), ("early", 1)]);
}

#[test]
fn only_kernels_on_a_device_are_fenced() {
    let options = "--kokkos --trace Kokkos::*::tool_invoked_fence";
    let trace = record_answers(&mut kernels(""), options, &["nest", "3", "device"]).report().trace;
    let fence = "Kokkos::Tools::Experimental::Impl::tool_invoked_fence";
    trace.expect_counts(&[("outer", 1), ("inside", 4), ("on device", 1), (fence, 2)]);
    trace.expect_path(&["on device", fence]);
}

#[test]
fn sections_and_a_region_that_is_open_at_attach_are_spans() {
    let mut target = kernels("");
    target.ask("open");
    let session = Session::attach(target.pid(), "--kokkos");
    assert_eq!(["sections", "2", "close"].map(|line| target.ask(line)), ["0", "2000000", "0"]);
    let report = session.stop().report();
    report.trace.expect_counts(&[("first", 1), ("second", 1), ("(section created before attach)", 1)]);
    report.trace.expect_path(&["first", "second", "in second"]);
    assert_eq!(report.trace.span("second").category, "section");
    let (region, round) = (report.trace.span("(region open at attach)"), report.trace.span("round"));
    assert!(region.count == 0 && region.total_ns >= region.self_ns + round.total_ns, "{region:?} {round:?}");
}

#[test]
fn a_view_with_no_label_is_named_by_its_line_and_placed_at_its_data() {
    let mut target = kernels("");
    let session = Session::attach(target.pid(), "--kokkos --memory --memory-source timer");
    let data: u64 = target.ask("unlabelled").parse().unwrap();
    let outcome = session.stop();
    let name = format!("(unlabelled View at {})", line_of(SOURCE, "the unlabelled View"));
    let allocations = outcome.report().kokkos.allocations;
    assert!(allocations.iter().any(|view| view.label == name && view.count == 1), "{allocations:#?}");

    let (mut objects, mut samples) = (Vec::new(), Vec::new());
    for record in read_records(&outcome.profile()) {
        if let Some(Kind::Memory(memory)) = record.kind {
            objects.extend(memory.objects);
            samples.extend(memory.samples);
        }
    }
    let view = objects.iter().find(|object| object.name == name).unwrap_or_else(|| panic!("{objects:#?}"));
    assert_eq!((&view.site, view.bytes), (&line_of(SOURCE, "the unlabelled View"), 512));
    samples.retain(|sample| (data..data + 512).contains(&sample.address));
    assert!(samples.len() > 10, "{samples:#?}");
    assert!(samples.iter().all(|sample| (sample.object, sample.offset) == (view.id, sample.address - data)));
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
    fn two_recordings_each_get_every_kernel_by_the_ring_and_by_the_probe() {
        let mut target = kernels("");
        let through_ring = Session::attach(target.pid(), "--kokkos");
        target.ask("2");
        let through_probe = Session::attach(target.pid(), "--kokkos --between kokkos:round..kokkos:never");
        target.ask("3");
        expect_rounds(&through_probe.stop().report(), 3);
        target.ask("kernels 50000 0");
        let report = through_ring.stop().report();
        expect_rounds(&report, 5);
        report.trace.expect_counts(&[("timed", 50_000)]);
    }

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
