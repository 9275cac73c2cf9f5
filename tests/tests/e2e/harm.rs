//! The target behaves the same with and without rprofd, even if the daemon or the client is killed.

use std::process::Command;

use nix::sys::signal::Signal;
use rprofd_tests::*;

/// Options that make rprofd pause all threads but the one that runs `busy`.
const PAUSE_OTHERS: &str = "--select busy --speedups 50";

fn self_checking(mode: &str) -> Running {
    Running::start(compile("harm/self_checking.c", ""), mode)
}

/// Checks that the program's own checks go on passing, and that it then exits in good order.
#[track_caller]
fn expect_unharmed(mut target: Running) {
    let before = target.ask_numbers("")[0];
    eventually("the target passes another check", || target.ask_numbers("")[0] > before);
    assert!(!target.is_traced());
    assert!(target.finish().success());
}

#[track_caller]
fn expect_paused_and_unharmed(mode: &str, min_pauses: u64) {
    let target = self_checking(mode);
    let session = Session::causal(target.pid(), PAUSE_OTHERS);
    // The rate of pauses depends on which threads share a CPU, so the timeout applies to each hundred of them.
    let mut pauses = 0;
    while pauses < min_pauses {
        pauses = session.until("threads are paused again", |report| report.causal.pauses >= pauses + 100).causal.pauses;
    }
    let report = session.stop().report();
    assert!(!report.warns("unpausable"), "{report:#?}");
    expect_unharmed(target);
}

#[test]
fn ignored_signals_neither_interrupt_a_wait_nor_put_off_its_timeout() {
    expect_paused_and_unharmed("ignored", 100);
}

#[test]
fn a_storm_of_ignored_signals_does_no_harm_across_attach_and_detach() {
    let (service, target) = (Service::start(&[]), self_checking("storm"));
    for _ in 0..3 {
        rprofctl(&format!("attach {} --causal {PAUSE_OTHERS} -d 600ms {}", target.pid(), service.socket_option()), &[])
            .succeeded();
    }
    expect_unharmed(target);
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
fn the_targets_own_signals_arrive_once_each_and_those_of_rprofd_never() {
    expect_paused_and_unharmed("signals", 100);
}

/// Starts a causal recording, and waits until it has paused a thread.
fn record_until_paused(target: &Running, options: &str) -> Session {
    let session = Session::causal(target.pid(), options);
    session.until("threads are being paused", |report| report.causal.pauses > 0);
    session
}

#[test]
fn a_fatal_signal_still_kills_the_target_and_the_report_is_made() {
    let mut target = self_checking("poll");
    let session = record_until_paused(&target, "");
    target.signal(Signal::SIGUSR2);
    assert_eq!(session.finish().succeeded().report().ended, "targets_exited");
    assert_eq!(std::os::unix::process::ExitStatusExt::signal(&target.finish()), Some(Signal::SIGUSR2 as i32));
}

mod slow {
    use super::*;

    #[test]
    fn an_epoll_loop_sees_no_eintr_under_thousands_of_pauses() {
        expect_paused_and_unharmed("poll", 2000);
    }

    #[test]
    fn killing_the_daemon_or_the_client_leaves_nothing_behind() {
        let target = self_checking("masked");
        for round in 0..9 {
            let service = Service::start(&[]);
            let socket = if round % 3 == 2 { String::new() } else { service.socket_option() };
            let session = record_until_paused(&target, &format!("--select busy --speedups 95 {socket}"));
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
}

mod timing {
    use super::*;

    #[test]
    fn threads_that_block_all_signals_are_still_throttled() {
        for mode in ["masked", "raw-masked"] {
            let mut target = self_checking(mode);
            let mut checks_during = |work: &dyn Fn(&Running)| {
                let (before, began) = (target.ask_numbers("")[0], std::time::Instant::now());
                work(&target);
                (target.ask_numbers("")[0] - before) / began.elapsed().as_secs_f64()
            };
            let free = checks_during(&|_| sleep(0.5));
            let throttled = checks_during(&|target| drop(record_causal(target, "-d 2s --select busy --speedups 90")));
            assert!(throttled < 0.75 * free, "{mode}: {throttled} a second against {free}");
            expect_unharmed(target);
        }
    }

    #[test]
    fn a_thread_that_wakes_from_a_long_sleep_is_not_frozen() {
        let target = self_checking("nap");
        record_causal(&target, "-d 3500ms --select busy --speedups 100");
        expect_unharmed(target);
    }

    #[test]
    fn a_target_that_uses_jemalloc_is_profiled() {
        let mut target = Running::ready(Command::new(compile("code/pair.c", "")).env("LD_PRELOAD", "libjemalloc.so.2"));
        assert!(target.process().maps().unwrap().iter().any(|map| format!("{:?}", map.pathname).contains("jemalloc")));
        record_until_sure(&target, "").expect_best("slow_core");
        assert!(target.finish().success());
    }

    #[test]
    fn the_target_can_be_stopped_and_continued() {
        let mut target = Running::start(compile("code/pair.c", ""), "");
        let session = record_until_paused(&target, "");
        for _ in 0..5 {
            target.signal(Signal::SIGTSTP);
            eventually("all threads stop", || {
                target.threads().iter().all(|thread| thread.state.starts_with(['t', 'T']))
            });
            sleep(0.1);
            let used = || target.process().stat().unwrap().utime;
            let before = used();
            sleep(0.2);
            assert_eq!(used(), before);
            target.signal(Signal::SIGCONT);
            let rounds = target.ask_numbers("")[0];
            eventually("the target runs again", || target.ask_numbers("")[0] > rounds + 10.0);
        }
        // A target that is stopped at the detach stays stopped.
        target.signal(Signal::SIGTSTP);
        sleep(0.2);
        session.client.signal(Signal::SIGINT);
        session.finish().succeeded();
        eventually("the target is stopped and not traced", || {
            target.threads().iter().all(|thread| thread.state.starts_with('T'))
        });
        target.signal(Signal::SIGCONT);
        assert!(target.finish().success());
    }

    #[test]
    fn the_slowdown_stays_within_its_limit() {
        let mut target = Running::start(compile("code/pair.c", ""), "");
        let mut rate_during = |work: &mut dyn FnMut(&Running)| {
            let before = target.ask_numbers("");
            work(&target);
            let after = target.ask_numbers("");
            (after[0] - before[0]) / (after[1] - before[1])
        };
        let (free, mut reports) = (rate_during(&mut |_| sleep(1.0)), Vec::new());
        // Each experiment holds up the slow side by nearly all of the fast side's time.
        let [unlimited, limited] = ["", "--max-slowdown 5"].map(|limit| {
            let options = format!("--select fast_side --speedups 100 -d 4s {limit}");
            rate_during(&mut |target| reports.push(record_causal(target, &options))) / free
        });
        let [many, few] = [0, 1].map(|index| reports[index].causal.experiments);
        assert!((1..many / 2).contains(&few), "{few} experiments against {many}");
        assert!(unlimited < 0.85 && limited > 0.88, "{unlimited} {limited}");
    }
}
