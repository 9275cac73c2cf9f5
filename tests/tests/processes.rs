//! Many threads and processes on one virtual clock.

use std::process::Command;

use rprofd_tests::*;

fn crowd(arguments: &str) -> Running {
    Running::start(compile("processes/crowd.c", ""), arguments)
}

#[track_caller]
fn expect_jobs_followed(report: &Report) {
    report.expect_best("job_work");
    report.best().expect(50, 25.0..=55.0);
    assert!(report.lost.values().all(|&count| count == 0), "{report:#?}");
}

#[test]
fn a_thousand_threads() {
    expect_jobs_followed(&attach(&crowd("threads 1000"), "-d 3s --speedups 50"));
}

#[test]
fn short_lived_threads_are_followed_and_leave_nothing_behind() {
    let (service, target) = (Service::start(&[]), crowd("short-lived"));
    let session =
        Session::start(&format!("attach {} --causal -d 4s --speedups 50 {}", target.pid(), service.option()), &[]);
    session.until("hundreds of threads have come and gone", |report| {
        report.causal.progress.iter().any(|point| point.visits > 300)
    });
    assert!(service.daemon.process().fd_count().unwrap() < 100);
    expect_jobs_followed(&session.finish().succeeded().report());
}

#[test]
fn the_workers_of_a_prefork_server_present_and_future() {
    let mut target = crowd("prefork 3");
    let report = attach(&target, "-d 3s --speedups 50 --children");
    expect_jobs_followed(&report);
    assert!(report.processes.len() > 6, "{report:#?}");
    assert_eq!(attach(&target, "-d 500ms").processes.len(), 1);
    assert!(target.finish().success());
}

#[test]
fn an_exec_is_followed() {
    let mut target = Running::start(compile("harm/obey.c", ""), "");
    let session = Session::start(&format!("attach {} --causal -d 3s", target.pid()), &[]);
    eventually("it is attached", || session.profile().exists());
    assert_eq!(target.ask(compile("code/pair.c", "").to_str().unwrap()), "ready");
    let report = session.finish().succeeded().report();
    assert_eq!(report.curve("slow_core", "round").verdict, "gain");
    assert!(report.processes[1].command.ends_with("pair") && report.processes[1].pid == target.pid());
}

#[test]
fn a_shell_pipeline() {
    let script = format!("{0} make 1500 | {0} use", compile("processes/filter.c", "").display());
    let report = unspoilt(|| {
        let outcome = rprofctl("run --causal --speedups 40 -d 1m -- sh -c", &[&script]).succeeded();
        assert!(outcome.stderr.contains("1500 blocks"));
        outcome.report()
    });
    report.expect_best("make_block");
    report.curve("use_block", "block").expect(40, -12.0..=10.0);
}

#[test]
fn a_server_is_told_to_be_waiting_for_its_client_unless_both_are_recorded() {
    let client = Running::start(compile("shapes/shapes.c", "-fopenmp"), "tcp");
    let server = client.process().task_main_thread().unwrap().children().unwrap()[0];
    let alone = attach(&client, "-d 1s");
    assert!(alone.warning("outside_wait").contains(&format!("shapes (process {server})")));
    let both = attach(&client, &format!("{server} -d 2s --speedups 50"));
    both.expect_best("second");
    assert!(!both.warns("outside_wait") && both.processes.len() == 2, "{both:#?}");
}

#[test]
fn mpi_ranks_under_mpirun() {
    let ranks = compile("processes/ranks.c", "$(mpicc --showme:compile) $(mpicc --showme:link)");
    let report = unspoilt(|| {
        let outcome =
            rprofctl(&format!("run --causal --speedups 40 -d 1m -- {MPIRUN} -n 2"), &[ranks.to_str().unwrap(), "400"])
                .succeeded();
        assert!(outcome.stderr.contains("2 ranks"));
        outcome.report()
    });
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
    let report = unspoilt(|| rprofctl(&format!("attach {inner} --causal -d 2s --mode line"), &[]).succeeded().report());
    report.expect_best(&line_of("code/pair.c", "the slow line"));
    assert_eq!(report.best().module, "inside");
}
