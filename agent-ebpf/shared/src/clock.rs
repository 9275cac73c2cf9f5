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

/// Credit that was earned in one stretch of a thread's routine, and is paid out over the next passes through it.
///
/// One sample stands for many iterations of a thread that synchronises often. Granted at once, its credit would exceed
/// the slack of the one iteration that it landed in and be lost there. Granted evenly, credit earned outside a lock
/// would shorten the time that the lock is held.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes)]
pub struct Pool {
    /// Tells the stretch by the syscall or probe at which it begins.
    stretch: u64,
    credit: u64,
    paid_at: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes)]
pub struct Clock {
    /// The experiment that the other fields belong to.
    pub round: u64,
    pub local: u64,
    pub pools: [Pool; 4],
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

    /// Adds to the pool of `stretch`. If it has none, it takes over the emptiest.
    #[inline(always)]
    pub fn deposit(&mut self, stretch: u64, credit: u64, now: u64) {
        let need = |pool: &Pool| if pool.stretch == stretch { 0 } else { pool.credit + 1 };
        let [first, rest @ ..] = &mut self.pools;
        let pool = rest.iter_mut().fold(first, |best, pool| if need(pool) < need(best) { pool } else { best });
        if pool.stretch != stretch {
            (pool.stretch, pool.paid_at) = (stretch, now);
        }
        pool.credit += credit;
    }

    /// Pays out what has fallen due in the pool of `stretch`, and tells whether there was any.
    #[inline(always)]
    pub fn spread(&mut self, stretch: u64, now: u64) -> bool {
        let Some(pool) = self.pools.iter_mut().find(|pool| pool.stretch == stretch) else { return false };
        let due = pool.credit * now.saturating_sub(pool.paid_at).min(SPREAD_TIME) / SPREAD_TIME;
        pool.paid_at = now;
        pool.credit -= due;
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
        fn spreading_neither_makes_nor_loses_credit(steps in prop::collection::vec((1..9u64, 0..SAMPLE_PERIOD, 0..SPREAD_TIME), 0..50)) {
            let (mut clock, mut now, mut earned) = (Clock::default(), 0, 0);
            for (stretch, credit, time) in steps {
                clock.deposit(stretch, credit, now);
                (now, earned) = (now + time, earned + credit);
                clock.spread(stretch, now);
            }
            for stretch in 1..9 {
                clock.spread(stretch, now + SPREAD_TIME);
            }
            prop_assert_eq!(clock.local, earned);
        }
    }

    #[test]
    fn credit_is_paid_only_in_the_stretch_and_the_round_that_earned_it() {
        let mut clock = Clock::default();
        clock.deposit(7, 900, 0);
        assert!(!clock.spread(8, SPREAD_TIME / 3) && clock.spread(7, SPREAD_TIME / 3));
        assert_eq!(clock.debt(1000), 700);
        clock.enter(1);
        assert!(!clock.spread(7, SPREAD_TIME) && clock.local == 0);
    }
}
