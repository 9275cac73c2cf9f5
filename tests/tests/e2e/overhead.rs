//! What a recording costs its target and the rest of the host.

use std::fs;

use rprofd_tests::{preload::LoadedProgram, *};

/// Whether the daemon has a program on the tracepoint that slows every syscall on the host.
fn hooks_syscalls(service: &Service) -> bool {
    let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", service.daemon.pid())).unwrap().flatten();
    descriptors.filter_map(|entry| fs::read_to_string(entry.path()).ok()).any(|text| text.contains("sys_exit"))
}

#[test]
fn the_cost_of_a_points_probe_is_not_the_time_of_the_probed_function() {
    let server = servers::Server::redis();
    let _load = server.redis_benchmark("-t get -P 4");
    let report = record_until(&server.process, "--progress processCommand", "the busiest code is tested", |report| {
        report.causal.sampled_seconds > 2.0 && report.causal.curves.len() >= 3
    });
    // The function has 1% of the samples, and its probe about 30%.
    let curve = report.find_curve("processCommand", "processCommand");
    assert!(curve.is_none_or(|curve| curve.cpu_share < 12.0), "{curve:?}");
}

#[test]
fn the_syscalls_of_the_host_are_hooked_only_for_a_recording_that_needs_it() {
    let target = Running::start(compile("shapes/shapes.c", "-fopenmp"), "one-thread");
    let needs = [("--sample --trace first", false), ("--causal", false), ("--causal --progress syscall:write", true)];
    for (options, is_needed) in needs {
        let service = Service::start(&[]);
        let session = Session::attach(target.pid(), &format!("{options} -d 1h {}", service.socket_option()));
        session.until("there is data", |report| report.samples.total > 0 || report.causal.sampled_seconds > 0.0);
        assert_eq!(hooks_syscalls(&service), is_needed, "{options}");
        session.stop();
    }
}

mod timing {
    use super::*;

    #[test]
    fn a_point_on_a_leaf_function_of_redis_costs_little_and_leaves_the_gain_right() {
        let program = LoadedProgram::redis(1);
        let words = format!("attach {} --causal -d 3s --progress counted --select added --speedups 50", program.pids());
        let report = rprofctl(&words, &[]).succeeded().report();
        let pair = |_| 100.0 - 100.0 * program.knob.cost(50, 0.08) / program.knob.cost(0, 0.08);
        let mut truths: Vec<f64> = (0..9).map(pair).collect();
        truths.sort_by(f64::total_cmp);
        report.curve("added", "counted").expect(50, truths[4] - 8.0..=truths[4] + 8.0);
        // Single-stepping the function would cost over 10%.
        assert!((0.1..8.0).contains(&report.causal.overhead), "{report:#?}");
    }

    #[test]
    fn more_threads_than_cores_are_no_disturbance() {
        let target = Running::start(compile("shapes/shapes.c", "-fopenmp"), "eight-in-a-queue");
        let expected = [gain("first", "done", 50, 25.0..=55.0), gain("second", "done", 50, -4.0..=16.0)];
        expect_gains(&target, "--progress done --select first --select second --speedups 50", &expected);
    }
}
