//! The target behaves the same with us as without, whatever becomes of us.

use std::process::Command;

use nix::sys::signal::Signal;
use rprofd_tests::*;

const THROTTLE: &str = "--select busy --speedups 50";

fn touchy(mode: &str) -> Running {
    Running::start(compile("harm/touchy.c", ""), mode)
}

/// Checks that the program's own checks go on passing, and that it then exits in good order.
#[track_caller]
fn expect_unharmed(mut target: Running) {
    let before = target.ask_numbers("")[0];
    eventually("it passes another check", || target.ask_numbers("")[0] > before);
    assert!(!target.is_traced());
    assert!(target.finish().success());
}

#[track_caller]
fn expect_paused_and_unharmed(mode: &str, least_pauses: u64) {
    let target = touchy(mode);
    // How often threads are paused depends on which of them share a CPU.
    let session = Session::start(&format!("attach {} --causal {THROTTLE} -d 1h", target.pid()), &[]);
    for pauses in (100..=least_pauses).step_by(100) {
        session.until("threads are paused again", |report| report.causal.pauses >= pauses);
    }
    let report = session.stop().succeeded().report();
    assert!(!report.warns("unpausable"), "{report:#?}");
    expect_unharmed(target);
}

#[test]
fn an_epoll_loop_sees_no_eintr_under_thousands_of_pauses() {
    expect_paused_and_unharmed("poll", 2000);
}

#[test]
fn ignored_signals_neither_interrupt_a_wait_nor_put_off_its_timeout() {
    expect_paused_and_unharmed("ignored", 100);
}

#[test]
fn a_storm_of_ignored_signals_does_no_harm_while_we_come_and_go() {
    let (service, target) = (Service::start(&[]), touchy("storm"));
    for _ in 0..3 {
        rprofctl(&format!("attach {} --causal {THROTTLE} -d 600ms {}", target.pid(), service.option()), &[])
            .succeeded();
    }
    expect_unharmed(target);
}

#[test]
fn threads_that_block_all_signals_are_still_throttled() {
    for mode in ["masked", "raw-masked"] {
        let mut target = touchy(mode);
        let mut checks_during = |work: &dyn Fn(&Running)| {
            let (before, began) = (target.ask_numbers("")[0], std::time::Instant::now());
            work(&target);
            (target.ask_numbers("")[0] - before) / began.elapsed().as_secs_f64()
        };
        let free = checks_during(&|_| pause(1.0));
        let throttled = checks_during(&|target| drop(attach_once(target, "-d 3s --select busy --speedups 90")));
        assert!(throttled < 0.75 * free, "{mode}: {throttled} a second against {free}");
        expect_unharmed(target);
    }
}

#[test]
fn a_seccomp_filter_sees_no_new_syscall() {
    expect_paused_and_unharmed("seccomp", 100);
}

#[test]
fn blocking_writes_are_never_cut_short() {
    expect_paused_and_unharmed("writes", 100);
}

#[test]
fn its_own_signals_arrive_once_each_and_ours_never() {
    expect_paused_and_unharmed("signals", 100);
}

#[test]
fn a_thread_that_wakes_from_a_long_sleep_is_not_frozen() {
    let target = touchy("nap");
    attach_once(&target, "-d 5s --select busy --speedups 100");
    expect_unharmed(target);
}

#[test]
fn it_runs_under_jemalloc() {
    let mut target = Running::ready(Command::new(compile("code/pair.c", "")).env("LD_PRELOAD", "libjemalloc.so.2"));
    assert!(target.process().maps().unwrap().iter().any(|map| format!("{:?}", map.pathname).contains("jemalloc")));
    attach(&target, "-d 1500ms").expect_best("slow_core");
    assert!(target.finish().success());
}

fn throttle(target: &Running, options: &str) -> Session {
    let session = Session::start(&format!("attach {} --causal {options}", target.pid()), &[]);
    session.until("threads are being paused", |report| report.causal.pauses > 0);
    session
}

#[test]
fn it_can_be_stopped_and_continued() {
    let mut target = Running::start(compile("code/pair.c", ""), "");
    let session = throttle(&target, "-d 60s");
    for _ in 0..5 {
        target.signal(Signal::SIGTSTP);
        eventually("all threads stop", || target.threads().iter().all(|thread| thread.state.starts_with(['t', 'T'])));
        pause(0.1);
        let used = || target.process().stat().unwrap().utime;
        let (before, ()) = (used(), pause(0.2));
        assert_eq!(used(), before);
        target.signal(Signal::SIGCONT);
        let rounds = target.ask_numbers("")[0];
        eventually("it runs again", || target.ask_numbers("")[0] > rounds + 10.0);
    }
    // One that is stopped when we leave stays stopped.
    target.signal(Signal::SIGTSTP);
    pause(0.2);
    session.client.signal(Signal::SIGINT);
    session.finish().succeeded();
    eventually("it is stopped by itself", || target.threads().iter().all(|thread| thread.state.starts_with('T')));
    target.signal(Signal::SIGCONT);
    assert!(target.finish().success());
}

#[test]
fn a_signal_that_kills_it_still_does_and_the_report_is_made() {
    let mut target = touchy("poll");
    let session = throttle(&target, "-d 60s");
    target.signal(Signal::SIGUSR2);
    assert_eq!(session.finish().succeeded().report().ended, "targets_exited");
    assert_eq!(std::os::unix::process::ExitStatusExt::signal(&target.finish()), Some(Signal::SIGUSR2 as i32));
}

#[test]
fn killing_the_daemon_or_the_client_leaves_nothing_behind() {
    let target = touchy("masked");
    for round in 0..9 {
        let service = Service::start(&[]);
        let socket = if round % 3 == 2 { String::new() } else { service.option() };
        let session = throttle(&target, &format!("-d 60s --select busy --speedups 95 {socket}"));
        assert!(target.has_probes() && target.is_traced());
        if round % 3 == 0 {
            service.daemon.signal(Signal::SIGKILL);
            let outcome = session.finish();
            assert!(
                outcome.status == Some(1) && outcome.stderr.contains("connection to rprofd was lost"),
                "{outcome:?}"
            );
            assert!(outcome.report().warns("cut_short"));
        } else {
            session.client.signal(Signal::SIGKILL);
        }
        eventually("nothing is left", || !target.is_traced() && !target.has_probes());
        assert!(target.threads().iter().all(|thread| !thread.state.starts_with(['t', 'T'])));
    }
    expect_unharmed(target);
}

#[test]
fn the_slowdown_stays_within_its_limit() {
    let mut target = Running::start(compile("code/pair.c", ""), "");
    let mut rate_during = |work: &mut dyn FnMut(&Running)| {
        let (before, ()) = (target.ask_numbers(""), work(&target));
        let after = target.ask_numbers("");
        (after[0] - before[0]) / (after[1] - before[1])
    };
    let (free, mut reports) = (rate_during(&mut |_| pause(2.0)), Vec::new());
    // Each experiment holds up the slow side by nearly all of the fast side's time.
    let [unlimited, limited] = ["", "--max-slowdown 5"].map(|limit| {
        let options = format!("--select fast_side --speedups 100 -d 4s {limit}");
        rate_during(&mut |target| reports.push(attach_once(target, &options))) / free
    });
    let [many, few] = [0, 1].map(|index| reports[index].causal.experiments);
    assert!((1..many / 2).contains(&few), "{few} experiments against {many}");
    // Stolen time slows the program too.
    let is_spoilt = reports.iter().any(|report| report.warns("steal_time"));
    assert!(is_spoilt || (unlimited < 0.85 && limited > 0.88), "{unlimited} {limited}");
}
