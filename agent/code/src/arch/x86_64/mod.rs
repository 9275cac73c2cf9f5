//! The analyses of x86-64 machine code.

mod access;
mod body;
mod callees;
mod callers;
mod condition;
mod coz_counter;
mod coz_header;
mod entry;
mod exits;
mod inferred_frames;
mod instruction;
mod jump_tables;
mod loop_probes;
mod nonlocal_exits;
mod optimisation;
mod registers;
mod resolver;
mod sampled_access;
mod spin_loops;
mod static_flags;
mod unwind;

pub use self::{
    body::Body,
    condition::BranchCondition,
    coz_header::coz_header_marks,
    inferred_frames::CodeOrigin,
    instruction::{USDT_NOP_PREFIX_LEN, is_usdt_nop},
    registers::{
        DWARF_CALLEE_SAVED, DWARF_REGISTER_COUNT, DWARF_RETURN_ADDRESS, DWARF_STACK_POINTER, Registers,
        dwarf_register_value,
    },
    unwind::{go_unwind_rule, unwind_rule},
};

/// The architecture, as error messages name it.
pub const ARCH_NAME: &str = "64-bit x86";
/// The `e_machine` of the ELF files that can be analysed.
pub const ELF_MACHINE: u16 = object::elf::EM_X86_64;
pub const PAGE_SIZE: u64 = 4096;

/// The bytes that `call` pushes. At a function's first instruction and at its `ret`, the CFA is this far above the
/// stack pointer.
const RETURN_ADDRESS_SIZE: u64 = 8;
