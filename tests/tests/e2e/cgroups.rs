//! All the processes of a cgroup or of a unit, present and future.

use std::{fs, path::PathBuf, process::Command};

use rprofd_tests::*;

const TRACE: &str = "--trace t_sealed --overhead-budget 0 --max-pause 5s";

fn calls() -> PathBuf {
    compile("trace/calls.cpp", "")
}

fn attach(words: &str) -> Session {
    Session::start(&format!("attach {words}"), &[]).begun()
}

fn has(report: &Report, target: &Running) -> bool {
    report.processes.iter().any(|process| process.pid == target.pid())
}

#[test]
fn processes_are_recorded_while_they_are_in_the_cgroup_however_they_came() {
    let cgroup = Cgroup::create();
    let mut present = Running::ready(&mut cgroup.command("in/deeper", calls()));
    let (mut moved, mut neighbour) = (Running::start(calls(), ""), Running::ready(&mut cgroup.command("in2", calls())));
    let session = attach(&format!("--cgroup /{}/in {TRACE}", cgroup.name));
    present.ask("sealed 1");
    let mut entered = Running::ready(&mut cgroup.command("in/new", calls()));
    // The process is held at its exec, so it has its probes before its first line.
    assert!(entered.has_probes());
    entered.ask("sealed 20");
    cgroup.take("in", moved.pid());
    eventually("the process that was moved in has its probes", || moved.has_probes());
    moved.ask("sealed 300");
    cgroup.take("out", present.pid());
    eventually("the process that was moved out is let go", || !present.has_probes());
    present.ask("sealed 4000");
    neighbour.ask("sealed 50000");
    let report = session.stop().report();
    report.trace.expect_counts(&[("t_sealed", 321)]);
    assert_eq!([&present, &entered, &moved, &neighbour].map(|target| has(&report, target)), [true, true, true, false]);
}

#[test]
fn a_unit_is_followed_through_a_restart_and_its_end_ends_the_recording() {
    let cgroup = Cgroup::create();
    let unit = format!("{}.service", cgroup.name);
    let start = || Running::ready(&mut cgroup.command(&unit, calls()));
    let mut target = start();
    let session = attach(&format!("--unit {} {TRACE}", cgroup.name));
    for question in ["sealed 1", "sealed 20"] {
        target.ask(question);
        assert!(target.finish().success());
        // As under systemd, the unit's cgroup is removed and made anew.
        fs::remove_dir(cgroup.folder.join(&unit)).unwrap();
        target = start();
        assert!(target.has_probes());
    }
    assert!(target.finish().success());
    let report = session.finish().succeeded().report();
    report.trace.expect_counts(&[("t_sealed", 21)]);
    assert_eq!(report.ended, "targets_exited");
}

#[test]
fn a_causal_recording_of_the_daemons_own_cgroup_takes_newcomers_but_neither_the_daemon_nor_the_client() {
    let cgroup = Cgroup::create();
    let service = Service::start(&cgroup.wrapper("").each_ref().map(String::as_str));
    let idle = Running::ready(&mut cgroup.command("", calls()));
    let words = format!("{} attach --causal -d 1m --cgroup {}", service.socket_option(), cgroup.folder.display());
    let session = Session::with(cgroup.command("", binary("rprofctl")).args(words.split(' '))).begun();
    let late = Running::ready(&mut cgroup.command("", compile("code/pair.c", "")));
    session.until("the newcomer has been paused", |report| report.causal.pauses > 0);
    assert!(idle.is_traced() && late.is_traced() && !session.client.is_traced() && !service.daemon.is_traced());
    let report = session.stop().report();
    assert!(report.processes.iter().all(|process| [idle.pid(), late.pid()].contains(&process.pid)), "{report:#?}");
}

#[test]
fn a_user_gets_only_her_own_processes_of_a_cgroup() {
    let (cgroup, service) = (Cgroup::create(), Service::start(&[]));
    let program = service.public_copy(&calls());
    let start = |uid: u32| {
        let ids = format!("--reuid {uid} --regid {uid} --clear-groups");
        Running::ready(cgroup.command("", "setpriv").args(ids.split(' ')).arg(&program))
    };
    let mut others = vec![start(BOB), start(0)];
    let words = format!("attach --cgroup {} {TRACE}", cgroup.name);
    service.client(ALICE, &words).finish().expect_error("belongs to another user");

    let mut own = vec![start(ALICE)];
    let session = service.client(ALICE, &words).begun();
    others.extend([start(BOB), start(0)]);
    own.push(start(ALICE));
    eventually("her new process has its probes", || own[1].has_probes());
    assert!(others.iter().all(|other| !other.has_probes() && !other.is_traced()));
    own.iter_mut().chain(&mut others).for_each(|target| drop(target.ask("sealed 5")));
    let report = session.stop().report();
    report.trace.expect_counts(&[("t_sealed", 10)]);
    assert!(report.warning("process_left_out").contains("another user"));
    assert!(others.iter().all(|other| !has(&report, other)));
}

#[test]
fn a_name_that_stands_for_no_cgroup_or_for_several_is_refused() {
    let cgroup = Cgroup::create();
    let attach = |words: String| rprofctl(&format!("attach {words}"), &[]);
    attach(format!("--cgroup {}/none", cgroup.name)).expect_error("does not exist");
    attach(format!("--cgroup {}", cgroup.name)).expect_error("has no process");
    attach(format!("--unit {}", cgroup.name)).expect_error("is not running");
    let prefix = cgroup.name.rsplit('-').next().unwrap();
    attach(format!("--container {prefix}")).expect_error("podman ps");

    let scope = |digit: &str| format!("docker-{prefix}{}.scope", digit.repeat(48));
    let targets = ["a", "b"].map(|digit| Running::ready(&mut cgroup.command(&scope(digit), calls())));
    let ambiguous = attach(format!("--container {prefix}"));
    assert!(ambiguous.status == Some(2) && ambiguous.stderr.contains(&scope("b")), "{ambiguous:?}");
    let report = attach(format!("--container {prefix}B -d 10ms")).succeeded().report();
    assert_eq!(targets.each_ref().map(|target| has(&report, target)), [false, true]);

    for words in [format!("--cgroup {}/..", cgroup.name), "--unit a --container b".into(), "--unit a --job A=1".into()]
    {
        assert_eq!(attach(words).status, Some(2));
    }
    let service = Service::start(&[]);
    let mut confined = Command::new("unshare");
    confined.args(["--pid", "--kill-child", "--mount-proc"]).arg(binary("rprofctl"));
    let words = format!("{} attach --cgroup {}", service.socket_option(), cgroup.name);
    Session::with(confined.args(words.split(' '))).finish().expect_error("PID namespace");
}
