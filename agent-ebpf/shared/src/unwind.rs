//! Unwind rules small enough for the kernel, and the step from one frame to its caller.

use crate::arch::{SIGNAL_FRAME_BP, SIGNAL_FRAME_IP, SIGNAL_FRAME_SP, plt_frame_size};

/// The most unwind rows of all modules together. A row is a [`Rule`] and the address from which it applies.
pub const MAX_UNWIND_ROWS: usize = 4 << 20;

/// How to find the canonical frame address (CFA), below which the return address lies.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Base {
    /// Nothing is known, so try the frame pointer.
    Unknown = 0,
    StackPointer = 1,
    FramePointer = 2,
    /// A procedure linkage table, whose entries push one word part of the way through.
    Linkage = 3,
    /// The stack was realigned, and the CFA was saved below the frame pointer.
    Realigned = 4,
    /// The kernel's frame under a signal handler.
    Signal = 5,
    Outermost = 6,
}

/// How to leave one frame: a [`Base`] in 4 bits, the CFA's offset from that base in 18 bits, and in 10 bits how far
/// below the CFA the frame pointer was saved, if it was. The two distances are counted in words.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Rule(pub u32);

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Registers {
    pub ip: u64,
    pub sp: u64,
    pub bp: u64,
}

impl Rule {
    pub const UNKNOWN: Self = Self(0);

    /// Makes a rule from distances in bytes. A rule that does not fit becomes [`Self::UNKNOWN`].
    pub fn new(base: Base, offset: i64, saved_bp: i64) -> Self {
        let fits = |bytes: i64, bits: u32| bytes % 8 == 0 && (0..8 << bits).contains(&bytes);
        if !fits(offset, 18) || !fits(saved_bp, 10) {
            return Self::UNKNOWN;
        }
        Self((base as u32) << 28 | (offset as u32 / 8) << 10 | (saved_bp as u32 / 8))
    }

    /// The row of a module's table that applies this rule from `address` up to the next row.
    #[inline(always)]
    pub fn row_from(self, address: u32) -> u64 {
        (address as u64) << 32 | self.0 as u64
    }

    /// Returns the caller's registers. Their `ip` lies inside the instruction that the caller is executing, usually a call.
    #[inline(always)]
    pub fn step(self, at: Registers, read: impl Fn(u64) -> Option<u64>) -> Option<Registers> {
        const UNKNOWN: u32 = Base::Unknown as u32;
        const STACK: u32 = Base::StackPointer as u32;
        const FRAME: u32 = Base::FramePointer as u32;
        const LINKAGE: u32 = Base::Linkage as u32;
        const REALIGNED: u32 = Base::Realigned as u32;
        const SIGNAL: u32 = Base::Signal as u32;

        let offset = u64::from(self.0 >> 10 & 0x3ffff) * 8;
        let saved = u64::from(self.0 & 0x3ff) * 8;
        let below = |frame: u64| (frame, if saved == 0 { 0 } else { frame.wrapping_sub(saved) });
        let (frame, bp_slot) = match self.0 >> 28 {
            UNKNOWN if at.bp >= at.sp => (at.bp.wrapping_add(16), at.bp),
            STACK => below(at.sp.wrapping_add(offset)),
            FRAME => below(at.bp.wrapping_add(offset)),
            LINKAGE => below(at.sp.wrapping_add(plt_frame_size(at.ip))),
            REALIGNED => (read(at.bp.wrapping_sub(offset))?, at.bp),
            SIGNAL => {
                let saved = |slot: u64| read(at.sp.wrapping_add(slot));
                return Some(Registers {
                    ip: saved(SIGNAL_FRAME_IP)?,
                    sp: saved(SIGNAL_FRAME_SP)?,
                    bp: saved(SIGNAL_FRAME_BP)?,
                });
            }
            _ => return None,
        };
        let ip = read(frame.wrapping_sub(8))?.checked_sub(1)?;
        let bp = if bp_slot == 0 { at.bp } else { read(bp_slot)? };
        (frame > at.sp).then_some(Registers { ip, sp: frame, bp })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stack(address: u64) -> Option<u64> {
        [0xaa, 0x2000, 0x4005, 0xbb].get(address.checked_sub(0x1000)? as usize / 8).copied()
    }

    #[test]
    fn every_base_finds_the_same_caller() {
        let at = Registers { ip: 0x7000, sp: 0x1000, bp: 0x1008 };
        let caller = Some(Registers { ip: 0x4004, sp: 0x1018, bp: 0x2000 });
        assert_eq!(Rule::new(Base::StackPointer, 24, 16).step(at, stack), caller);
        assert_eq!(Rule::new(Base::FramePointer, 16, 16).step(at, stack), caller);
        assert_eq!(Rule::UNKNOWN.step(at, stack), caller);
    }

    #[test]
    fn the_walk_ends_at_unreadable_memory_and_at_the_outermost_frame() {
        let at = Registers { ip: 0x7000, sp: 0x1000, bp: 0 };
        assert_eq!(Rule::new(Base::StackPointer, 800, 0).step(at, stack), None);
        assert_eq!(Rule::new(Base::Outermost, 0, 0).step(at, stack), None);
        assert_eq!(Rule::new(Base::StackPointer, 1 << 40, 0), Rule::UNKNOWN);
    }
}
