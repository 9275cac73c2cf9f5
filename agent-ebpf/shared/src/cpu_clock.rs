//! The virtual clock of one CPU. All times are in nanoseconds.
//!
//! With more threads than CPUs, a paused thread would hand its CPU to another, and the program would seem to do more
//! work in a virtual second than its CPUs can. So a CPU has a delay of its own, which grows only while no recorded
//! thread runs on it, and by the credit that is earned on it. No thread starts on a CPU with a much larger local
//! delay.

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct CpuClock {
    /// The id of the experiment that the other fields belong to.
    experiment: u64,
    delay: u64,
    /// When a recorded thread last left the CPU.
    released_at: u64,
    /// The local delay with which the present thread started to run.
    delay_of_thread: u64,
}

/// A thread that is about to get a CPU.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    pub local_delay: u64,
    /// Since when the thread has been runnable.
    pub queued_at: u64,
    /// The local delay of the thread that woke this one, or zero.
    pub waker_delay: u64,
}

impl CpuClock {
    /// Resets the clock if `experiment`, which began at `started_at`, is a new one.
    #[inline(always)]
    pub fn join_experiment(&mut self, experiment: u64, started_at: u64) {
        if self.experiment != experiment {
            *self = Self { experiment, released_at: started_at, ..Self::default() };
        }
    }

    /// Accounts for a thread that leaves the CPU with this local delay.
    #[inline(always)]
    pub fn release(&mut self, local_delay: u64, now: u64) {
        self.delay += local_delay.saturating_sub(self.delay_of_thread);
        self.released_at = now;
    }

    /// Accounts for a thread that gets the CPU, and returns the local delay with which the thread starts to run.
    ///
    /// The time in the run queue serves pending delay in two cases. If a recorded thread had the CPU, waiting for the
    /// CPU is like waiting for a lock of that thread. If the CPU was free, the time is the cost of a wake-up, which a
    /// thread that is behind its waker would not have needed.
    ///
    /// The thread may stay `max_lead` ahead of the CPU, since the CPU's last thread may have put off a pause that long.
    #[inline(always)]
    pub fn acquire(&mut self, thread: Arrival, global_delay: u64, max_lead: u64, now: u64) -> u64 {
        // Idle time cannot be saved up for later, so it raises the delay no further than a thread has got.
        let ceiling = self.delay.max(global_delay).max(thread.local_delay).max(thread.waker_delay);
        self.delay = ceiling.min(self.delay + now.saturating_sub(self.released_at));
        let awaited_delay = if self.released_at >= thread.queued_at { self.delay } else { thread.waker_delay };
        let with_wait = thread.local_delay + now.saturating_sub(thread.queued_at);
        self.delay_of_thread = with_wait.min(awaited_delay.max(thread.local_delay)).min(self.delay + max_lead);
        self.delay_of_thread
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), ..Default::default() })]

        #[test]
        fn no_two_threads_use_a_cpu_at_one_virtual_time(turns in prop::collection::vec((0..500u64, 0..900u64, 0..3000u64, 1..1000u64, 0..=100u64), 1..50)) {
            let (mut cpu, mut now, mut free_from) = (CpuClock::default(), 10_000, 0);
            cpu.join_experiment(1, now);
            for (idle, queued, local_delay, ran, speedup) in turns {
                now += idle;
                let start = cpu.acquire(Arrival { local_delay, queued_at: now - queued, waker_delay: 0 }, 2000, 0, now);
                // A thread with pending delay does its work late, so only the amount of work is compared.
                free_from = (now - cpu.delay).max(free_from) + ran - ran * speedup / 100;
                now += ran;
                cpu.release(start + ran * speedup / 100, now);
                prop_assert!(start <= cpu.delay && free_from <= now - cpu.delay);
            }
        }
    }

    #[test]
    fn a_pause_counts_only_if_the_cpu_was_idle_meanwhile() {
        let paused = Arrival { local_delay: 500, queued_at: 1500, waker_delay: 0 };
        let mut idle = CpuClock::default();
        idle.release(0, 1000);
        let mut busy = CpuClock::default();
        busy.release(0, 1500);
        assert_eq!((idle.acquire(paused, 500, 0, 1500), busy.acquire(paused, 500, 0, 1500)), (500, 0));
    }
}
