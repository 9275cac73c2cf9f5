//! A `coz.h` mark that is reached very often counts its own visits, with no trap.
//!
//! The daemon can set the mark's pointer only while every thread is paused. It makes a few attempts of some milliseconds
//! each, and keeps the probe if all of them fail, as they can when a thread gets no CPU in that time. So every test
//! that needs the in-process counter is a timing test.

use std::os::unix::fs::FileExt;

use nix::sys::signal::Signal;
use rprofd_tests::*;

fn start(flags: &str) -> Running {
    Running::start(compile("code/hot_mark.c", &format!("-DMARKS_COZ -no-pie {flags}")), "")
}

/// Whether the macro's static pointer is set, which makes the mark increment an in-process counter.
fn counts_in_process(target: &Running) -> bool {
    let address = sh(workspace(), &format!("nm /proc/{}/exe | awk '/ _counter/ {{ print $1 }}'", target.pid()));
    let (mut pointer, address) = ([0; 8], u64::from_str_radix(address.trim(), 16).unwrap());
    target.process().mem().unwrap().read_exact_at(&mut pointer, address).unwrap();
    pointer != [0; 8]
}

/// Starts a recording, and waits until the daemon has had all its attempts at setting the pointer.
fn record(target: &Running, options: &str) -> Session {
    let session = Session::causal(target.pid(), &format!("--speedups 50 {options}"));
    session.until("experiments are under way", |report| report.causal.experiments > 10);
    session
}

mod timing {
    use super::*;

    #[test]
    fn every_visit_is_counted_and_the_pointer_is_given_back() {
        let mut target = start("");
        let before = target.ask_numbers("")[0];
        let session = record(&target, "");
        assert!(counts_in_process(&target) && !target.has_probes());
        session.expect_gains(&[gain("step", "stepped", 50, 30.0..=60.0)]);
        session
            .until("the start and the stop are a small part of the time", |report| report.causal.sampled_seconds > 2.0);
        let visits = target.ask_numbers("")[0] - before;
        let report = session.stop().report();
        assert!((0.7..=1.1).contains(&(report.point("stepped").visits as f64 / visits)), "{visits} {report:#?}");
        assert!(!report.warns("hot_point"));
        eventually("the program resets the pointer", || !counts_in_process(&target));
    }

    #[test]
    fn the_probe_takes_over_after_a_fork() {
        let mut target = start("");
        let session = record(&target, "--children");
        assert!(counts_in_process(&target));
        target.ask("fork");
        eventually("the mark is probed again", || !counts_in_process(&target) && target.has_probes());
        assert_eq!(session.stop().report().processes.len(), 2);
    }

    #[test]
    fn unoptimised_code_keeps_its_probe() {
        let target = start("-O0");
        let session = record(&target, "");
        assert!(!counts_in_process(&target) && target.has_probes() && session.stop().report().warns("hot_point"));
    }

    #[test]
    fn a_killed_daemon_leaves_the_mark_counting_and_the_next_recording_resets_it() {
        let (service, mut target) = (Service::start(&[]), start(""));
        let session = record(&target, &service.socket_option());
        assert!(counts_in_process(&target), "the counter was never installed");
        service.daemon.signal(Signal::SIGKILL);
        session.finish();
        assert!(counts_in_process(&target) && target.ask_numbers("")[0] > 0.0);
        assert!(!record(&target, "").stop().report().warns("hot_point"));
        eventually("the program resets the pointer", || !counts_in_process(&target));
        assert!(target.finish().success());
    }
}
