//! Finds the static counter pointer of a `coz.h` macro, and checks that the macro's code uses it safely.

use std::collections::BTreeSet;

use iced_x86::{Code, Instruction};

use super::{
    Body,
    instruction::{is_store, static_operand},
};
use crate::marks::CozCounter;

/// The counter of the macro whose flag is at `initialized_flag`, with no count word assigned yet.
///
/// The macro stores its pointer right before or after it stores its flag. Unoptimised code loads the pointer again
/// after testing it, and would crash if the pointer were reset in between, so such code gets no counter.
pub fn find_counter(body: &Body, initialized_flag: u64) -> Option<CozCounter> {
    let stored = |instruction: &Instruction, size| static_operand(instruction, size).filter(|_| is_store(instruction));
    let neighbours = body.instructions.windows(2).flat_map(|pair| [(&pair[0], &pair[1]), (&pair[1], &pair[0])]);
    let beside_flag = neighbours.filter(|(store, _)| stored(store, 1) == Some(initialized_flag));
    let mut pointers: BTreeSet<u64> = beside_flag.filter_map(|(_, neighbour)| stored(neighbour, 8)).collect();
    let counter_pointer = pointers.pop_first().filter(|_| pointers.is_empty())?;

    let reads_pointer =
        |instruction: &Instruction| static_operand(instruction, 8) == Some(counter_pointer) && !is_store(instruction);
    let reads: Vec<usize> =
        (0..body.instructions.len()).filter(|&index| reads_pointer(&body.instructions[index])).collect();
    let is_safe = !reads.is_empty() && reads.iter().all(|&index| is_tested_and_incremented(body, index));
    is_safe.then_some(CozCounter { initialized_flag, counter_pointer, count_word: 0 })
}

/// Whether the instruction at `index` loads a pointer that is tested for null and then used for one atomic increment.
fn is_tested_and_incremented(body: &Body, index: usize) -> bool {
    let code = &body.instructions;
    if code[index].code() != Code::Mov_r64_rm64 {
        return false;
    }
    let register = code[index].op0_register();
    let skip_jump =
        |next: usize| if code[next].is_jmp_short_or_near() { body.successors(next).next() } else { Some(next) };
    let after = |index: usize| body.successors(index).filter_map(skip_jump);
    let tests = |instruction: &Instruction| {
        instruction.code() == Code::Test_rm64_r64
            && [instruction.op0_register(), instruction.op1_register()] == [register; 2]
    };
    let increments = |instruction: &Instruction| {
        instruction.has_lock_prefix()
            && instruction.memory_base() == register
            && instruction.memory_displacement64() == 0
    };
    let Some(test) = after(index).find(|&next| tests(&code[next])) else { return false };
    let Some(branch) = after(test).find(|&next| code[next].is_jcc_short_or_near()) else { return false };
    after(branch).any(|next| increments(&code[next]))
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
        let pointer =
            |parts: &[&[u8]]| Some(find_counter(&Body::decode(0x100, &parts.concat()), 0x208)?.counter_pointer);
        assert_eq!(pointer(&[start, increment]), Some(0x200));
        assert_eq!(pointer(&[start, reload, increment]), None);
    }
}
