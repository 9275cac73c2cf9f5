//! Jobs with a profile for each task, the merging of those, and Slurm on two nodes.

use std::{fs, path::PathBuf, process::Command};

use rprofd_tests::{slurm::Slurm, synthetic_job::Job, *};

fn merge(files: &[PathBuf]) -> Report {
    // The limit on open files is far below the number of files.
    let mut command = Command::new("prlimit");
    command.arg("--nofile=24").arg(binary("rprofctl")).args(["report", "--format", "json"]).args(files);
    Report::parse(&Session::with(&mut command).finish().succeeded().stdout)
}

fn profiles(outcome: &Outcome) -> Vec<PathBuf> {
    let paths = fs::read_dir(&outcome.folder).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = paths.filter(|path| path.to_string_lossy().contains(".rprof")).collect();
    paths.sort();
    paths
}

fn names(files: &[PathBuf]) -> Vec<&str> {
    files.iter().map(|path| path.file_name().unwrap().to_str().unwrap()).collect()
}

#[test]
fn the_ranks_of_a_job_are_merged_side_by_side_and_a_missing_one_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let mut files = Job { ranks: 30, ranks_per_host: 4, seconds: 2, events_per_second: 10 }.write(folder.path());
    let report = merge(&files);
    assert_eq!((report.started, report.seconds, report.samples.total), (1.0, 2.0, 600));
    let ranks = report.trace.spans[0].ranks.as_ref().unwrap();
    assert_eq!((ranks.each.len(), ranks.max_rank, ranks.max_ns), (30, 29, 2 * Job::span_ns(29)));
    assert_eq!(report.warnings.len(), 1);
    assert!(report.warning("no_debug_info").starts_with("node0, node1, node2, node3, node4 and 3 more: libmpi"));
    files.remove(17);
    assert!(merge(&files).warning("ranks_missing").ends_with(": 17"));
}

#[test]
fn under_mpirun_each_rank_writes_a_profile_of_its_own() {
    let program = compile("processes/ranks.c", "$(mpicc --showme:compile) $(mpicc --showme:link)");
    let (rprofctl, program) = (binary("rprofctl"), program.display());
    let words =
        format!("{MPIRUN} -n 2 {} run -o job.rprof --trace *_rank --max-pause 5s -- {program} 5", rprofctl.display());
    let outcome = Session::with(Command::new("env").args(words.split(' '))).finish().succeeded();
    let files = profiles(&outcome);
    assert_eq!(names(&files), ["job.0.rprof", "job.1.rprof"]);
    assert!(outcome.stdout.is_empty() && outcome.stderr.contains("report job.*.rprof"), "{outcome:?}");
    let trace = merge(&files).trace;
    assert_eq!((trace.span("heavy_rank").ranks.as_ref().unwrap().max_rank, trace.functions_instrumented), (1, 2));
}

mod slow {
    use super::*;

    const TRACE: &str = "--trace t_sealed --overhead-budget 0 --max-pause 5s";

    #[track_caller]
    fn expect_ranks(report: &Report, counts: [u64; 4]) {
        let each = &report.trace.span("t_sealed").ranks.as_ref().unwrap().each;
        assert_eq!(each.iter().map(|rank| rank["count"].as_u64().unwrap()).collect::<Vec<_>>(), counts);
        let is_task = |command: &str| command.ends_with("/calls") && !command.contains(' ');
        let tasks = report.processes.iter().filter(|process| is_task(&process.command));
        let mut tasks: Vec<_> = tasks.map(|task| (task.rank.unwrap(), task.host.as_ref().unwrap())).collect();
        tasks.sort();
        assert!(tasks.len() == 4 && tasks[0].1 == tasks[1].1 && tasks[1].1 != tasks[2].1, "{report:#?}");
    }

    #[test]
    fn slurm_tasks_are_recorded_from_their_start_and_in_a_running_job() {
        let (slurm, calls) = (Slurm::start(), compile("trace/calls.cpp", ""));
        // A real node has its daemon's socket at the usual path.
        let [first, second] = [0, 1].map(|host| slurm.network.services[host].socket().display().to_string());
        let on_node =
            format!(r#"export RPROFD_SOCKET={first}; [ $SLURM_NODEID = 0 ] || RPROFD_SOCKET={second}; exec "$@""#);
        let run = format!("sh {} run {TRACE} -- sh -c", binary("rprofctl").display());
        let script = format!("echo sealed 1$SLURM_PROCID | {}", calls.display());
        let outcome = Session::with(slurm.command("srun -N2 -n4 sh -c").arg(on_node).args(run.split(' ')).arg(script))
            .finish()
            .succeeded();
        let files = profiles(&outcome);
        assert_eq!(names(&files), [0, 1, 2, 3].map(|rank| format!("profile.1.0.{rank}.rprof")));
        expect_ranks(&merge(&files), [10, 11, 12, 13]);

        let mut job = Running::spawn(slurm.command("srun -N2 -n4 --unbuffered").arg(&calls));
        assert_eq!([(); 4].map(|()| job.line()), ["ready"; 4]);
        let session =
            slurm.network.client("admin", &format!("--host 10.0.0.2,10.0.1.2 attach --job 2 {TRACE}")).begun();
        job.tell("sealed 7");
        assert!([(); 4].map(|()| job.line()).iter().all(|answer| !answer.is_empty()));
        expect_ranks(&session.stop().report(), [7; 4]);
        assert!(job.finish().success());
    }
}
