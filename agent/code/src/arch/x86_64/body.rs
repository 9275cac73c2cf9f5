//! The decoded instructions of one function, and the control flow between them.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
};

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction};

use super::instruction::{branch_target, is_call, is_emulated, is_probeable, jump_target};

/// The decoded code of one function. An *index* is a position in its list of instructions.
pub struct Body {
    pub(super) instructions: Vec<Instruction>,
    /// The addresses that the function's jumps lead to.
    pub(super) jump_targets: HashSet<u64>,
    /// For the index of each jump through a table, the indices that the jump can lead to.
    pub(super) switch_cases: HashMap<usize, Vec<usize>>,
    /// Whether probe sites are kept off `call` instructions.
    avoids_calls: bool,
}

impl Body {
    /// Decodes `bytes`, which are loaded at `start`. Decoding stops at the first bytes that are not an instruction,
    /// since nothing after them can be trusted to be one.
    pub fn decode(start: u64, bytes: &[u8]) -> Self {
        let decoder = Decoder::with_ip(64, bytes, start, DecoderOptions::NONE);
        let instructions: Vec<_> = decoder.into_iter().take_while(|instruction| !instruction.is_invalid()).collect();
        let jump_targets = instructions.iter().filter_map(jump_target).collect();
        Self { instructions, jump_targets, switch_cases: HashMap::new(), avoids_calls: false }
    }

    /// Keeps probe sites off `call` instructions if `avoids_calls` is set, as some kernels need for a shadow stack.
    pub fn avoiding_calls(self, avoids_calls: bool) -> Self {
        Self { avoids_calls, ..self }
    }

    /// Whether a probe may go on an instruction of this function.
    pub(super) fn can_probe(&self, instruction: &Instruction) -> bool {
        is_probeable(instruction) && !(self.avoids_calls && is_call(instruction))
    }

    /// Whether a probe may go on an instruction of this function, and costs no single step there.
    pub(super) fn is_cheap_to_probe(&self, instruction: &Instruction) -> bool {
        is_emulated(instruction) && self.can_probe(instruction)
    }

    /// Whether the first instruction is a `call`.
    pub fn starts_with_call(&self) -> bool {
        self.instructions.first().is_some_and(is_call)
    }

    /// The index of the instruction that starts at `address`.
    pub(super) fn index_of(&self, address: u64) -> Option<usize> {
        self.instructions.binary_search_by_key(&address, Instruction::ip).ok()
    }

    /// The addresses that the instruction at `index` covers.
    pub fn addresses_of(&self, index: usize) -> Range<u64> {
        self.instructions[index].ip()..self.instructions[index].next_ip()
    }

    /// Whether decoding reached exactly `end`, so that no code before that address is unknown.
    pub(super) fn is_decoded_up_to(&self, end: u64) -> bool {
        self.instructions.last().is_some_and(|last| last.next_ip() == end)
    }

    /// The instructions from `address` to the end of its basic block, which all run equally often.
    pub(super) fn rest_of_block(&self, address: u64) -> &[Instruction] {
        let rest = self.index_of(address).map_or(&[][..], |index| &self.instructions[index..]);
        let ends_block = |last: &Instruction| {
            last.flow_control() != FlowControl::Next || self.jump_targets.contains(&last.next_ip())
        };
        &rest[..rest.iter().position(ends_block).map_or(rest.len(), |last| last + 1)]
    }

    /// The cheapest probe site that counts the executions of `address`, if an instruction starts at `address`.
    pub fn cheapest_site(&self, address: u64) -> Option<u64> {
        let block = self.rest_of_block(address);
        let cheap = block.iter().find(|instruction| self.is_cheap_to_probe(instruction));
        cheap.or(block.iter().find(|instruction| self.can_probe(instruction))).or(block.first()).map(Instruction::ip)
    }

    /// Whether an instruction starts at `address`, and the kernel emulates it under a uprobe.
    pub fn is_emulated_at(&self, address: u64) -> bool {
        self.index_of(address).is_some_and(|index| is_emulated(&self.instructions[index]))
    }

    /// The direct calls: for each, the addresses of the call instruction and the address that it calls.
    pub fn direct_calls(&self) -> impl Iterator<Item = (Range<u64>, u64)> {
        let calls = self.instructions.iter().filter(|instruction| is_call(instruction));
        calls.filter_map(|call| Some((call.ip()..call.next_ip(), branch_target(call)?)))
    }

    /// The address of the jump to another function with which the function's first basic block ends, if it does.
    pub fn sole_tail_call(&self) -> Option<u64> {
        let last = self.rest_of_block(self.instructions.first()?.ip()).last()?;
        (last.flow_control() == FlowControl::UnconditionalBranch && self.index_of(branch_target(last)?).is_none())
            .then(|| last.ip())
    }

