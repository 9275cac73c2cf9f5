//! Virtual clocks. A thread's virtual time is the real time less its `local`: the delay it has served or been credited.
//! All times are in nanoseconds.

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The mean CPU time between two samples of a thread.
pub const SAMPLE_PERIOD: u64 = 1_000_000;
/// No smaller debt is worth a pause, which costs tens of microseconds by itself.
pub const LEAST_PAUSE: u64 = 100_000;
/// A thread comes out of each pause a little slower, and no clock can see that. So debts are left to grow to this
/// part of an iteration; the clocks carry them across waits.
pub const PAUSES_PER_ITERATION: u64 = 10;
/// The samples of a stretch by which its share is judged. More would be slow to follow a change of phase.
const MEMORY: u32 = 10;
/// A share of one.
const WHOLE: u32 = 1 << 16;

/// A stretch of a thread's routine, from one syscall or probe to the next, and how much of it is selected code.
///
/// One sample stands for many iterations of a thread that synchronises often. Granted at once, its credit would exceed
/// the slack of the one iteration that it landed in and be lost there. Granted evenly, credit earned outside a lock
/// would shorten the time that the lock is held. So each pass through a stretch is credited by that stretch's share.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes)]
pub struct Stretch {
    /// Tells it by the place at which it begins.
    key: u64,
    samples: u32,
    share: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes)]
pub struct Clock {
    /// The experiment that the other fields belong to.
    pub round: u64,
    pub local: u64,
    /// Its running has been credited up to this time.
    pub ran_until: u64,
    pub stretches: [Stretch; 8],
    /// One if it is credited by stretch, zero if by sample.
    pub spreading: u32,
    /// Non-zero if its last sample found it spinning while debt was building up.
    pub was_spinning: u32,
}

impl Clock {
    /// Every experiment starts all clocks level, so no debt outlives the experiment that caused it.
    #[inline(always)]
    pub fn enter(&mut self, round: u64) {
        if self.round != round {
            *self = Self { round, ..Self::default() };
        }
    }

    #[inline(always)]
    pub fn debt(&self, global: u64) -> u64 {
        global.saturating_sub(self.local)
    }

    /// After a wait that another thread ended, this one resumes at the later of their two virtual times.
    #[inline(always)]
    pub fn follow(&mut self, waker_local: u64, waited: u64) {
        self.local = waker_local.min(self.local + waited);
    }

    /// Call at each sample. A thread that `spins` is waiting just as a sleeping one is, so it is credited rather than
    /// paused. No wake-up tells when the wait ended, so the sample after it counts as waiting too.
    #[inline(always)]
    pub fn spin(&mut self, spins: bool, global: u64, period: u64) {
        let debt = self.debt(global);
        if spins || self.was_spinning != 0 {
            self.local += debt.min(period);
        }
        self.was_spinning = (spins && debt > 0).into();
    }

    /// Credits the time that the thread has run in the stretch `key`, and tells whether that came to anything.
    #[inline(always)]
    pub fn run(&mut self, key: u64, speedup: u64, now: u64) -> bool {
        let ran = now.saturating_sub(self.ran_until);
        self.ran_until += ran;
        let Some(stretch) = self.stretches.iter().find(|stretch| stretch.key == key) else { return false };
        let credit = u64::from(self.spreading) * ran * speedup * u64::from(stretch.share) / (100 * u64::from(WHOLE));
        self.local += credit;
        credit > 0
    }

    /// Notes a sample, and tells whether [`Self::run`] has already credited the time that it stands for. It has not for
    /// the first sample of a stretch, and that makes up, on average, for all the passes before.
    #[inline(always)]
    pub fn sample(&mut self, key: u64, hit: bool, spread_from_now: bool) -> bool {
        let worth = |stretch: &Stretch| if stretch.key == key { 0 } else { stretch.samples + 1 };
        let [first, rest @ ..] = &mut self.stretches;
        let stretch = rest.iter_mut().fold(first, |best, other| if worth(other) < worth(best) { other } else { best });
        let known = stretch.key == key && stretch.samples > 0;
        let before = if known { stretch.samples.min(MEMORY - 1) } else { 0 };
        let share = (stretch.share * before + WHOLE * u32::from(hit)) / (before + 1);
        *stretch = Stretch { key, samples: before + 1, share };
        core::mem::replace(&mut self.spreading, spread_from_now.into()) != 0 && known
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
            let mut clock = Clock { local: own, ..Clock::default() };
            clock.follow(waker, waited);
            prop_assert_eq!(now - clock.local, (now - waited - own).max(now - waker));
        }

        #[test]
        fn spreading_credits_as_much_as_the_samples_stand_for(routine in prop::collection::vec((any::<bool>(), 1..12u64, 5..90u64), 1..20)) {
            let (mut clock, mut now, mut earned, mut next_sample) = (Clock::default(), 0, 0, 0);
            let mut gaps = proptest::test_runner::TestRng::deterministic_rng(proptest::test_runner::RngAlgorithm::XorShift);
            for &(hit, key, length) in routine.iter().cycle().take(20_000) {
                (now, earned) = (now + 1000 * length, earned + 500 * length * u64::from(hit));
                clock.run(key, 50, now);
                while next_sample < now {
                    next_sample += SAMPLE_PERIOD / 2 + gaps.next_u64() % SAMPLE_PERIOD;
                    clock.local += u64::from(!clock.sample(key, hit, true) && hit) * SAMPLE_PERIOD / 2;
                }
            }
            prop_assert!(clock.local.abs_diff(earned) < now / 20, "{} for {earned} in {now}", clock.local);
        }
    }

    #[test]
    fn credit_is_given_only_in_the_stretch_and_the_round_that_earned_it() {
        let mut clock = Clock::default();
        assert!(!clock.sample(7, true, true) && clock.sample(7, false, true) && !clock.sample(8, false, true));
        assert!(!clock.run(8, 50, 1000) && clock.run(7, 50, 2000));
        assert_eq!(clock.debt(1000), 750);
        clock.enter(1);
        assert!(!clock.run(7, 50, 3000) && clock.local == 0);
    }
}
