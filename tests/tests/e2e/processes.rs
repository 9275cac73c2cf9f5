//! Many threads and processes on one virtual clock.

use std::process::Command;

use rprofd_tests::*;

fn crowd(arguments: &str) -> Running {
    Running::start(compile("processes/crowd.c", ""), arguments)
}

mod timing {
    use super::*;

    /// Checks that `job_work` gains as it should, whichever thread or process runs it, and ends the recording.
    #[track_caller]
    fn expect_jobs_followed(session: Session) {
        session.expect_gains(&[gain("job_work", "job", 50, 25.0..=55.0)]);
        let report = session.stop().report();
        report.expect_best("job_work");
        assert!(report.lost.values().all(|&count| count == 0), "{:?}", report.lost);
    }

    #[test]
    fn a_thousand_threads() {
        let target = crowd("threads 1000");
        expect_jobs_followed(Session::causal(target.pid(), "--speedups 50"));
    }

    #[test]
    fn short_lived_threads_are_followed_and_leave_nothing_behind() {
        let (service, target) = (Service::start(&[]), crowd("short-lived"));
        let session = Session::causal(target.pid(), &format!("--speedups 50 {}", service.socket_option()));
        session.until("hundreds of threads have come and gone", |report| {
            report.causal.progress.iter().any(|point| point.visits > 300)
        });
        assert!(service.daemon.process().fd_count().unwrap() < 160);
        expect_jobs_followed(session);
    }

    #[test]
    fn the_workers_of_a_prefork_server_present_and_future() {
        let mut target = crowd("prefork 3");
        let session = Session::causal(target.pid(), "--speedups 50 --children");
        session.until("all three workers have been replaced", |report| report.processes.len() > 6);
        expect_jobs_followed(session);
        assert_eq!(record_causal(&target, "-d 500ms").processes.len(), 1);
        assert!(target.finish().success());
    }

    #[test]
    fn an_exec_is_followed() {
        let mut target = Running::start(compile("harm/change_identity.c", ""), "");
        let session = Session::causal(target.pid(), "");
        assert_eq!(target.ask(compile("code/pair.c", "").to_str().unwrap()), "ready");
        session.until("the new program's slow function shows a gain", |report| {
            report.find_curve("slow_core", "round").is_some_and(|curve| curve.verdict == "gain")
        });
        let report = session.stop().report();
        assert!(report.processes[1].command.ends_with("pair") && report.processes[1].pid == target.pid());
    }

    #[test]
    fn a_shell_pipeline() {
        let script = format!("{0} make 1500 | {0} use", compile("processes/filter.c", "").display());
        let outcome = rprofctl("run --causal --speedups 40 -d 1m -- sh -c", &[&script]).succeeded();
        assert!(outcome.stderr.contains("1500 blocks"));
        let report = outcome.report();
        report.expect_best("make_block");
        report.curve("use_block", "block").expect(40, -12.0..=10.0);
    }

    #[test]
    fn a_client_is_reported_to_wait_for_its_server_unless_both_are_recorded() {
        let client = Running::start(compile("shapes/shapes.c", "-fopenmp"), "tcp");
        let server = client.process().task_main_thread().unwrap().children().unwrap()[0];
        let alone = record_causal(&client, "-d 1s");
        assert!(alone.warning("outside_wait").contains(&format!("shapes (process {server})")));
        let both = record_until_sure(&client, &format!("{server} --speedups 50"));
        both.expect_best("second");
        assert!(!both.warns("outside_wait") && both.processes.len() == 2, "{both:#?}");
    }

    #[test]
    fn mpi_ranks_under_mpirun() {
        let ranks = compile("processes/ranks.c", "$(mpicc --showme:compile) $(mpicc --showme:link)");
        let outcome =
            rprofctl(&format!("run --causal --speedups 40 -d 1m -- {MPIRUN} -n 2"), &[ranks.to_str().unwrap(), "400"])
                .succeeded();
        assert!(outcome.stderr.contains("2 ranks"));
        let report = outcome.report();
        report.expect_best("heavy_rank");
        report.curve("light_rank", "step").expect(40, -15.0..=12.0);
    }

    #[test]
    fn a_container_whose_files_exist_only_there() {
        let folder = tempfile::tempdir().unwrap();
        let script = format!(
            "mount -t tmpfs none {0}; cd {0}; mkdir app; cp {1} app/inside; objcopy --only-keep-debug app/inside app/inside.debug
             strip app/inside; exec chroot . /app/inside",
            folder.path().display(),
            compile("code/pair.c", "-static").display()
        );
        let outer =
            Running::ready(Command::new("unshare").args(["--pid", "--mount", "--kill-child", "bash", "-ec", &script]));
        let inner = outer.process().task_main_thread().unwrap().children().unwrap()[0];
        assert!(!folder.path().join("app").exists());
        let report = Session::causal(inner, "--mode line").stop_when_sure();
        report.expect_best(&line_of("code/pair.c", "the slow line"));
        assert_eq!(report.best().module, "inside");
    }
}