    /// The indices of the instructions that can run right after the one at `index`.
    pub(super) fn successors(&self, index: usize) -> impl Iterator<Item = usize> {
        use FlowControl::{Exception, IndirectBranch, Return, UnconditionalBranch};
        let instruction = &self.instructions[index];
        let falls_through =
            !matches!(instruction.flow_control(), UnconditionalBranch | IndirectBranch | Return | Exception);
        let next = Some(index + 1).filter(|&next| falls_through && next < self.instructions.len());
        next.into_iter()
            .chain(jump_target(instruction).and_then(|target| self.index_of(target)))
            .chain(self.switch_cases.get(&index).into_iter().flatten().copied())
    }

    /// Whether the instruction that covers `address` can run more than once in one call.
    pub fn is_in_loop(&self, address: u64) -> bool {
        let after = self.instructions.partition_point(|instruction| instruction.ip() <= address);
        after.checked_sub(1).is_some_and(|start| self.can_repeat(start, None))
    }

    /// The addresses at which a sample can find a thread that is paying for a probe at `site`: the site, the byte after
    /// its breakpoint, and each instruction that the thread may go on at. Of the last, one that repeats without the probe
    /// is left out, since its samples are mostly the program's own. One in another function is always listed.
    pub fn addresses_of_probe(&self, site: u64) -> Vec<u64> {
        let Some(index) = self.index_of(site) else { return Vec::new() };
        let instruction = &self.instructions[index];
        let inner = self.successors(index).filter(|&next| !is_call(instruction) && !self.can_repeat(next, Some(index)));
        let outer = branch_target(instruction).filter(|&target| self.index_of(target).is_none());
        let own = (site..instruction.next_ip()).take(2);
        own.chain(inner.map(|next| self.instructions[next].ip())).chain(outer).collect()
    }

    /// Whether the instruction at the index `start` can be reached from itself, without passing the one at `avoided`.
    fn can_repeat(&self, start: usize, avoided: Option<usize>) -> bool {
        let mut seen = vec![false; self.instructions.len()];
        let mut pending: Vec<usize> = self.successors(start).collect();
        while let Some(index) = pending.pop() {
            if Some(index) != avoided && !std::mem::replace(&mut seen[index], true) {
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
    fn a_probe_is_paid_for_at_the_next_instruction_unless_that_is_in_a_loop_of_its_own() {
        // xor eax, eax; again: inc eax; jne again; ret
        let looping = Body::decode(0x100, &[0x31, 0xc0, 0xff, 0xc0, 0x75, 0xfc, 0xc3]);
        assert_eq!(looping.addresses_of_probe(0x100), [0x100, 0x101]);
        assert_eq!(looping.addresses_of_probe(0x104), [0x104, 0x105, 0x106, 0x102]);
        // push rbx; call 0x116; ret
        let calling = Body::decode(0x100, &[0x53, 0xe8, 0x10, 0, 0, 0, 0xc3]);
        assert_eq!(
            [0x100, 0x101].map(|site| calling.addresses_of_probe(site)),
            [&[0x100, 0x101][..], &[0x101, 0x102, 0x116]]
        );
    }

    #[test]
    fn a_probe_moves_to_an_emulated_instruction_but_never_into_a_loop() {
        // endbr64; push rbx; ret
        assert_eq!(Body::decode(0x100, &[0xf3, 0x0f, 0x1e, 0xfa, 0x53, 0xc3]).cheapest_site(0x100), Some(0x104));
        // xor eax, eax; again: inc eax; jne again; ret
        let looping = Body::decode(0x100, &[0x31, 0xc0, 0xff, 0xc0, 0x75, 0xfc, 0xc3]);
        assert_eq!(looping.cheapest_site(0x100), Some(0x100));
        assert_eq!(looping.cheapest_site(0x102), Some(0x104));
        assert_eq!(looping.cheapest_site(0x101), None);
        assert!(looping.is_in_loop(0x103) && !looping.is_in_loop(0x100) && !looping.is_in_loop(0x106));
    }

    #[test]
    fn a_probe_can_be_kept_off_a_call() {
        // sub rsp, 8; call next; ret
        let body = |avoids| Body::decode(0, &[0x48, 0x83, 0xec, 8, 0xe8, 0, 0, 0, 0, 0xc3]).avoiding_calls(avoids);
        assert_eq!((body(false).cheapest_site(0), body(true).cheapest_site(0)), (Some(4), Some(0)));
        assert_eq!(body(true).entry_probe().map(|probe| probe.address), Some(0));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..Default::default() })]

        #[test]
        fn a_site_always_starts_an_instruction(bytes in prop::collection::vec(any::<u8>(), 0..200), address in 0..200u64) {
            let body = Body::decode(0, &bytes);
            let site = body.cheapest_site(address);
            prop_assert_eq!(site.is_some(), body.index_of(address).is_some());
            prop_assert!(site.is_none_or(|site| site >= address && body.index_of(site).is_some()));
        }
    }
}
