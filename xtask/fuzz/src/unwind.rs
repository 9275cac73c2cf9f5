//! The `unwind` target: builds unwind rows from call frame information, and steps to a caller's frame with them.
//!
//! An input is an ELF file. The seeds hold little but their unwind tables, so that most mutations land in those.

use std::hint::black_box;

use rprofd_code::data::FrameRegisters;
use rprofd_shared::unwind::{Registers, Rule};

/// How many rows of one table are stepped with. They are spread over the table.
const MAX_STEPPED_ROWS: usize = 16;
/// The values that the stack and frame pointers start with: a usual one, and both ends of the address space.
const STACK_ADDRESSES: [u64; 3] = [0x7ffc_0000_1000, 0, u64::MAX - 7];

pub fn build_and_step(input: &[u8]) {
    let Some(module) = crate::elf::open(input.to_vec()) else { return };
    let rows = module.unwind_rows();
    // The eBPF stack walker finds a row by binary search.
    assert!(rows.is_sorted_by(|a, b| a >> 32 < b >> 32), "the rows are not in order of address");

    // The input doubles as the memory of the process.
    let read = |address: u64| Some(u64::from_le_bytes(*input[address as usize % input.len()..].first_chunk()?));
    for row in rows.iter().step_by(rows.len() / MAX_STEPPED_ROWS + 1) {
        let (ip, rule) = (row >> 32, Rule(*row as u32));
        black_box(module.function_at(ip));
        for address in STACK_ADDRESSES {
            black_box(rule.step(Registers { ip, sp: address, bp: address, bx: address }, |_| Some(address), read));
            let registers = FrameRegisters::new(ip, &std::array::from_fn(|_| address));
            black_box(module.unwind_frame(&registers, ip, 0, false, &read));
        }
    }
}
