//! The page of memory through which the daemon steers a recording's programs and reads their counts.

use crate::{Word, probe::SHARDS};

/// Progress points in one recording, those on trial included.
pub const MAX_POINTS: usize = 256;
/// Entries in [`Control::syscall_probes`].
pub const MAX_SYSCALLS: usize = 512;
/// In [`Control::snapshot_wanted`].
pub const ANY_THREAD: u64 = u64::MAX;

#[repr(C)]
pub struct Control {
    /// Counts experiments.
    pub round: Word,
    /// When the round began.
    pub round_at: Word,
    /// The largest `local` that credit has led to. Rounds alternate, so a late write cannot spoil the next one.
    pub global: [Word; 2],
    /// Percent; zero in a baseline.
    pub speedup: Word,
    /// A smaller debt is carried along.
    pub least_pause: Word,
    /// How much later a thread gets going on a CPU because its timer has to be started.
    pub timer_cost: Word,
    /// Non-zero if the selected code includes all that it calls.
    pub inclusive: Word,
    /// The length of the selection table.
    pub boundaries: Word,
    /// The thread that holds the targets' threads.
    pub tracer: Word,
    /// When a thread last exited, and its `local` then.
    pub exit_at: Word,
    pub exit_local: Word,
    /// Non-zero if a thread that maps code waits until that code has its probes.
    pub hold_for_code: Word,
    /// By shard, the probes of [`crate::probe::Action::TRACE`] that count. Zero while nothing is traced.
    pub generations: [Word; SHARDS],
    /// The bits of [`crate::kokkos::OpenLabels`] that are in use, and the one that is sped up.
    pub watched_labels: Word,
    pub selected_labels: Word,
    /// Non-zero if timer samples are to report their stacks, and their registers.
    pub wants_stacks: Word,
    pub wants_touches: Word,
    /// Non-zero if mappings are reported as they come and go.
    pub wants_blocks: Word,
    /// The thread whose next sample is to send a copy of its stack, or zero.
    pub snapshot_wanted: Word,
    pub gate: Gate,
    pub counters: Counters,
    pub points: [Point; MAX_POINTS],
    /// By syscall number, up to four [`crate::probe::Action`]s of 16 bits each.
    pub syscall_probes: [Word; MAX_SYSCALLS],
}

impl Control {
    #[inline(always)]
    pub fn global(&self, round: u64) -> &Word {
        &self.global[(round & 1) as usize]
    }
}

/// The state of `--between`.
#[repr(C)]
pub struct Gate {
    /// The virtual time at which it closed; zero while it is open.
    pub closed_at: Word,
    /// The virtual time it has spent closed.
    pub closed_for: Word,
}

#[repr(C)]
pub struct Point {
    /// Visits count only while this is set, so that the probes of a latency point all start at one moment.
    pub armed: Word,
    pub visits: Word,
    /// Set by the daemon; the next visit clears it and reports itself as an edge.
    pub edge_wanted: Word,
    /// See [`crate::latency::Ledger`].
    pub ledger: Word,
    /// How far ends have ever been ahead of begins.
    pub deficit: Word,
    /// Threads that ended a request before they first began one.
    pub carried_in: Word,
}

/// Totals since the recording began. Times are in nanoseconds.
#[repr(C)]
pub struct Counters {
    pub ring_full: Word,
    /// Tasks that found the thread table full.
    pub threads_full: Word,
    /// Samples in the selected code, and the CPU time they stand for.
    pub hits: Word,
    pub hit_time: Word,
    /// Hits whose credit was spread.
    pub spread_hits: Word,
    /// The CPU time of all samples.
    pub sampled_time: Word,
    /// The time credited for starting timers.
    pub timer_time: Word,
    /// Pauses asked for, and the time they took.
    pub pauses: Word,
    pub pause_time: Word,
    /// Debts left unpaid because no safe way to stop the thread was open.
    pub unpausable: Word,
    /// Time spent runnable behind a thread of the recording, and behind any other.
    pub queued_behind_own: Word,
    pub queued_behind_others: Word,
}
