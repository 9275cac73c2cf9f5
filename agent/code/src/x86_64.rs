//! The decoded instructions of one function, and what its control flow tells.

use std::collections::{HashMap, HashSet};

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpAccess, OpKind};

pub struct Body {
    pub instructions: Vec<Instruction>,
    /// Where its jumps lead.
    pub targets: HashSet<u64>,
    /// By the index of a jump through a table, the indices that it leads to.
    pub cases: HashMap<usize, Vec<usize>>,
}

/// Where a direct jump or call leads.
pub fn target(instruction: &Instruction) -> Option<u64> {
    (instruction.op0_kind() == OpKind::NearBranch64).then(|| instruction.near_branch_target())
}

pub fn is_call(instruction: &Instruction) -> bool {
    matches!(instruction.flow_control(), FlowControl::Call | FlowControl::IndirectCall)
}

pub fn is_store(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Mov && instruction.op0_kind() == OpKind::Memory
}

pub fn is_write(access: OpAccess) -> bool {
    matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

/// The address of the static variable of `size` bytes that an instruction touches.
pub fn static_operand(instruction: &Instruction, size: usize) -> Option<u64> {
    (instruction.is_ip_rel_memory_operand() && instruction.memory_size().size() == size)
        .then(|| instruction.ip_rel_memory_address())
}

/// A uprobe on one of these costs one trap. On anything else the kernel also single-steps, at many times the cost.
/// Long `nop`s are left out because newer kernels rewrite them to a call, which overwrites the red zone.
pub fn is_emulated(instruction: &Instruction) -> bool {
    match instruction.code() {
        Code::Nopd => instruction.len() == 1,
        Code::Push_r64 | Code::Call_rel32_64 | Code::Jmp_rel8_64 | Code::Jmp_rel32_64 => true,
        _ => instruction.is_jcc_short_or_near(),
    }
}

impl Body {
    /// Decoding stops at the first bytes that are no instruction, since nothing after them can be trusted to be one.
    pub fn decode(start: u64, bytes: &[u8]) -> Self {
        let decoder = Decoder::with_ip(64, bytes, start, DecoderOptions::NONE);
        let instructions: Vec<_> = decoder.into_iter().take_while(|instruction| !instruction.is_invalid()).collect();
        let targets = instructions.iter().filter(|instruction| !is_call(instruction)).filter_map(target).collect();
        Self { instructions, targets, cases: HashMap::new() }
    }

    pub fn index(&self, address: u64) -> Option<usize> {
        self.instructions.binary_search_by_key(&address, Instruction::ip).ok()
    }

    /// The instructions that run exactly as often as the one at `address`, from that one on.
    pub fn block(&self, address: u64) -> &[Instruction] {
        let rest = self.index(address).map_or(&[][..], |index| &self.instructions[index..]);
        let ends =
            |last: &Instruction| last.flow_control() != FlowControl::Next || self.targets.contains(&last.next_ip());
        &rest[..rest.iter().position(ends).map_or(rest.len(), |last| last + 1)]
    }

    /// The cheapest place for a probe that counts the executions of `address`, if an instruction starts there.
    pub fn cheap_site(&self, address: u64) -> Option<u64> {
        let block = self.block(address);
        block.iter().find(|instruction| is_emulated(instruction)).or(block.first()).map(Instruction::ip)
    }

    pub fn is_cheap(&self, address: u64) -> bool {
        self.index(address).is_some_and(|index| is_emulated(&self.instructions[index]))
    }

    /// A site for the function's entry, at a place where the arguments are still in their registers.
    pub fn argument_site(&self) -> Option<u64> {
        let entry = self.instructions.first()?;
        let after_marker = self.instructions.get(1).filter(|next| entry.code() == Code::Endbr64 && is_emulated(next));
        Some(after_marker.unwrap_or(entry).ip())
    }

    /// The direct calls, each with where it leads.
    pub fn calls(&self) -> impl Iterator<Item = (&Instruction, u64)> {
        self.instructions
            .iter()
            .filter(|instruction| is_call(instruction))
            .filter_map(|call| Some((call, target(call)?)))
    }

    /// The jump with which the function hands over to another, if that is all it does.
    pub fn sole_tail_call(&self) -> Option<u64> {
        let last = self.block(self.instructions.first()?.ip()).last()?;
        (last.flow_control() == FlowControl::UnconditionalBranch && self.index(target(last)?).is_none())
            .then(|| last.ip())
    }

    /// The instructions that can follow the one at `index`.
    pub fn successors(&self, index: usize) -> impl Iterator<Item = usize> {
        use FlowControl::{Exception, IndirectBranch, Return, UnconditionalBranch};
        let instruction = &self.instructions[index];
        let falls_through =
            !matches!(instruction.flow_control(), UnconditionalBranch | IndirectBranch | Return | Exception);
        let next = Some(index + 1).filter(|&next| falls_through && next < self.instructions.len());
        next.into_iter()
            .chain(target(instruction).filter(|_| !is_call(instruction)).and_then(|target| self.index(target)))
            .chain(self.cases.get(&index).into_iter().flatten().copied())
    }

    /// Whether the instruction that covers `address` can run more than once in one call.
    pub fn is_in_loop(&self, address: u64) -> bool {
        let after = self.instructions.partition_point(|instruction| instruction.ip() <= address);
        let Some(start) = after.checked_sub(1) else { return false };
        let mut seen = vec![false; self.instructions.len()];
        let mut pending: Vec<usize> = self.successors(start).collect();
        while let Some(index) = pending.pop() {
            if !std::mem::replace(&mut seen[index], true) {
                pending.extend(self.successors(index));
            }
        }
        seen[start]
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn a_probe_moves_to_an_emulated_instruction_but_never_into_a_loop() {
        // endbr64; push rbx; ret
        assert_eq!(Body::decode(0x100, &[0xf3, 0x0f, 0x1e, 0xfa, 0x53, 0xc3]).cheap_site(0x100), Some(0x104));
        // xor eax, eax; again: inc eax; jne again; ret
        let looping = Body::decode(0x100, &[0x31, 0xc0, 0xff, 0xc0, 0x75, 0xfc, 0xc3]);
        assert_eq!(looping.cheap_site(0x100), Some(0x100));
        assert_eq!(looping.cheap_site(0x102), Some(0x104));
        assert_eq!(looping.cheap_site(0x101), None);
        assert!(looping.is_in_loop(0x103) && !looping.is_in_loop(0x100) && !looping.is_in_loop(0x106));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..Default::default() })]

        #[test]
        fn a_site_always_starts_an_instruction(bytes in prop::collection::vec(any::<u8>(), 0..200), address in 0..200u64) {
            let body = Body::decode(0, &bytes);
            let site = body.cheap_site(address);
            prop_assert_eq!(site.is_some(), body.index(address).is_some());
            prop_assert!(site.is_none_or(|site| site >= address && body.index(site).is_some()));
        }
    }
}
