//! A `coz.h` mark that is reached very often counts its own visits, with no trap.

use std::os::unix::fs::FileExt;

use nix::sys::signal::Signal;
use rprofd_tests::*;

fn start(flags: &str) -> Running {
    Running::start(compile("code/hot_mark.c", &format!("-DMARKS_COZ -no-pie {flags}")), "")
}

/// Whether the macro's static pointer is set.
fn is_tapped(target: &Running) -> bool {
    let address = sh(workspace(), &format!("nm /proc/{}/exe | awk '/ _counter/ {{ print $1 }}'", target.pid()));
    let (mut pointer, address) = ([0; 8], u64::from_str_radix(address.trim(), 16).unwrap());
    target.process().mem().unwrap().read_exact_at(&mut pointer, address).unwrap();
    pointer != [0; 8]
}

fn record(target: &Running, options: &str) -> Session {
    let session = Session::start(&format!("attach {} --causal -d 1h --speedups 50 {options}", target.pid()), &[]);
    session.until("experiments are under way", |report| report.causal.experiments > 10);
    session
}

fn stop(session: Session) -> Report {
    session.client.signal(Signal::SIGINT);
    session.finish().succeeded().report()
}

#[test]
fn every_visit_is_counted_and_the_pointer_is_given_back() {
    let mut target = start("");
    let before = target.ask_numbers("")[0];
    let session = record(&target, "");
    assert!(is_tapped(&target) && !target.has_probes());
    pause(3.0);
    let visits = target.ask_numbers("")[0] - before;
    let report = stop(session);
    assert!((0.7..=1.1).contains(&(report.point("stepped").visits as f64 / visits)), "{visits} {report:#?}");
    assert!(!report.warns("hot_point"));
    report.curve("step", "stepped").expect(50, 30.0..=60.0);
    eventually("the program resets the pointer", || !is_tapped(&target));
}

#[test]
fn the_probe_takes_over_after_a_fork() {
    let mut target = start("");
    let session = record(&target, "--children");
    assert!(is_tapped(&target));
    target.ask("fork");
    eventually("it is probed again", || !is_tapped(&target) && target.has_probes());
    assert_eq!(stop(session).processes.len(), 2);
}

#[test]
fn unoptimised_code_keeps_its_probe() {
    let target = start("-O0");
    let session = record(&target, "");
    assert!(!is_tapped(&target) && target.has_probes() && stop(session).warns("hot_point"));
}

#[test]
fn a_killed_daemon_leaves_it_counting_and_the_next_one_tidies_up() {
    let (service, mut target) = (Service::start(&[]), start(""));
    let session = record(&target, &service.option());
    service.daemon.signal(Signal::SIGKILL);
    session.finish();
    assert!(is_tapped(&target) && target.ask_numbers("")[0] > 0.0);
    assert!(!attach(&target, "-d 1s").warns("hot_point"));
    eventually("the program resets the pointer", || !is_tapped(&target));
    assert!(target.finish().success());
}
