//! The virtual clock of one thread. All times are in nanoseconds.
//!
//! As in Coz, each thread has a *local delay*: the time for which it has been paused, plus the time that it has been
//! credited for running the selected code. Its virtual time is the real time less its local delay. The *global delay*
//! is the largest local delay that credit has led to, and a thread that is behind it has *pending delay* to serve.

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The mean CPU time between two samples of a thread.
pub const SAMPLE_PERIOD: u64 = 1_000_000;
/// The smallest pending delay that is worth a pause, which costs tens of microseconds by itself.
pub const MIN_PAUSE: u64 = 100_000;
/// A thread that wakes or is woken with this much pending delay has found no place to pause in time.
pub const OVERDUE_DELAY: u64 = 3 * SAMPLE_PERIOD;
/// Pending delay may grow to the length of an iteration divided by this before a thread pauses. Pauses are kept few
/// because a thread runs a little slower after each one, which no clock can see.
pub const PAUSES_PER_ITERATION: u64 = 10;
/// How many recent samples of a segment decide its selected share. More would be slow to follow a change of phase.
const SAMPLES_REMEMBERED: u32 = 10;
/// The fixed-point value of a share of 100%.
const FULL_SHARE: u32 = 1 << 16;

/// A thread's execution from one wake-up or probe to the next, and the share of it that is selected code.
///
/// One sample stands for many iterations of a thread that synchronises often. If the sample's credit were granted at
/// once, it would exceed the slack of the one iteration that it landed in, and be lost. If it were granted evenly, credit
/// earned outside a lock would shorten the time that the lock is held. So such a thread's credit is *spread*: each pass
/// through a segment is credited by that segment's selected share.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes)]
pub struct Segment {
    /// Identifies the segment by the syscall or probe at which it begins.
    key: u64,
    samples: u32,
    selected_share: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes)]
pub struct ThreadClock {
    /// The id of the experiment that the other fields belong to.
    pub experiment: u64,
    pub local_delay: u64,
    /// The time up to which the thread's running has been credited.
    pub credited_until: u64,
    /// When the thread blocked in the selected code, or zero if it is in no such wait.
    pub selected_wait_since: u64,
    /// The [intercept](crate::control::Experiment::intercept) of that wait.
    pub wait_intercept: u64,
    /// The part of the local delay that is credit for the thread's own CPU time.
    pub cpu_credit: u64,
    /// What `cpu_credit` would be if no credit were spread.
    pub sampled_credit: u64,
    /// When the thread entered a call that enqueues work for a [device](crate::device_clock) or waits for one, and its
    /// local delay then. Zeros if it is in no such call.
    pub device_call_since: u64,
    pub delay_at_device_call: u64,
    /// By how much the global delay has got ahead of the thread during its own waits, since it last woke a thread.
    pub missed_delay: u64,
    pub segments: [Segment; 8],
    /// One if the thread is credited for each pass through a segment, zero if for each sample.
    pub spreads_credit: u32,
    /// Non-zero if the last sample found the thread in a spin-wait loop with pending delay.
    pub was_spinning: u32,
}

impl ThreadClock {
    /// Resets the clock if `experiment` is a new one, so that no pending delay outlives the experiment that caused it.
    #[inline(always)]
    pub fn join_experiment(&mut self, experiment: u64) {
        if self.experiment != experiment {
            *self = Self { experiment, ..Self::default() };
        }
    }

    #[inline(always)]
    pub fn pending_delay(&self, global_delay: u64) -> u64 {
        global_delay.saturating_sub(self.local_delay)
    }

    /// The pending delay above which the thread is overdue for a pause as it wakes another.
    ///
    /// The limit is lower after an own wait, which may have been under a lock. The lock's holders would then fall ever
    /// further behind, until a paused thread finds the lock free, and takes it at a virtual time at which it was held.
    #[inline(always)]
    pub fn max_pending_of_waker(&self, max_deferred_delay: u64) -> u64 {
        if self.missed_delay == 0 { OVERDUE_DELAY } else { max_deferred_delay.max(SAMPLE_PERIOD) }
    }

    /// Accounts for a wait that another thread ended: this thread resumes at the later of their two virtual times.
    #[inline(always)]
    pub fn inherit_from_waker(&mut self, waker_delay: u64, waited: u64) {
        self.local_delay = waker_delay.min(self.local_delay + waited);
    }

