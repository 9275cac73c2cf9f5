//! What a sampling timer costs a thread on this host. Under a hypervisor, each interrupt and each change of a timer
//! takes microseconds, so the daemon measures the costs on a timer of its own.

use std::io;

use rprofd_shared::clock::SAMPLE_PERIOD;

use crate::{sys::perf::CpuTimer, time::now};

/// The period of the timer whose interrupts are timed, and the number of periods that are watched.
const TRIAL_PERIOD_NS: u64 = 250_000;
const TRIAL_PERIODS: usize = 15;

pub struct TimerCosts {
    /// The kernel starts a thread's timer whenever the thread gets a CPU, and stops it when the thread leaves.
    pub start_ns: u64,
    pub stop_ns: u64,
    pub interrupt_ns: u64,
}

pub fn median<const N: usize>(mut values: [u64; N]) -> u64 {
    *values.select_nth_unstable(N / 2).1
}

impl TimerCosts {
    pub fn measure() -> io::Result<Self> {
        let timer = CpuTimer::open(0, SAMPLE_PERIOD)?;
        let time_switch = |on: bool| {
            let began = now();
            timer.set_enabled(on);
            now() - began
        };
        // The third call changes nothing, so it shows what the syscall itself takes.
        let rounds = [(); 31].map(|()| [true, false, false].map(time_switch));
        let [start_ns, stop_ns] = [0, 1].map(|call| median(rounds.map(|round| round[call].saturating_sub(round[2]))));
        Ok(Self { start_ns, stop_ns, interrupt_ns: interrupt_cost()? })
    }
}

/// Reads the clock in a loop while a timer runs. The longest gap between two readings in each period is the interrupt.
fn interrupt_cost() -> io::Result<u64> {
    let timer = CpuTimer::open(0, TRIAL_PERIOD_NS)?;
    timer.set_enabled(true);
    let mut previous = now();
    Ok(median([(); TRIAL_PERIODS].map(|()| {
        let (end, mut longest_gap) = (previous + TRIAL_PERIOD_NS, 1);
        while previous < end {
            let time = now();
            longest_gap = longest_gap.max(time - previous);
            previous = time;
        }
        longest_gap
    })))
}
