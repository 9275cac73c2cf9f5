//! How the general registers are numbered, in instruction encodings and in DWARF.

/// The values of the general registers, in the order of their encoding.
pub type Registers = [u64; 16];

/// The general registers and the return address.
pub const DWARF_REGISTER_COUNT: usize = 17;
pub const DWARF_STACK_POINTER: usize = 7;
/// The column of call frame information that holds the return address.
pub const DWARF_RETURN_ADDRESS: usize = 16;
/// `rbx`, `rbp` and `r12` to `r15`.
pub const DWARF_CALLEE_SAVED: [usize; 6] = [3, 6, 12, 13, 14, 15];

/// The encoding of each of the first eight DWARF registers. From `r8` on, the two numberings agree.
const ENCODING_BY_DWARF_NUMBER: [usize; 8] = [0, 2, 1, 3, 6, 7, 5, 4];

/// The value of the register that DWARF calls `number`. The return address column gives `ip`.
pub fn dwarf_register_value(number: usize, ip: u64, registers: &Registers) -> u64 {
    let encoding = ENCODING_BY_DWARF_NUMBER.get(number).copied().unwrap_or(number);
    registers.get(encoding).copied().unwrap_or(ip)
}
