//! The virtual time of a device, such as a GPU, which cannot be paused. All times are in nanoseconds.
//!
//! A queue is like a thread, and each of its commands has a local delay. The delay is worked out afterwards, from the
//! times that the device reports: a command is ready when it has been enqueued and its predecessors have ended, in
//! virtual time as in real time, and from then on takes as long as it really took, less any speedup. A thread that has
//! waited for a command gets the command's clock. If that sets the thread back, the thread has pending delay and pauses,
//! which holds its next commands back.

use crate::{
    Word,
    control::{CollectorControl, Control},
};

#[repr(C)]
pub struct DeviceControl {
    /// The [key](crate::opencl::work_key) of the commands that the experiment speeds up, or zero.
    pub selected_work: Word,
}

impl CollectorControl for DeviceControl {
    fn within(control: &Control) -> &Self {
        &control.device
    }
}

/// When something happened, by both clocks.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub real: u64,
    virtual_time: u64,
}

impl Moment {
    #[inline(always)]
    pub fn new(real: u64, local_delay: u64) -> Self {
        Self { real, virtual_time: real.saturating_sub(local_delay) }
    }

    /// When both `self` and `other` have happened. The one that is later in real time may be earlier in virtual time.
    #[inline(always)]
    #[must_use]
    pub fn join(self, other: Self) -> Self {
        Self { real: self.real.max(other.real), virtual_time: self.virtual_time.max(other.virtual_time) }
    }

    /// When something happens that has waited for `self` and for `other`, and has really happened at `time`. Its latency
    /// is mostly that of a wake-up, so it is added only to the one that was really the later.
    #[inline(always)]
    #[must_use]
    pub fn join_until(self, other: Self, time: u64) -> Self {
        let (earlier, later) = if self.real < other.real { (self, other) } else { (other, self) };
        Self::new(time.max(later.real), later.local_delay()).join(earlier)
    }

    #[inline(always)]
    pub fn local_delay(self) -> u64 {
        self.real - self.virtual_time
    }
}

/// Whether a thread is one of the program, or one with which a driver runs commands on the CPU. The latter are never
/// paused or credited, so that they behave as a GPU does. They are known by whom they wake and are woken by: threads that
/// are inside a call of the driver.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, zerocopy::FromBytes, zerocopy::Immutable, zerocopy::IntoBytes)]
pub struct DeviceRole(i64);

impl DeviceRole {
    /// The role of a thread that has called the driver, which is final.
    pub const CALLER: Self = Self(-1);
    /// One wake-up may be for a lock that the driver shares with the program, such as that of `malloc`. Three are needed.
    const DEVICE_SCORE: i64 = 6;
    const MAX_SCORE: i64 = 16;

    #[inline(always)]
    pub fn is_device(self) -> bool {
        self.0 >= Self::DEVICE_SCORE
    }

    /// Accounts for a wake-up between this thread and one with the role `other`, which may be in a call of the driver.
    #[inline(always)]
    pub fn note_wake_up(&mut self, other: Self, other_is_in_call: bool) {
        if self.0 >= 0 && other.0 < 0 {
            self.0 = if other_is_in_call { (self.0 + 2).min(Self::MAX_SCORE) } else { (self.0 - 1).max(0) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The virtual time at which a thread goes on that enqueues a kernel, works meanwhile, and then waits for the kernel.
    /// Each pair is a real duration, and the credit for it.
    fn end_of_round((host, host_credit): (u64, u64), (kernel, kernel_credit): (u64, u64)) -> u64 {
        let woken = Moment::new(host, host_credit).join(Moment::new(kernel, kernel_credit));
        woken.real - woken.local_delay()
    }

    #[test]
    fn a_speedup_gains_only_until_the_other_side_limits() {
        assert_eq!(end_of_round((300, 0), (1000, 500)), 500);
        assert_eq!(end_of_round((800, 0), (1000, 500)), 800);
        assert_eq!(end_of_round((1000, 0), (800, 400)), 1000);
        assert_eq!(end_of_round((1000, 500), (800, 0)), 800);
        assert_eq!(end_of_round((800, 400), (1000, 0)), 1000);
    }

    #[test]
    fn a_wake_up_costs_nothing_if_the_speedup_leaves_nothing_to_wait_for() {
        let woken = |credit| 1050 - Moment::new(800, 0).join_until(Moment::new(1000, credit), 1050).local_delay();
        assert_eq!([0, 100, 500].map(woken), [1050, 950, 800]);
    }

    #[test]
    fn only_a_thread_that_keeps_meeting_calls_of_the_driver_is_a_device() {
        let after = |mut role: DeviceRole, in_call: &[bool]| {
            in_call.iter().for_each(|&in_call| role.note_wake_up(DeviceRole::CALLER, in_call));
            role.is_device()
        };
        assert!(after(DeviceRole::default(), &[true; 3]) && !after(DeviceRole::CALLER, &[true; 30]));
        assert!(!after(DeviceRole::default(), &[true, false, false].repeat(30)));
    }
}
