//! What a recording costs its target, other processes and the daemon. Each figure is a median of alternating runs.

use std::process::Command;

use rprofd_tests::{Running, Service, Session, compile, sleep};

use super::{cpu_seconds, heading, median, steal};

const ROUNDS: usize = 11;

fn shape(name: &str) -> Running {
    Running::start(compile("shapes/shapes.c", "-fopenmp"), name)
}

/// Calls `measure` while `target` is being recorded, and returns its result.
fn while_recording<T>(target: u32, options: &str, measure: impl FnOnce() -> T) -> T {
    let session = Session::attach(target, &format!("--causal -d 1h {options}"));
    sleep(0.2);
    let measured = measure();
    session.stop();
    measured
}

fn target_slowdown() {
    let mut target = shape("one-thread");
    let pid = target.pid();
    let mut period = || {
        let (before, (), after) = (target.ask_numbers(""), sleep(0.5), target.ask_numbers(""));
        (after[1] - before[1]) / (after[0] - before[0])
    };
    let rounds = [(); ROUNDS].map(|()| {
        let (ours, free) = (while_recording(pid, "", &mut period), period());
        let mut perf = Running::spawn(
            Command::new("perf")
                .args(format!("record -q -B -e task-clock -c 1000000 -o /dev/null -p {pid}").split(' ')),
        );
        sleep(0.4);
        let theirs = period();
        assert!(perf.child.try_wait().unwrap().is_none(), "perf failed");
        [ours, theirs].map(|recorded| 100.0 * recorded / free - 100.0)
    });
    let [ours, theirs] = [0, 1].map(|who| median(rounds.map(|round| round[who])));
    println!(
        "| Slowdown of a target that is not paused | {ours:.1}%; {theirs:.1}% under `perf record -e task-clock` at the same rate |"
    );
}

fn probe_cost() {
    let mut target = Running::start(compile("code/costs.c", ""), "");
    let pid = target.pid();
    let mut time = || ["function", "nop"].map(|what| target.ask_numbers(what)[0]);
    let free = [(); ROUNDS].map(|()| time());
    let probed = while_recording(pid, "--progress ordinary --progress nop --select main --speedups 1", || {
        [(); ROUNDS].map(|()| time())
    });
    let [function, nop] =
        [0, 1].map(|what| median(probed.map(|round| round[what])) - median(free.map(|round| round[what])));
    println!(
        "| A progress point on an ordinary -O2 function | {function:.0} ns, {:.2} times one on a `nop` |",
        function / nop
    );
}

fn bystander_slowdown() {
    let (idle, mut bystander) =
        (Running::start(compile("code/costs.c", ""), ""), Running::start(compile("code/costs.c", ""), ""));
    let mut time = || median([(); 5].map(|()| bystander.ask_numbers("syscall")[0]));
    let added = median([(); ROUNDS].map(|()| while_recording(idle.pid(), "", &mut time) - time()));
    println!("| Added to each syscall of other processes | {added:.0} ns |");
}

fn daemon_cpu() {
    let (service, target) = (Service::start(&[]), shape("barrier-10ms"));
    let record = |options: &str| {
        let before = cpu_seconds(&service.daemon);
        let report = steal::record_for_verdict(&target, &format!("-d 10s {options} {}", service.socket_option()));
        (cpu_seconds(&service.daemon) - before, report.causal.pauses as f64)
    };
    let ((busy, pauses), (calm, _)) = (record(""), record("--select other"));
    println!(
        "| Daemon's CPU on the 10 ms barrier, start included | {:.1}% of a core; {:.0} us for each pause |",
        10.0 * busy,
        1e6 * (busy - calm) / pauses
    );
    sleep(0.5);
    let (before, ()) = (cpu_seconds(&service.daemon), sleep(3.0));
    println!("| Daemon's CPU when idle | {:.0} us in 3 s |", 1e6 * (cpu_seconds(&service.daemon) - before));
}

pub fn run() {
    heading(&["What", "Measured"]);
    target_slowdown();
    probe_cost();
    bystander_slowdown();
    daemon_cpu();
}
