//! The shared memory through which the daemon steers a recording's eBPF programs and reads their counters.
//! All times are in nanoseconds.

use crate::{
    Word,
    cgroup::CgroupControl,
    device_clock::DeviceControl,
    memory::MemoryControl,
    requests::{MAX_MATCHED_POINTS, RequestHistograms},
    sample::SampleControl,
    selection::TimeFilter,
    trace::TraceControl,
    wait::WaitControl,
};

/// The progress points of one recording, with the functions that progress point discovery is counting.
pub const MAX_POINTS: usize = 256;
/// The length of [`Control::syscall_actions`].
pub const MAX_SYSCALLS: usize = 512;

/// Keeps every [`Experiment::intercept`] above zero.
const BIAS: u64 = 1 << 60;

#[repr(C)]
pub struct Control {
    pub experiment: Experiment,
    pub statistics: Statistics,
    pub costs: Costs,
    pub syscall_hook: SyscallHook,
    pub losses: Losses,
    pub between: Between,
    /// The local delay of the thread that exited last.
    pub delay_at_last_exit: Word,
    /// The id of the daemon's thread that is the targets' persistent ptrace tracer. Zero if the recording has none.
    pub tracer_tid: Word,
    /// Non-zero if the child processes of a target join the recording.
    pub follows_children: Word,
    /// Non-zero if a thread is held after a syscall that may have put its process out of the caller's reach.
    pub checks_credentials: Word,
    /// Non-zero if a thread that maps code is held until that code has its probes.
    pub hold_for_new_code: Word,
    /// Non-zero if the recording may place probes, so that a thread which traps is held.
    pub uses_probes: Word,
    /// Non-zero once a helper has announced a [ring](crate::helper_ring).
    pub has_helper_rings: Word,
    /// Non-zero if timer samples walk and report their stacks.
    pub wants_stacks: Word,
    /// The bits of [`crate::region::OpenRegions`] that stand for a region.
    pub tracked_regions: Word,
    /// The number for the next kernel of a runtime that has a new name. Zero if kernels are not tracked.
    pub next_kernel_number: Word,
    pub trace: TraceControl,
    pub sample: SampleControl,
    pub memory: MemoryControl,
    pub waits: WaitControl,
    pub device: DeviceControl,
    pub cgroup: CgroupControl,
    pub points: [ProgressPoint; MAX_POINTS],
    /// By syscall number, up to four [`crate::probe::Action`]s of 16 bits each, done when the syscall returns.
    pub syscall_actions: [Word; MAX_SYSCALLS],
    pub requests: [RequestHistograms; MAX_MATCHED_POINTS],
}

/// A part of [`Control`] that belongs to one collector. The daemon gives that collector this part and no other.
pub trait CollectorControl: 'static {
    fn within(control: &Control) -> &Self;
}

/// The causal experiment under way.
#[repr(C)]
pub struct Experiment {
    /// Grows by one with each experiment.
    pub id: Word,
    pub started_at: Word,
    /// Consecutive experiments use different words, so that a late write cannot spoil the next experiment.
    granted_delays: [Word; 2],
    /// The [intercept](Experiment::intercept) of the selected wait that is furthest ahead, or zero.
    leading_waits: [Word; 2],
    /// The largest local delay that a sampled thread has had, which includes the profiler's own cost.
    largest_delays: [Word; 2],
    /// The virtual speedup in percent; zero in a baseline.
    pub speedup: Word,
    /// A thread that synchronises with others does not pause for less pending delay than this.
    pub max_deferred_delay: Word,
    /// Non-zero if the selected code includes all that it calls.
    pub is_inclusive: Word,
    /// The number of entries in the [selection table](crate::selection).
    pub selection_len: Word,
    /// The [regions](crate::region) that are selected.
    pub selected_regions: Word,
    /// How much more may be credited for avoided sleeps, as a signed number.
    pub sleep_credit_left: Word,
    /// A [`TimeFilter`].
    pub time_filter: Word,
    /// The id of the [peer's address](crate::event::WaitObject) whose replies are selected, or zero.
    pub selected_peer: Word,
}

impl Experiment {
    /// The largest local delay that credit has led to in the experiment with this id, without the waits under way.
    #[inline(always)]
    pub fn granted_delay(&self, id: u64) -> &Word {
        &self.granted_delays[(id & 1) as usize]
    }

    #[inline(always)]
    pub fn leading_wait(&self, id: u64) -> &Word {
        &self.leading_waits[(id & 1) as usize]
    }

    /// The global delay of the experiment with this id. A selected wait earns its credit as it goes, so the global
    /// delay grows while that wait lasts.
    #[inline(always)]
    pub fn global_delay(&self, id: u64, now: u64) -> u64 {
        let (granted, intercept) = (self.granted_delay(id).get(), self.leading_wait(id).get());
        if intercept == 0 { granted } else { granted.max((intercept + self.credit_until(now)).saturating_sub(BIAS)) }
    }

    /// The credit of a selected wait that has lasted from the start of the experiment until `time`.
    #[inline(always)]
    fn credit_until(&self, time: u64) -> u64 {
        time.saturating_sub(self.started_at.get()) * self.speedup.get() / 100
    }

