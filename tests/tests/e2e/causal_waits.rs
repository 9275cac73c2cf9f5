//! Causal experiments on waits and on syscalls.

use rprofd_tests::{preload::LoadedProgram, *};

/// Starts a program in which `first` waits and `second` computes.
fn waits(shape: &str) -> Running {
    Running::start(compile("shapes/waits.c", ""), shape)
}

#[test]
fn a_selection_names_its_resource_and_keeps_its_bare_code() {
    let target = waits("wait-remote");
    let options =
        "--progress done --speedups 50 --select first --select CPU:first --select wait:first --select syscall:read";
    let report = record_until(&target, options, "each selection has a curve", |report| report.causal.curves.len() == 4);
    let mut curves: Vec<_> = report.causal.curves.iter().map(|curve| [&*curve.code, &*curve.resource]).collect();
    curves.sort_unstable();
    assert_eq!(curves, [["first", "all"], ["first", "cpu"], ["first", "wait"], ["read", "syscall"]]);
    assert_eq!(
        report.curve("wait:first", "done").waits_for.as_deref(),
        Some("read, until the process backend answers")
    );
}

#[test]
fn waits_that_cannot_be_selected_are_refused() {
    let target = waits("wait-sleep");
    let attach = |options: &str| rprofctl(&format!("attach {} --causal -d 1s {options}", target.pid()), &[]);
    let misuses = [
        ("wait:syscall:read", "cannot be selected"),
        ("wait:first --between first..second", "not seen with --between"),
    ];
    for (selection, words) in misuses {
        let outcome = attach(&format!("--select {selection}"));
        assert!(outcome.status == Some(2) && outcome.stderr.contains(words), "{outcome:?}");
    }
    attach("--select wait:frist").expect_error("did you mean `first`");
}

mod timing {
    use super::*;

    #[test]
    fn a_wait_for_an_outside_process_gains_and_its_cpu_time_does_not() {
        let options = "--progress done --speedups 50 --select first --select cpu:first --select syscall:read";
        let expected = [gain("cpu:first", "done", 50, -5.0..=8.0), gain("syscall:read", "done", 50, 24.0..=44.0)];
        let report = expect_gains(&waits("wait-remote"), options, &expected);
        report.curve("first", "done").expect(50, 24.0..=44.0);
    }

    #[test]
    fn a_wait_with_slack_gains_nothing_and_many_waits_at_once_gain_as_one() {
        for (shape, bounds) in [("wait-slack", -8.0..=8.0), ("wait-together", 38.0..=52.0)] {
            expect_gains(
                &waits(shape),
                "--progress done --speedups 50 --select first",
                &[gain("first", "done", 50, bounds)],
            );
        }
    }

    #[test]
    fn a_lock_that_is_held_across_a_sleep_shows_as_that_sleep() {
        let report = record_until_sure(&waits("wait-under-lock"), "--speedups 50");
        let (best, lock) = (report.best(), &report.causal.locks[0]);
        assert_eq!((&*best.code, &*best.resource, best.ends_by_deadline), ("first", "wait", true), "{report:#?}");
        best.expect(50, 30.0..=55.0);
        assert!(lock.function.contains("lock"), "{lock:?}");
        assert_eq!([&*lock.holders[0].code, &*lock.holders[0].resource], ["first", "wait"]);
        assert!(report.find_curve("under_lock", "done").is_none_or(|curve| curve.resource != "wait"));
    }

    #[test]
    fn work_outside_a_lock_that_is_held_across_a_sleep_gains_nothing() {
        let options = "--select first --select second --speedups 60";
        let report = expect_gains(&waits("wait-under-lock"), options, &[gain("second", "done", 60, -8.0..=5.0)]);
        assert!(report.causal.locks[0].holders.iter().all(|holder| holder.code != "second"), "{report:#?}");
    }

    #[test]
    fn a_go_service_is_led_to_its_backend_and_is_never_told_not_to_bother() {
        let program = LoadedProgram::go_service_with_backend();
        let attach = |options: &str| {
            let words = format!("attach {} --causal -d 1h --progress main.counted --speedups 50", program.server_pid());
            Session::start(&format!("{words} {options}"), &[]).begun()
        };
        let report = attach("").stop_when_sure();
        assert_eq!((&report.best().code, &*report.best().resource), (&program.code(), "wait"), "{report:#?}");

        let session = attach("--select main.refresh");
        session.until("there is a verdict", |report| {
            report.causal.curves.iter().any(|curve| curve.verdict != "unsure" && curve.experiments() > 8)
        });
        let text = session.stop().stdout;
        assert!(!text.contains("Do not bother"), "{text}");
    }

    #[test]
    fn the_time_of_redis_is_in_a_syscall_and_its_wait_for_clients_is_no_candidate() {
        let redis = servers::Server::redis();
        let _load = redis.redis_benchmark("-t get -c 4");
        let report = record_until_sure(&redis.process, "--progress processCommand --speedups 50");
        assert!(report.best().name.starts_with("the write syscall under "), "{report:#?}");
        assert_eq!(report.best().resource, "syscall");
        assert!(report.causal.curves.iter().all(|curve| curve.resource != "wait"), "{report:#?}");
    }
}
