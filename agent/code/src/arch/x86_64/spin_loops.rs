//! Recognises spin loops, which only wait for another thread to write to memory.

use std::{collections::HashSet, ops::Range};

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};

use super::{Body, instruction::jump_target};

/// A loop with more instructions than this is taken to do work.
const MAX_INSTRUCTIONS: usize = 16;

impl Body {
    /// The addresses of each spin loop.
    pub fn spin_loops(&self) -> Vec<Range<u64>> {
        let closed_by = |(last, jump): (usize, &Instruction)| {
            let first = self.index_of(jump_target(jump)?)?;
            let instructions =
                self.instructions.get(first..=last).filter(|all| (1..=MAX_INSTRUCTIONS).contains(&all.len()))?;
            only_waits(instructions).then(|| instructions[0].ip()..jump.next_ip())
        };
        self.instructions.iter().enumerate().filter_map(closed_by).collect()
    }
}

/// Whether the loop made of `instructions` does nothing but poll memory. Such a loop may load, compare and branch, and
/// may count its tries if it also has a `pause`. One comparison must be between a word at a fixed address and something
/// that the loop does not change.
fn only_waits(instructions: &[Instruction]) -> bool {
    let mut factory = InstructionInfoFactory::new();
    let has_pause = instructions.iter().any(|instruction| instruction.mnemonic() == Mnemonic::Pause);
    let (mut loaded, mut counters) = (HashSet::new(), HashSet::new());
    for instruction in instructions {
        let written = (instruction.op0_kind() == OpKind::Register).then(|| instruction.op0_register().full_register());
        let loads = instruction.op1_kind() == OpKind::Memory;
        match (instruction.mnemonic(), written) {
            (Mnemonic::Pause | Mnemonic::Nop | Mnemonic::Cmp | Mnemonic::Test, _) => {}
            _ if matches!(
                instruction.flow_control(),
                FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch
            ) => {}
            (Mnemonic::Mov | Mnemonic::Movzx | Mnemonic::Movsxd, Some(register)) if loads => {
                loaded.insert(register);
            }
            (Mnemonic::Add | Mnemonic::Sub | Mnemonic::Inc | Mnemonic::Dec, Some(register)) if has_pause && !loads => {
                counters.insert(register);
            }
            _ => return false,
        }
    }

    let mut is_polling = false;
    for instruction in instructions.iter().filter(|instruction| instruction.mnemonic() != Mnemonic::Nop) {
        let info = factory.info(instruction);
        let changes = |register: Register| {
            loaded.contains(&register.full_register()) || counters.contains(&register.full_register())
        };
        if info.used_memory().iter().any(|memory| changes(memory.base()) || changes(memory.index())) {
            return false;
        }
        let reads_any = |set: &HashSet<Register>| {
            info.used_registers()
                .iter()
                .any(|used| used.access() == OpAccess::Read && set.contains(&used.register().full_register()))
        };
        let compares = matches!(instruction.mnemonic(), Mnemonic::Cmp | Mnemonic::Test);
        is_polling |= compares && (reads_any(&loaded) || !info.used_memory().is_empty()) && !reads_any(&counters);
    }
    is_polling
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spins(bytes: &[u8]) -> bool {
        !Body::decode(0x100, bytes).spin_loops().is_empty()
    }

    #[test]
    fn polling_one_word_is_waiting_but_walking_memory_or_counting_is_work() {
        // again: mov rax, [rdi]; cmp rax, rsi; jb again
        assert!(spins(&[0x48, 0x8b, 0x07, 0x48, 0x39, 0xf0, 0x72, 0xf8]));
        // again: pause; inc rdx; cmp [rdi], esi; je again
        assert!(spins(&[0xf3, 0x90, 0x48, 0xff, 0xc2, 0x39, 0x37, 0x74, 0xf7]));
        // again: mov rax, [rax]; test rax, rax; jne again
        assert!(!spins(&[0x48, 0x8b, 0x00, 0x48, 0x85, 0xc0, 0x75, 0xf8]));
        // again: pause; inc rdx; cmp [rdi], rdx; jne again
        assert!(!spins(&[0xf3, 0x90, 0x48, 0xff, 0xc2, 0x48, 0x39, 0x17, 0x75, 0xf6]));
    }
}
