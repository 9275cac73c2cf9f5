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
/// The time over which spread credit is paid out.
pub const SPREAD_TIME: u64 = 3 * SAMPLE_PERIOD;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes)]
pub struct Clock {
    /// The experiment that the other fields belong to.
    pub round: u64,
    pub local: u64,
    /// Credit earned by samples and not yet added to `local`.
    pub unspread: u64,
    /// When `unspread` was last drawn on.
    pub spread_at: u64,
    /// Non-zero if its last sample found it spinning while debt was building up.
    pub was_spinning: u64,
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

    /// Pays out the share of `unspread` that has fallen due, and tells whether there was any.
    ///
    /// One sample stands for many iterations of a thread that synchronises often. Granted at once, its credit would
    /// exceed the slack of the one iteration that it landed in and be lost there.
    #[inline(always)]
    pub fn spread(&mut self, now: u64) -> bool {
        let elapsed = now.saturating_sub(self.spread_at).min(SPREAD_TIME);
        let due = self.unspread * elapsed / SPREAD_TIME;
        self.spread_at = now;
        self.unspread -= due;
        self.local += due;
        due > 0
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
        fn spreading_neither_makes_nor_loses_credit(credit in 0..1u64 << 30, steps in prop::collection::vec(0..SPREAD_TIME, 0..50)) {
            let mut clock = Clock { unspread: credit, ..Clock::default() };
            let mut now = 0;
            for step in steps {
                now += step;
                clock.spread(now);
                prop_assert_eq!(clock.local + clock.unspread, credit);
            }
            clock.spread(now + SPREAD_TIME);
            prop_assert_eq!(clock.local, credit);
        }
    }

    #[test]
    fn a_new_round_forgets_the_last() {
        let mut clock = Clock { round: 1, local: 7, unspread: 3, ..Clock::default() };
        clock.enter(1);
        assert_eq!(clock.debt(10), 3);
        clock.enter(2);
        assert_eq!((clock.local, clock.unspread), (0, 0));
    }
}
