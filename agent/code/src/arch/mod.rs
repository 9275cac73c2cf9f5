//! Everything that depends on the instruction set: decoding, instruction patterns and register numbers.
//!
//! A port to another architecture provides the items below. It also provides the methods of [`Body`] that are `pub`,
//! and the methods that `x86_64` adds to [`crate::Module`].

mod x86_64;

pub use self::x86_64::{
    ARCH_NAME, Body, BranchCondition, CodeOrigin, DWARF_CALLEE_SAVED, DWARF_REGISTER_COUNT, DWARF_RETURN_ADDRESS,
    DWARF_STACK_POINTER, ELF_MACHINE, PAGE_SIZE, Registers, USDT_NOP_PREFIX_LEN, coz_header_marks,
    dwarf_register_value, go_unwind_rule, is_usdt_nop, unwind_rule,
};