    /// Accounts for a sample that is or is not in a spin-wait loop. A spinning thread is waiting just as a sleeping one
    /// is, so it is credited rather than paused. No wake-up tells when the wait ended, so the next sample counts as
    /// waiting too.
    #[inline(always)]
    pub fn credit_spin_wait(&mut self, is_spinning: bool, global_delay: u64, period: u64) {
        let pending = self.pending_delay(global_delay);
        if is_spinning || self.was_spinning != 0 {
            self.local_delay += pending.min(period);
        }
        self.was_spinning = (is_spinning && pending > 0).into();
    }

    /// Credits the time that the thread has run in the segment `key`, and tells whether there was any credit.
    #[inline(always)]
    pub fn credit_segment(&mut self, key: u64, speedup: u64, now: u64) -> bool {
        let ran = now.saturating_sub(self.credited_until);
        self.credited_until += ran;
        let Some(segment) = self.segments.iter().find(|segment| segment.key == key) else { return false };
        let credit = u64::from(self.spreads_credit) * ran * speedup * u64::from(segment.selected_share)
            / (100 * u64::from(FULL_SHARE));
        self.local_delay += credit;
        self.cpu_credit += credit;
        credit > 0
    }

    /// Adds a sample to the selected share of the segment `key`, and tells whether [`Self::credit_segment`] has already
    /// credited the time that the sample stands for. The first sample of a segment has not been credited, and its
    /// credit makes up, on average, for all the passes before it.
    #[inline(always)]
    pub fn record_sample(&mut self, key: u64, is_selected: bool, spread_from_now: bool) -> bool {
        // The segment's own slot is used if it has one, and otherwise the slot with the fewest samples.
        let rank = |segment: &Segment| if segment.key == key { 0 } else { segment.samples + 1 };
        let [first, rest @ ..] = &mut self.segments;
        let segment = rest.iter_mut().fold(first, |best, other| if rank(other) < rank(best) { other } else { best });
        let is_known = segment.key == key && segment.samples > 0;
        let earlier = if is_known { segment.samples.min(SAMPLES_REMEMBERED - 1) } else { 0 };
        let selected_share = (segment.selected_share * earlier + FULL_SHARE * u32::from(is_selected)) / (earlier + 1);
        *segment = Segment { key, samples: earlier + 1, selected_share };
        core::mem::replace(&mut self.spreads_credit, spread_from_now.into()) != 0 && is_known
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_woken_thread_resumes_at_the_later_virtual_time(own in 0..1u64 << 30, waker in 0..1u64 << 30, waited in 0..1u64 << 30) {
            let now = 1u64 << 40;
            let mut clock = ThreadClock { local_delay: own, ..ThreadClock::default() };
            clock.inherit_from_waker(waker, waited);
            prop_assert_eq!(now - clock.local_delay, (now - waited - own).max(now - waker));
        }

        #[test]
        fn spreading_credits_as_much_as_the_samples_stand_for(segments in prop::collection::vec((any::<bool>(), 1..12u64, 5..90u64), 1..20)) {
            let (mut clock, mut now, mut earned, mut next_sample) = (ThreadClock::default(), 0, 0, 0);
            let mut gaps = proptest::test_runner::TestRng::deterministic_rng(proptest::test_runner::RngAlgorithm::XorShift);
            for &(is_selected, key, length) in segments.iter().cycle().take(20_000) {
                (now, earned) = (now + 1000 * length, earned + 500 * length * u64::from(is_selected));
                clock.credit_segment(key, 50, now);
                while next_sample < now {
                    next_sample += SAMPLE_PERIOD / 2 + gaps.next_u64() % SAMPLE_PERIOD;
                    clock.local_delay += u64::from(!clock.record_sample(key, is_selected, true) && is_selected) * SAMPLE_PERIOD / 2;
                }
            }
            prop_assert!(clock.local_delay.abs_diff(earned) < now / 20, "{} for {earned} in {now}", clock.local_delay);
        }
    }

    #[test]
    fn credit_is_given_only_in_the_segment_and_the_experiment_that_earned_it() {
        let mut clock = ThreadClock::default();
        assert!(!clock.record_sample(7, true, true));
        assert!(clock.record_sample(7, false, true));
        assert!(!clock.record_sample(8, false, true));
        assert!(!clock.credit_segment(8, 50, 1000) && clock.credit_segment(7, 50, 2000));
        assert_eq!(clock.pending_delay(1000), 750);
        clock.join_experiment(1);
        assert!(!clock.credit_segment(7, 50, 3000) && clock.local_delay == 0);
    }
}
