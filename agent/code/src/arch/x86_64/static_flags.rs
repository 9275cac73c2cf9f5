//! Finds how a function uses static variables.

use std::{collections::BTreeSet, ops::Range};

use iced_x86::{Code, Mnemonic};

use super::{
    Body,
    instruction::{is_store, static_operand},
};

impl Body {
    /// The addresses of the static variables that the function accesses as single bytes.
    pub fn static_flags(&self) -> BTreeSet<u64> {
        self.instructions.iter().filter_map(|instruction| static_operand(instruction, 1)).collect()
    }

    /// The addresses of the function's first instruction after any `endbr64`, if that only loads or compares a static
    /// variable. Such an instruction can be run a second time.
    pub fn leading_static_read(&self) -> Option<Range<u64>> {
        let first = self.instructions.iter().find(|instruction| instruction.code() != Code::Endbr64)?;
        let only_reads =
            matches!(first.mnemonic(), Mnemonic::Mov | Mnemonic::Movzx | Mnemonic::Cmp) && !is_store(first);
        (only_reads && first.is_ip_rel_memory_operand()).then(|| first.ip()..first.next_ip())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_is_told_from_a_pointer() {
        // cmp qword [0x208], 0; cmp byte [0x30f], 0
        let code = b"\x48\x83\x3d\x00\x01\x00\x00\x00\x80\x3d\x00\x02\x00\x00\x00";
        assert_eq!(Body::decode(0x100, code).static_flags(), BTreeSet::from([0x30f]));
    }

    #[test]
    fn only_a_read_can_be_run_again() {
        // mov rax, [rip], and mov [rip], rax
        let [load, store] = [b"\x48\x8b\x05\0\0\0\0", b"\x48\x89\x05\0\0\0\0"].map(|code| Body::decode(0x100, code));
        assert_eq!([load, store].map(|body| body.leading_static_read()), [Some(0x100..0x107), None]);
    }
}