    /// Describes a selected wait that begins at `now` with this local delay. The delays of all such waits grow at one
    /// rate, so the wait with the largest intercept stays ahead of the others.
    #[inline(always)]
    pub fn intercept(&self, local_delay: u64, now: u64) -> u64 {
        BIAS + local_delay - self.credit_until(now)
    }

    /// What the experiment speeds up. A baseline speeds up nothing.
    #[inline(always)]
    pub fn filter(&self) -> TimeFilter {
        TimeFilter(if self.speedup.get() == 0 { 0 } else { self.time_filter.get() })
    }

    /// The largest local delay of any sampled thread in the experiment with this id.
    #[inline(always)]
    pub fn largest_delay(&self, id: u64) -> &Word {
        &self.largest_delays[(id & 1) as usize]
    }
}

/// What each of the profiler's hooks costs a thread on this host, as the daemon has measured it. All are zero unless
/// the recording keeps virtual time.
#[repr(C)]
pub struct Costs {
    /// Starting and stopping a thread's own sampling timer, at a context switch.
    pub timer_start: Word,
    pub timer_stop: Word,
    /// The interrupt of one sample, without the eBPF program, which times itself.
    pub sample: Word,
    /// One syscall, while the syscall hook is attached.
    pub syscall: Word,
    /// One hit of a probe, by whether the kernel emulates the instruction or single-steps it.
    pub emulated_probe: Word,
    pub single_stepped_probe: Word,
    /// Waking a thread on an idle CPU, which is the program's own cost, and one that a speedup can make unnecessary.
    pub wake_up: Word,
    /// Going to sleep and being resumed, for the thread that is woken.
    pub sleep: Word,
}

/// The state of the program on the `sys_exit` tracepoint. That program slows every syscall on the host, so it is
/// attached only once a recording needs it.
#[repr(C)]
pub struct SyscallHook {
    /// Set by the eBPF programs to ask for the hook.
    pub is_wanted: Word,
    pub is_attached: Word,
}

/// The state of `--between`, which collects only from one point of the program to another.
#[repr(C)]
pub struct Between {
    /// The virtual time at which the program left the interval; zero while the program is inside it.
    pub left_at: Word,
    /// The virtual time that the program has spent outside the interval.
    pub time_outside: Word,
}

impl Between {
    /// Whether collection is suspended. That is never so without `--between`.
    #[inline(always)]
    pub fn is_outside(&self) -> bool {
        self.left_at.get() != 0
    }

    /// The reading at the real time `now` of a clock that stands still outside the interval.
    #[inline(always)]
    pub fn time_inside(&self, now: u64) -> u64 {
        let left_at = self.left_at.get();
        if left_at == 0 { now } else { left_at }.wrapping_sub(self.time_outside.get())
    }
}

#[repr(C)]
pub struct ProgressPoint {
    /// Visits count only while this is set, so that the probes of a latency point all start at one moment.
    pub is_enabled: Word,
    pub visits: Word,
    /// The hits of probes on the calls of the point's function, while those are being compared with its visits.
    pub calls: Word,
    /// Set by the daemon. The next visit clears it, and reports itself as a [`crate::event::BoundaryVisit`].
    pub wants_boundary: Word,
    /// The [`crate::latency::InFlight`] sum of a latency point.
    pub in_flight: Word,
    /// The most by which ends have ever outnumbered begins, which shows requests that began before the recording.
    pub max_unmatched_ends: Word,
    /// The number of threads that ended a request before they first began one.
    pub threads_ending_first: Word,
    /// One more than the index of the point's histograms in [`Control::requests`], or zero if it has none.
    pub histograms: Word,
}

/// Counts of what the programs had no room for.
#[repr(C)]
pub struct Losses {
    pub ring_full: Word,
    pub thread_table_full: Word,
}

/// Totals of sampling, pausing and scheduling since the recording began.
#[repr(C)]
pub struct Statistics {
    /// The samples and waits in the selected code, and the time that they stand for.
    pub selected_samples: Word,
    pub selected_time: Word,
    /// The selected samples whose credit was spread over a [`crate::clock::Segment`].
    pub spread_samples: Word,
    /// The CPU time of all samples.
    pub sampled_time: Word,
    /// The time credited for starting and stopping sampling timers.
    pub timer_time: Word,
    /// The time credited for sleeps and wake-ups that the speedup would have made unnecessary.
    pub avoided_sleep_time: Word,
    /// The [delay that threads have missed](crate::clock::ThreadClock::missed_delay) before they woke another thread.
    pub missed_by_wakers: Word,
    /// The wake-ups of recorded threads, and those at which a thread had [overdue](crate::clock::OVERDUE_DELAY) delay.
    pub wakeups: Word,
    pub overdue_wakeups: Word,
    /// The pauses that were requested, and the time that they took.
    pub pauses: Word,
    pub pause_time: Word,
    /// How often a thread had pending delay and there was no safe way to stop it.
    pub unpausable: Word,
    /// The time that threads spent runnable behind a thread of the recording, and behind any other thread.
    pub queued_behind_targets: Word,
    pub queued_behind_others: Word,
}
