//! The selection table, which tells the sampler which code the experiment under way speeds up.
//!
//! The table is a sorted array of entries. Each holds an address and a [`FrameClass`], which applies up to the address
//! of the next entry. The *instruction table* follows in the same array, under [`instruction_key`], and lists where a
//! sample is no work of the program's.

use crate::{address::ModuleAddress, wait::NO_SYSCALL};

pub const MAX_SELECTION_ENTRIES: usize = 1 << 18;

/// What a stack frame means for the experiment under way.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum FrameClass {
    /// The frame's time belongs to its caller.
    OutOfScope = 0,
    /// The frame is in scope, but not selected.
    NotSelected = 1,
    Selected = 2,
}

impl FrameClass {
    /// In the instruction table: an instruction of a spin-wait loop.
    pub const SPIN_LOOP: Self = Self::Selected;
    /// In the instruction table: an address at which a sample finds a thread while it pays for a probe.
    pub const PROBE: Self = Self::NotSelected;

    /// The entry that gives this class to the code from `start` on.
    #[inline(always)]
    pub fn entry_from(self, start: ModuleAddress) -> u64 {
        start.0 << 2 | self as u64
    }

    /// The largest entry that can apply to `address`, for a binary search.
    #[inline(always)]
    pub fn search_key(address: ModuleAddress) -> u64 {
        address.0 << 2 | 3
    }

    #[inline(always)]
    pub fn of_entry(entry: u64) -> Self {
        match entry & 3 {
            0 => Self::OutOfScope,
            1 => Self::NotSelected,
            _ => Self::Selected,
        }
    }
}

/// The address under which `address` stands in the instruction table. It sorts after every ordinary address.
#[inline(always)]
pub fn instruction_key(address: ModuleAddress) -> ModuleAddress {
    ModuleAddress(address.0 | 1 << 61)
}

/// Which part of the selected code's time an experiment speeds up. The filter fits into one word.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct TimeFilter(pub u64);

impl Default for TimeFilter {
    fn default() -> Self {
        Self::CPU
    }
}

impl TimeFilter {
    /// CPU time outside syscalls.
    pub const USER: Self = Self(1);
    /// CPU time in syscalls.
    pub const KERNEL: Self = Self(2);
    pub const CPU: Self = Self::USER.with(Self::KERNEL);
    /// Waits that no recorded thread ends.
    pub const OWN_WAITS: Self = Self(4);
    /// Leaves out the waits of a server for its clients.
    pub const NOT_FOR_CLIENTS: Self = Self(8);
    /// Takes stacks with no frame in scope, in place of those in the selected code.
    pub const OUT_OF_SCOPE: Self = Self(16);
    /// Takes every stack.
    pub const ANY_CODE: Self = Self(32);
    /// The time from a request to the selected peer until its reply.
    pub const REPLIES: Self = Self(64);

    #[inline(always)]
    pub const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    /// Narrows the filter to the time inside one syscall.
    pub fn in_syscall(self, number: u16) -> Self {
        Self(self.0 | (u64::from(number) + 1) << 16)
    }

    /// Whether the filter has any bit of `other`.
    #[inline(always)]
    pub fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// `syscall` is the number of the syscall that the thread is in, or [`NO_SYSCALL`].
    #[inline(always)]
    pub fn takes_syscall(self, syscall: u16) -> bool {
        self.0 >> 16 == 0 || self.0 >> 16 == u64::from(syscall) + 1
    }

    #[inline(always)]
    pub fn takes_sample(self, syscall: u16) -> bool {
        self.has(if syscall == NO_SYSCALL { Self::USER } else { Self::KERNEL }) && self.takes_syscall(syscall)
    }

    /// `class` is that of a whole stack.
    #[inline(always)]
    pub fn takes_stack(self, class: FrameClass) -> bool {
        let wanted = if self.has(Self::OUT_OF_SCOPE) { FrameClass::OutOfScope } else { FrameClass::Selected };
        class == wanted || self.has(Self::ANY_CODE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_tells_user_time_and_each_syscall_apart() {
        let taken = |filter: TimeFilter| [NO_SYSCALL, 0, 1].map(|syscall| filter.takes_sample(syscall));
        assert_eq!(taken(TimeFilter::CPU), [true; 3]);
        assert_eq!(taken(TimeFilter::USER), [true, false, false]);
        assert_eq!(taken(TimeFilter::KERNEL.in_syscall(0)), [false, true, false]);
        assert_eq!(taken(TimeFilter::OWN_WAITS), [false; 3]);
    }
}
