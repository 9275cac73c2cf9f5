//! `rprofctl bench`.

use std::{fs, process::Command};

use rprofd_tests::*;

fn printed_report(outcome: Outcome) -> Report {
    Report::parse(&outcome.succeeded().stdout)
}

#[test]
fn failures_and_wrong_usage_are_named() {
    rprofctl("bench -- false", &[]).expect_error("false failed");
    rprofctl("bench --prepare false -- true", &[]).expect_error("--prepare failed");
    let mut target = Running::start(compile("trace/calls.cpp", ""), "");
    rprofctl(&format!("bench {} --function t_seald --trace t_open", target.pid()), &[])
        .expect_error("did you mean `t_sealed`");
    for words in ["bench ./program", "bench 1", "bench --runs 0 -- true", "bench --trace f --overhead-budget 5 -- true"]
    {
        assert_eq!(rprofctl(words, &[]).status, Some(2), "{words}");
    }
    let session = Session::start(&format!("bench {} --function t_sealed", target.pid()), &[]);
    eventually("the recording begins", || session.profile().exists());
    target.ask("sealed 4");
    assert!(session.stop().report().warning("too_few_runs").contains("3 of 10"));
}

#[test]
fn a_launch_that_fails_or_is_cut_off_is_no_run() {
    for collector in ["", "--trace getppid"] {
        let words = format!("bench --dry-runs 0 --runs 3 {collector} -- bash -c");
        let outcome = rprofctl(&words, &["echo >> count; ! read -rN 3 < count"]);
        let report = outcome.report();
        assert!(outcome.status != Some(0) && report.bench.runs == 2 && report.warns("too_few_runs"), "{outcome:?}");
    }
    assert_eq!(rprofctl("bench -d 100ms -- sleep 0.2", &[]).succeeded().report().ended, "duration");
    let session = Session::start("bench --runs 10000 -- sleep 0.01", &[]);
    session.until("a run is recorded", |report| report.bench.runs > 0);
    assert!(session.stop().stdout.contains("median"));
}

mod slow {
    use super::*;

    #[test]
    fn a_span_between_points_is_a_run_of_a_launched_program() {
        let mut command = Command::new(binary("rprofctl"));
        command.env("PRL_PROF_RUNS", "6").env("PRL_PROF_DRY_RUNS", " 3 ").env("OMP_NUM_THREADS", "1");
        command.args("bench --format json --kokkos --between kokkos:Cycle..kokkos:Cycle --".split(' '));
        let bench = printed_report(
            Session::with(command.arg(compile_with_kokkos("hydro/hydro.cpp", "")).args(["-i", "20"])).finish(),
        )
        .bench;
        assert_eq!((bench.runs, bench.dry_runs), (6, 3));
        assert!(
            bench.items.iter().filter(|item| item.kind == "kokkos" && item.count == Some(1.0)).count() > 2,
            "{bench:#?}"
        );
    }
}

mod timing {
    use super::*;

    #[test]
    fn launches_are_timed_without_their_prepare_and_cleanup_commands() {
        for collector in ["", "--trace main"] {
            let words = format!("bench --format json --runs 4 --dry-runs 2 {collector} --prepare");
            let script =
                format!("echo run >> log; echo noise; exec {} </dev/null", compile("trace/calls.cpp", "").display());
            let outcome = rprofctl(
                &words,
                &["echo before >> log; sleep .3", "--cleanup", "echo after >> log", "--", "sh", "-c", &script],
            );
            assert_eq!(
                fs::read_to_string(outcome.folder.path().join("log")).unwrap(),
                "before\nrun\nafter\n".repeat(6)
            );
            let saved = outcome.report().bench.durations_ns;
            let mut bench = printed_report(outcome).bench;
            assert_eq!((bench.runs, bench.dry_runs, &bench.durations_ns), (4, 2, &saved));
            bench.durations_ns.sort();
            let median = bench.duration.as_ref().unwrap().median_ns;
            assert!(
                (median - (bench.durations_ns[1] + bench.durations_ns[2]) as f64 / 2.0).abs() < 1.0 && median < 3e8
            );
            assert_eq!(
                bench.items.iter().map(|item| (&*item.name, item.count)).collect::<Vec<_>>(),
                [("main", Some(1.0))][..collector.len().min(1)]
            );
        }
    }

    #[test]
    fn each_call_of_a_function_is_a_run_with_all_its_items() {
        let mut target = Running::start(compile("opencl/queues.c", "-lOpenCL"), "");
        let session = Session::start(&format!("bench {} --function kernels --opencl --format json", target.pid()), &[]);
        eventually("the recording begins", || session.profile().exists());
        // The first call is a dry run, and the call after the ten measured runs does not count.
        for count in [99, 2, 2, 2, 2, 2, 3, 3, 3, 3, 3, 99] {
            target.ask(&format!("kernels {count}"));
        }
        let report = printed_report(session.finish());
        let (bench, duration) = (&report.bench, report.bench.duration.as_ref().unwrap());
        assert_eq!((bench.runs, report.opencl.command("heavy").count), (10, 25));
        let counts =
            ["heavy", "READ_BUFFER", "clEnqueueNDRangeKernel", "kernels"].map(|name| bench.item(name).count.unwrap());
        assert_eq!(counts, [2.5, 1.0, 5.0, 1.0]);
        assert!(bench.item("heavy").median_ns < bench.item("compute").median_ns);
        assert!(bench.item("compute").median_ns < duration.median_ns && bench.item("heavy").rsd.unwrap() > 5.0);
    }
}
