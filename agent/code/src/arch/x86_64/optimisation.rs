//! Tells from a function's instructions whether it was compiled without optimisation.

use iced_x86::{FlowControl, InstructionInfoFactory, OpAccess, Register};

use super::{Body, instruction::is_write};

/// In unoptimised code, fewer than one jump target in this many uses a register that was set before the jump.
const TARGETS_PER_EXCEPTION: usize = 4;

impl Body {
    /// Whether the basic block at `address` reads a general register that an earlier block has set, other than the two
    /// that locate the frame.
    fn inherits_a_register(&self, address: u64) -> bool {
        let (mut factory, mut known) = (InstructionInfoFactory::new(), vec![Register::RSP, Register::RBP]);
        self.rest_of_block(address).iter().take_while(|next| next.flow_control() == FlowControl::Next).any(|next| {
            let used = factory.info(next).used_registers().iter().filter(|used| used.register().is_gpr());
            let used: Vec<_> = used.map(|used| (used.register().full_register(), used.access())).collect();
            let inherits = used.iter().any(|(register, access)| {
                matches!(access, OpAccess::Read | OpAccess::ReadWrite) && !known.contains(register)
            });
            known.extend(used.iter().filter(|(_, access)| is_write(*access)).map(|(register, _)| register));
            inherits
        })
    }

    /// Without optimisation, compilers keep every variable on the stack from one statement to the next, so hardly any
    /// value crosses a jump in a register. A function without jumps counts as optimised, for lack of evidence.
    pub fn is_unoptimised(&self) -> bool {
        let targets: Vec<u64> = self.jump_targets.iter().copied().filter(|&at| self.index_of(at).is_some()).collect();
        targets.iter().filter(|&&at| self.inherits_a_register(at)).count() * TARGETS_PER_EXCEPTION < targets.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_is_unoptimised_if_its_counter_lives_on_the_stack() {
        // again: mov eax, [rbp - 4]; add eax, 1; mov [rbp - 4], eax; jne again
        assert!(Body::decode(0, &[0x8b, 0x45, 0xfc, 0x83, 0xc0, 1, 0x89, 0x45, 0xfc, 0x75, 0xf5]).is_unoptimised());
        // again: add eax, 1; mov [rbp - 4], eax; jne again
        assert!(!Body::decode(0, &[0x83, 0xc0, 1, 0x89, 0x45, 0xfc, 0x75, 0xf8]).is_unoptimised());
        assert!(!Body::decode(0, &[0xc3]).is_unoptimised());
    }
}
