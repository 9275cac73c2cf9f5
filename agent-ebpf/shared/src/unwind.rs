//! Unwind rules small enough for the kernel, and the step from one frame to its caller.

use crate::arch::{
    BASE_POINTER, FRAME_POINTER, SIGNAL_FRAME_BP, SIGNAL_FRAME_BX, SIGNAL_FRAME_IP, SIGNAL_FRAME_SP, STACK_POINTER,
    plt_frame_size,
};

/// The most unwind rows of all modules together. A row is a [`Rule`] and the address from which it applies.
pub const MAX_UNWIND_ROWS: usize = 4 << 20;

/// How to find the canonical frame address (CFA), below which the return address lies. A register is given by its index
/// in [`crate::arch::GeneralRegisters`], and distances are in bytes.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Cfa {
    /// `register + offset`
    Register { register: usize, offset: i64 },
    /// `register + offset`, with the return address in another register and not on the stack, as in `vfork`.
    WithReturnRegister { register: usize, offset: i64, return_address: usize },
    /// `*(register + offset) + addend`, in a function that has realigned the stack.
    Stored { register: usize, offset: i64, addend: i64 },
    /// `*(sp + offset + 8 * length) + addend`, where the register `length` holds the length of an array on the stack.
    StoredAfterArray { length: usize, offset: i64, addend: i64 },
    /// The CFA in a procedure linkage table, whose entries push one word part of the way through.
    Linkage,
}

/// Where a frame keeps its caller's value of a register.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Saved {
    Unchanged,
    BelowCfa(i64),
    /// At the address that the frame pointer holds.
    AtFramePointer,
}

/// How to leave one frame. From the highest bit down, a rule holds its kind in 4 bits, where the frame pointer and the
/// base pointer were saved in 5 bits each, and the operands of its [`Cfa`] in 18 bits. Distances are counted in words.
///
/// A CFA that is relative to the stack pointer or the frame pointer has one unsigned operand. Any other has a register
/// in 4 bits, a second register or an addend in 4 bits, and a signed offset in 10 bits.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Rule(pub u32);

// The kinds of rule.
const UNKNOWN: u32 = 0;
const FROM_SP: u32 = 1;
const FROM_BP: u32 = 2;
const FROM_REGISTER: u32 = 3;
const WITH_RETURN_REGISTER: u32 = 4;
const STORED: u32 = 5;
const STORED_AFTER_ARRAY: u32 = 6;
const LINKAGE: u32 = 7;
const SIGNAL: u32 = 8;
const OUTERMOST: u32 = 9;

// The places of a saved register that are no distance below the CFA.
const UNCHANGED: u32 = 0;
const AT_FRAME_POINTER: u32 = 30;
const LOST: u32 = 31;

/// The registers that the walk restores for each frame.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Registers {
    pub ip: u64,
    pub sp: u64,
    pub bp: u64,
    /// The base pointer, which gives the CFA while the dynamic loader binds a symbol.
    pub bx: u64,
}

/// `bytes` in words, if that is a whole number within `range`.
fn words(bytes: i64, range: core::ops::Range<i64>) -> Option<u32> {
    (bytes % 8 == 0 && range.contains(&(bytes / 8))).then_some((bytes / 8) as u32)
}

impl Saved {
    fn encode(self) -> u32 {
        match self {
            Self::Unchanged => UNCHANGED,
            Self::BelowCfa(bytes) => words(bytes, 1..AT_FRAME_POINTER.into()).unwrap_or(LOST),
            Self::AtFramePointer => AT_FRAME_POINTER,
        }
    }
}

impl Cfa {
    /// The kind of rule and its operands. `None` if the operands do not fit.
    fn encode(self) -> Option<(u32, u32)> {
        let operands = |register: usize, second: u32, offset: i64| {
            Some((register as u32 & 15) << 14 | (second & 15) << 10 | words(offset, -512..512)? & 0x3ff)
        };
        Some(match self {
            Self::Register { register: STACK_POINTER, offset } => (FROM_SP, words(offset, 0..1 << 18)?),
            Self::Register { register: FRAME_POINTER, offset } => (FROM_BP, words(offset, 0..1 << 18)?),
            Self::Register { register, offset } => (FROM_REGISTER, operands(register, 0, offset)?),
            Self::WithReturnRegister { register, offset, return_address } => {
                (WITH_RETURN_REGISTER, operands(register, return_address as u32, offset)?)
            }
            Self::Stored { register, offset, addend } => (STORED, operands(register, words(addend, 0..16)?, offset)?),
            Self::StoredAfterArray { length, offset, addend } => {
                (STORED_AFTER_ARRAY, operands(length, words(addend, 0..16)?, offset)?)
            }
            Self::Linkage => (LINKAGE, 0),
        })
    }
}

impl Rule {
    /// Nothing is known, so the walk tries the frame pointer.
    pub const UNKNOWN: Self = Self(UNKNOWN << 28);
    /// The kernel's frame under a signal handler.
    pub const SIGNAL: Self = Self(SIGNAL << 28);
    /// The root of a stack.
    pub const OUTERMOST: Self = Self(OUTERMOST << 28);

    /// Makes a rule from the CFA and the places of the saved frame pointer and base pointer. A rule whose CFA does not
    /// fit becomes [`Self::UNKNOWN`].
    pub fn new(cfa: Cfa, bp: Saved, bx: Saved) -> Self {
        let with_saved =
            |(kind, operands): (u32, u32)| Self(kind << 28 | bp.encode() << 23 | bx.encode() << 18 | operands);
        cfa.encode().map_or(Self::UNKNOWN, with_saved)
    }

