//! The static variables of a `coz.h` macro, through which it can be made to count its own visits.

use std::{collections::BTreeSet, ops::Range};

use iced_x86::{Code, Instruction};
use serde::{Deserialize, Serialize};

use super::Mark;
use crate::x86_64::{Body, is_store, static_operand};

/// Each counter gets a cache line.
const STRIDE: u64 = 64;

#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Counter {
    /// While this byte is clear, the next visit resets the pointer.
    pub flag: u64,
    /// If this is not null, each visit increments the word that it points to.
    pub pointer: u64,
    /// A writable word that belongs to no variable.
    pub spare: u64,
}

impl Counter {
    /// The pointer is stored next to the flag. Unoptimised code loads it again after testing it, and would crash if
    /// it were reset in between, so that has no counter.
    pub(super) fn behind(body: &Body, flag: u64) -> Option<Self> {
        let stored =
            |instruction: &Instruction, size| static_operand(instruction, size).filter(|_| is_store(instruction));
        let pairs = body.instructions.windows(2).flat_map(|pair| [(&pair[0], &pair[1]), (&pair[1], &pair[0])]);
        let beside_flag = pairs.filter(|(one, _)| stored(one, 1) == Some(flag));
        let mut pointers: BTreeSet<u64> = beside_flag.filter_map(|(_, other)| stored(other, 8)).collect();
        let pointer = pointers.pop_first().filter(|_| pointers.is_empty())?;

        let is_read = |one: &Instruction| static_operand(one, 8) == Some(pointer) && !is_store(one);
        let reads: Vec<usize> =
            (0..body.instructions.len()).filter(|&index| is_read(&body.instructions[index])).collect();
        let is_sound = !reads.is_empty() && reads.iter().all(|&index| tests_and_increments(body, index).is_some());
        is_sound.then_some(Self { flag, pointer, spare: 0 })
    }

    pub fn moved(self, bias: u64) -> Self {
        let [flag, pointer, spare] = [self.flag, self.pointer, self.spare].map(|address| address.wrapping_add(bias));
        Self { flag, pointer, spare }
    }
}

/// Whether the instruction at `index` loads a register that is tested and then used for nothing but one increment.
fn tests_and_increments(body: &Body, index: usize) -> Option<()> {
    let load = Some(&body.instructions[index]).filter(|load| load.code() == Code::Mov_r64_rm64)?;
    let register = load.op0_register();
    let after = |index: usize| {
        let next = body.successors(index);
        next.flat_map(|next| {
            if body.instructions[next].is_jmp_short_or_near() { body.successors(next).next() } else { Some(next) }
        })
    };
    let test = after(index).find(|&next| {
        let test = &body.instructions[next];
        test.code() == Code::Test_rm64_r64 && [test.op0_register(), test.op1_register()] == [register; 2]
    })?;
    let branch = after(test).find(|&next| body.instructions[next].is_jcc_short_or_near())?;
    let increments =
        |one: &Instruction| one.has_lock_prefix() && one.memory_base() == register && one.memory_displacement64() == 0;
    after(branch).any(|next| increments(&body.instructions[next])).then_some(())
}

/// Gives each counter a place in `spare`, the same one every time. Those that find no room are dropped.
pub(super) fn allot(marks: &mut [Mark], spare: &Range<u64>) {
    let pointers: BTreeSet<u64> = marks.iter().filter_map(|mark| Some(mark.counter?.pointer)).collect();
    let pointers: Vec<u64> = pointers.into_iter().collect();
    for mark in marks {
        mark.counter = mark.counter.and_then(|counter| {
            let below_end = STRIDE * (1 + pointers.binary_search(&counter.pointer).ok()? as u64);
            Some(Counter { spare: spare.end.checked_sub(below_end).filter(|place| spare.contains(place))?, ..counter })
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pointer_that_is_loaded_twice_is_left_alone() {
        // mov [0x200], rax; mov byte [0x208], 1; mov rax, [0x200]; test rax, rax; je over
        let start =
            b"\x48\x89\x05\xf9\x00\x00\x00\xc6\x05\xfa\x00\x00\x00\x01\x48\x8b\x05\xeb\x00\x00\x00\x48\x85\xc0\x74\x05";
        // mov rax, [0x200], and lock add qword [rax], 1
        let (reload, increment) = (b"\x48\x8b\x05\xdf\x00\x00\x00", b"\xf0\x48\x83\x00\x01");
        let pointer = |parts: &[&[u8]]| Some(Counter::behind(&Body::decode(0x100, &parts.concat()), 0x208)?.pointer);
        assert_eq!(pointer(&[start, increment]), Some(0x200));
        assert_eq!(pointer(&[start, reload, increment]), None);
    }
}
