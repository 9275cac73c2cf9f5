//! A recording that only observes has no tracer, and a causal one lets go before its tracer would harm a target.

use std::process::Command;

use nix::sys::signal::Signal;
use rprofd_tests::*;

const OBSERVERS: [&str; 3] = ["--sample", "--trace step", "--memory"];
const CAUSAL: &str = "--causal --progress step";

fn sensitive(flags: &str) -> String {
    compile("harm/ptrace_sensitive.c", flags).display().to_string()
}

/// A busy program that gets a signal every so many microseconds.
fn with_timer(interval_us: u32) -> Running {
    Running::start(sensitive(""), &format!("timer {interval_us}"))
}

fn is_stopped(process: &Running) -> bool {
    process.threads().iter().all(|thread| thread.state.starts_with('T'))
}

#[test]
fn observers_share_a_target_with_each_other_and_with_a_debugger() {
    let mut target = with_timer(50_000);
    let sessions = OBSERVERS.map(|options| Session::attach(target.pid(), options));
    assert!(target.has_probes() && !target.is_traced());

    let script = ["handle SIGALRM nostop noprint pass", "continue"].map(|command| format!("--eval-command={command}"));
    let debugger = Running::spawn(Command::new("gdb").args(["-batch", "-p", &target.pid().to_string()]).args(script));
    eventually("gdb has attached", || target.is_traced());
    let under_gdb = Session::attach(target.pid(), "--sample --trace step");
    under_gdb.until("calls and samples are seen under gdb", |report| {
        report.samples.total > 0 && report.trace.spans.iter().any(|span| span.count > 0)
    });
    under_gdb.stop();
    let [sampled, traced, memory] = sessions.map(|session| session.stop().report());
    assert!(sampled.samples.total > 0 && traced.trace.span("step").count > 0 && memory.memory.samples > 0);
    drop(debugger);
    assert!(target.finish().success());
}

#[test]
fn a_sanitizer_still_checks_for_leaks_at_the_exit() {
    for options in OBSERVERS.into_iter().chain([CAUSAL]) {
        let outcome =
            rprofctl(&format!("run {options} -- {} return", sensitive("-fsanitize=address")), &[]).succeeded();
        assert!(!outcome.stderr.contains("LeakSanitizer"), "{options}: {}", outcome.stderr);
        assert_eq!(outcome.report().warns("targets_released"), options == CAUSAL, "{options}");
    }
}

#[test]
fn a_fatal_signal_that_a_thread_sends_before_it_exits_still_kills() {
    for options in OBSERVERS.into_iter().chain([CAUSAL]) {
        let outcome = rprofctl(&format!("run {options} --max-pause 1s -- {} fatal-signal", sensitive("")), &[]);
        assert_eq!(outcome.status, Some(128 + Signal::SIGTERM as i32), "{options}: {outcome:?}");
    }
}

#[test]
fn a_thread_that_is_not_the_first_may_exec() {
    let program = compile("harm/thread_exec.c", "");
    for options in ["--sample", CAUSAL] {
        let mut session = Session::start(&format!("run {options} --trace step -- {}", program.display()), &[]);
        eventually("the program has ended", || session.client.child.try_wait().unwrap().is_some());
        let outcome = session.finish();
        assert_eq!(outcome.status, Some(7), "{options}: {outcome:?}");
        outcome.report().trace.expect_counts(&[("step", 200)]);
    }
}

#[test]
fn a_program_survives_running_a_copy_of_its_probed_code() {
    let program = compile("harm/copied_code.c", "").display().to_string();
    for how in ["overlay", "mremap", "elsewhere", "trap"] {
        let plain = sh(workspace(), &format!("{program} {how}"));
        for options in ["--trace mix", "--causal --progress mix"] {
            let outcome = rprofctl(&format!("run {options} -- {program} {how}"), &[]).succeeded();
            assert!(outcome.stdout.starts_with(&plain), "{how} {options}: {outcome:?}");
            assert_eq!(outcome.report().warns("code_copied"), how != "trap", "{how} {options}");
        }
    }
}

#[test]
fn a_copy_that_is_made_during_an_attach_still_works_after_it() {
    let mut target = Running::start(compile("harm/copied_code.c", ""), "");
    let (right, session) = (target.ask("call"), Session::attach(target.pid(), "--trace mix"));
    assert_eq!(target.ask("overlay"), right);
    assert!(session.stop().report().warns("code_copied"));
    assert_eq!(target.ask("call"), right);
}

mod timing {
    use super::*;

    #[test]
    fn a_signal_storm_ends_a_causal_recording_and_no_other() {
        let mut target = with_timer(40);
        let sampled = rprofctl(&format!("attach {} --sample -d 600ms", target.pid()), &[]).succeeded().report();
        assert!(sampled.ended == "duration" && sampled.samples.total > 0, "{sampled:#?}");
        let causal = rprofctl(&format!("attach {} {CAUSAL} -d 30s", target.pid()), &[]).succeeded().report();
        assert!(causal.warning("targets_released").contains("signals") && causal.seconds < 10.0, "{causal:#?}");
        assert!(!target.is_traced() && target.finish().success());
    }

    #[test]
    fn a_daemon_that_is_stopped_does_not_freeze_its_target() {
        for (signal, options) in [(Signal::SIGTSTP, CAUSAL), (Signal::SIGSTOP, CAUSAL), (Signal::SIGSTOP, "--sample")] {
            let (service, mut target) = (Service::start(&[]), with_timer(20_000));
            let session = Session::attach(target.pid(), &format!("{options} {}", service.socket_option()));
            service.daemon.signal(signal);
            eventually("the daemon is stopped, and the target free", || {
                is_stopped(&service.daemon) && !target.is_traced()
            });
            sleep(1.1);
            assert!(target.ask_numbers("")[0] < 1.0 && is_stopped(&service.daemon), "{signal} {options}");
            service.daemon.signal(Signal::SIGCONT);
            assert_eq!(session.stop().report().warns("targets_released"), options == CAUSAL, "{signal} {options}");
        }
    }

    /// A debugger keeps the daemon from running, and SIGCONT does not help against that.
    #[test]
    fn a_daemon_that_hangs_is_killed_before_its_target_has_waited_a_second() {
        let (mut service, mut target) = (Service::start(&[]), with_timer(20_000));
        let _session = Session::attach(target.pid(), &format!("{CAUSAL} {}", service.socket_option()));
        let threads: Vec<_> =
            service.daemon.threads().iter().map(|thread| nix::unistd::Pid::from_raw(thread.pid)).collect();
        for &thread in &threads {
            let _ = nix::sys::ptrace::seize(thread, nix::sys::ptrace::Options::empty());
            let _ = nix::sys::ptrace::interrupt(thread);
        }
        eventually("the target is free", || !target.is_traced());
        assert!(target.ask_numbers("")[0] < 1.0);
        for &thread in threads.iter().skip(1) {
            while let Ok(nix::sys::wait::WaitStatus::PtraceEvent(..)) =
                nix::sys::wait::waitpid(thread, Some(nix::sys::wait::WaitPidFlag::__WALL))
            {}
        }
        eventually("the daemon has been killed", || {
            service.daemon.process().stat().is_ok_and(|stat| stat.state == 'Z')
        });
        service.daemon.finish();
    }
}