    /// The row of a module's table that applies this rule from `address` up to the next row.
    #[inline(always)]
    pub fn row_from(self, address: u32) -> u64 {
        (address as u64) << 32 | self.0 as u64
    }

    /// Returns the caller's registers. Their `ip` lies inside the instruction that the caller is executing, usually a
    /// call. `other_register` gives a register that is not among `at`, if its value in this frame is known.
    #[inline(always)]
    pub fn step(
        self,
        at: Registers,
        other_register: impl Fn(usize) -> Option<u64>,
        read: impl Fn(u64) -> Option<u64>,
    ) -> Option<Registers> {
        let kind = self.0 >> 28;
        if kind == SIGNAL {
            let saved = |slot: u64| read(at.sp.wrapping_add(slot));
            let (ip, sp) = (saved(SIGNAL_FRAME_IP)?, saved(SIGNAL_FRAME_SP)?);
            return Some(Registers { ip, sp, bp: saved(SIGNAL_FRAME_BP)?, bx: saved(SIGNAL_FRAME_BX)? });
        }
        let register = || match (self.0 >> 14 & 15) as usize {
            STACK_POINTER => Some(at.sp),
            FRAME_POINTER => Some(at.bp),
            BASE_POINTER => Some(at.bx),
            other => other_register(other),
        };
        let distance = u64::from(self.0 & 0x3ffff) * 8;
        let (second, offset) = (u64::from(self.0 >> 10 & 15), ((u64::from(self.0) << 54) as i64 >> 51) as u64);
        let frame = match kind {
            FROM_SP if distance != 0 => at.sp.wrapping_add(distance),
            FROM_BP => at.bp.wrapping_add(distance),
            UNKNOWN if at.bp >= at.sp && at.bp & 7 == 0 => at.bp.wrapping_add(16),
            LINKAGE => at.sp.wrapping_add(plt_frame_size(at.ip)),
            FROM_REGISTER | WITH_RETURN_REGISTER => register()?.wrapping_add(offset),
            STORED | STORED_AFTER_ARRAY => {
                let base = if kind == STORED { register()? } else { at.sp.wrapping_add(register()? << 3) };
                read(base.wrapping_add(offset))?.wrapping_add(second * 8)
            }
            _ => return None,
        };
        let return_address =
            if kind == WITH_RETURN_REGISTER { other_register(second as usize) } else { read(frame.wrapping_sub(8)) };
        let restore = |place: u32, present: u64| match place {
            UNCHANGED => Some(present),
            LOST => Some(0),
            _ => read(if place == AT_FRAME_POINTER { at.bp } else { frame.wrapping_sub(u64::from(place) * 8) }),
        };
        let bp = restore(if kind == UNKNOWN { AT_FRAME_POINTER } else { self.0 >> 23 & 31 }, at.bp)?;
        Some(Registers { ip: return_address?.checked_sub(1)?, sp: frame, bp, bx: restore(self.0 >> 18 & 31, at.bx)? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const R9: usize = 9;
    const R10: usize = 10;
    const R11: usize = 11;

    fn stack(address: u64) -> Option<u64> {
        [0xaa, 0x2000, 0x4005, 0x1010].get(address.checked_sub(0x1000)? as usize / 8).copied()
    }

    fn other_register(index: usize) -> Option<u64> {
        [(R9, 2), (R10, 0x1020), (R11, 0x4005)].iter().find(|(known, _)| *known == index).map(|(_, value)| *value)
    }

    #[test]
    fn every_kind_of_rule_finds_the_same_caller() {
        let at = Registers { ip: 0x7000, sp: 0x1000, bp: 0x1008, bx: 0x1028 };
        let caller = Registers { ip: 0x4004, sp: 0x1018, bp: 0x2000, bx: 0xaa };
        for cfa in [
            Cfa::Register { register: STACK_POINTER, offset: 24 },
            Cfa::Register { register: FRAME_POINTER, offset: 16 },
            Cfa::Register { register: BASE_POINTER, offset: -16 },
            Cfa::Register { register: R10, offset: -8 },
            Cfa::WithReturnRegister { register: STACK_POINTER, offset: 24, return_address: R11 },
            Cfa::Stored { register: R10, offset: -8, addend: 8 },
            Cfa::StoredAfterArray { length: R9, offset: 8, addend: 8 },
        ] {
            for bp in [Saved::BelowCfa(16), Saved::AtFramePointer] {
                let rule = Rule::new(cfa, bp, Saved::BelowCfa(24));
                assert_eq!(rule.step(at, other_register, stack), Some(caller), "{cfa:?}");
            }
        }
        assert_eq!(Rule::UNKNOWN.step(at, other_register, stack), Some(Registers { bx: at.bx, ..caller }));
    }

    #[test]
    fn the_walk_ends_at_unreadable_memory_at_an_unknown_register_and_at_the_outermost_frame() {
        let rule = |register, offset| Rule::new(Cfa::Register { register, offset }, Saved::Unchanged, Saved::Unchanged);
        let at = Registers { ip: 0x7000, sp: 0x1000, ..Registers::default() };
        for rule in [rule(STACK_POINTER, 800), rule(12, 0), Rule::OUTERMOST] {
            assert_eq!(rule.step(at, other_register, stack), None);
        }
        assert_eq!(rule(STACK_POINTER, 1 << 40), Rule::UNKNOWN);
    }
}
