//! Reads which implementations the resolver of an IFUNC symbol chooses from.

use std::collections::BTreeSet;

use iced_x86::{FlowControl, Instruction, Mnemonic};

use super::Body;

impl Body {
    /// The constants that a resolver loads, which include the entry of each implementation. `None` if the resolver
    /// calls through a pointer, as glibc does to look an implementation up in the vDSO.
    pub fn resolver_choices(&self) -> Option<BTreeSet<u64>> {
        let constant = |instruction: &Instruction| match instruction.mnemonic() {
            Mnemonic::Lea if instruction.is_ip_rel_memory_operand() => Some(instruction.ip_rel_memory_address()),
            Mnemonic::Mov => instruction.try_immediate(1).ok(),
            _ => None,
        };
        let is_self_contained = self.instructions.iter().all(|call| call.flow_control() != FlowControl::IndirectCall);
        is_self_contained.then(|| self.instructions.iter().filter_map(constant).collect())
    }
}
