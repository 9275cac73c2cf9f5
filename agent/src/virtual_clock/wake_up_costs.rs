//! What a sleep costs the sleeper and its waker on this host. Under a hypervisor that is microseconds each, so a server
//! whose clients stop falling asleep between its answers gains more than the time that was taken out of its code.

use std::{sync::mpsc, thread};

use nix::{
    sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity},
    unistd::Pid,
};

use super::timer_costs::median;
use crate::time::{MILLISECOND, now};

const ROUNDS: usize = 31;
/// How long the sleeper gets to fall asleep.
const SLEEP_NS: u64 = 20_000;
/// On a busy host, a measurement is cut short after this long.
const TIMEOUT_NS: u64 = 10 * MILLISECOND;
const THIS_THREAD: Pid = Pid::from_raw(0);

#[derive(Default)]
pub struct WakeUpCosts {
    /// Waking a thread on another CPU that is idle.
    pub waker_ns: u64,
    /// Going to sleep and being resumed.
    pub sleeper_ns: u64,
}

fn move_to(cpu: usize) -> Option<()> {
    let mut only = CpuSet::new();
    only.set(cpu).ok()?;
    sched_setaffinity(THIS_THREAD, &only).ok()
}

/// Starts a thread on `cpu` that answers each request, and returns the median of what `time_round` measures with it.
/// Rounds that the timeout leaves out count as zero.
fn time_rounds(cpu: usize, time_round: impl Fn(&mpsc::Sender<()>, &mpsc::Receiver<()>) -> u64) -> Option<u64> {
    let ((requests, inbox), (outbox, answers)) = (mpsc::channel(), mpsc::channel());
    let answer_all = move || {
        move_to(cpu);
        while outbox.send(()).is_ok() && inbox.recv().is_ok() {}
    };
    thread::Builder::new().spawn(answer_all).ok()?;
    answers.recv().ok()?;
    let deadline = now() + TIMEOUT_NS;
    Some(median([(); ROUNDS].map(|()| if now() < deadline { time_round(&requests, &answers) } else { 0 })))
}

/// On one CPU, a request and its answer take two sleeps and little else.
fn time_sleep(requests: &mpsc::Sender<()>, answers: &mpsc::Receiver<()>) -> u64 {
    let began = now();
    let _ = (requests.send(()), answers.recv());
    (now() - began) / 2
}

fn time_wake_up(requests: &mpsc::Sender<()>, answers: &mpsc::Receiver<()>) -> u64 {
    let asleep_at = now() + SLEEP_NS;
    while now() < asleep_at {}
    let began = now();
    let _ = requests.send(());
    let took = now() - began;
    while answers.try_recv().is_err() && now() < began + TIMEOUT_NS {}
    took
}

impl WakeUpCosts {
    /// Returns `None` if the daemon has only one CPU.
    pub fn measure() -> Option<Self> {
        let (allowed, own) = (sched_getaffinity(THIS_THREAD).ok()?, sched_getcpu().ok()?);
        let other = (0..CpuSet::count()).find(|&cpu| cpu != own && allowed.is_set(cpu) == Ok(true))?;
        let measure_on_own_cpu = || {
            move_to(own)?;
            Some(Self { sleeper_ns: time_rounds(own, time_sleep)?, waker_ns: time_rounds(other, time_wake_up)? })
        };
        thread::scope(|scope| thread::Builder::new().spawn_scoped(scope, measure_on_own_cpu).ok()?.join().ok()?)
    }
}
