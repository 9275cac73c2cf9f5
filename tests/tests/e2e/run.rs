//! `rprofctl run`.

use rprofd_tests::*;

#[test]
fn the_command_keeps_its_output_status_and_surroundings() {
    let script =
        "ls /proc/self/fd; grep -E '^Sig(Blk|Ign)' /proc/self/status; env | grep -v ^_= | grep -v PWD= | sort; exit 42";
    let plain = Session::with(std::process::Command::new("sh").args(["-c", script])).finish();
    let recorded = rprofctl("run --causal -- sh -c", &[script]);
    assert_eq!(recorded.status, Some(42));
    assert!(recorded.stdout.starts_with(&plain.stdout), "{}\n{}", plain.stdout, recorded.stdout);
    assert_eq!(rprofctl("run --causal -- sh -c", &["kill -TERM $$"]).status, Some(128 + 15));
}

#[test]
fn a_command_that_does_not_exist() {
    let outcome = rprofctl("run --causal -- no-such-command", &[]);
    assert!(
        outcome.status == Some(127)
            && outcome.stderr.contains("cannot run no-such-command")
            && outcome.stdout.is_empty(),
        "{outcome:?}"
    );
}

#[test]
fn a_request_that_is_refused_never_starts_the_command() {
    let outcome = rprofctl("run --causal --progress syscall:nothing -- touch started", &[]);
    assert!(outcome.status == Some(2) && !outcome.folder.path().join("started").exists(), "{outcome:?}");
}

mod timing {
    use super::*;

    #[test]
    fn the_command_is_recorded_from_its_first_instruction() {
        let program = compile("causal/causal.cpp", "");
        let outcome = rprofctl(
            "run --causal --progress iteration -d 1m --",
            &[program.to_str().unwrap(), "cpu", "50", "300", "1", "5e6"],
        )
        .succeeded();
        assert!(outcome.stdout.contains("expected 50%"));
        let report = outcome.report();
        assert!(report.curve("work<Slow>", "iteration").cpu_share > 30.0, "{report:#?}");
        assert_eq!(report.point("iteration").visits, 300);

        let typo = rprofctl(
            "run --causal --select slow_fnction --",
            &[program.to_str().unwrap(), "cpu", "50", "3", "1", "5e6"],
        );
        assert!(typo.status == Some(1) && typo.stderr.contains("did you mean `slow_function`"), "{typo:?}");
    }

    #[test]
    fn end_to_end_makes_each_run_an_experiment() {
        let program = compile("code/batch.c", "");
        let report = rprofctl("run --causal --end-to-end -n 30 --speedups 50 --", &[program.to_str().unwrap()])
            .succeeded()
            .report();
        assert_eq!(report.point("end-to-end").visits, 30);
        report.expect_best("long_part");
        report.curve("long_part", "end-to-end").expect(50, 22.0..=45.0);
        report.curve("serial_part", "end-to-end").expect(50, 8.0..=26.0);
        report.curve("short_part", "end-to-end").expect(50, -15.0..=8.0);

        let failing = rprofctl("run --causal --end-to-end -n 30 --", &[program.to_str().unwrap(), "3"]);
        assert_eq!((failing.status, failing.report().point("end-to-end").visits), (Some(3), 1));
    }
}
