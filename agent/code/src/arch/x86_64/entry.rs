//! Chooses the probe site for a function's entry from the instructions of its prologue.

use iced_x86::{Code, Instruction, InstructionInfoFactory, Register};

use super::{
    Body, RETURN_ADDRESS_SIZE,
    instruction::{is_call, is_emulated, is_write, probe_at, stack_growth},
};
use crate::trace_probes::{TraceEvent, TraceProbe};

/// The registers in which the System V ABI passes integer arguments, in order.
const ARGUMENT_REGISTERS: [Register; 6] =
    [Register::RDI, Register::RSI, Register::RDX, Register::RCX, Register::R8, Register::R9];

/// An instruction that runs exactly once at the start of each call.
#[derive(Clone, Copy)]
struct EntrySite<'a> {
    instruction: &'a Instruction,
    /// How far the CFA is above the stack pointer before the instruction runs.
    cfa_offset: u64,
}

impl EntrySite<'_> {
    /// A return probe can be placed only while the return address is on top of the stack.
    fn allows_return_probe(&self) -> bool {
        self.cfa_offset == RETURN_ADDRESS_SIZE
    }
}

impl Body {
    /// The first of the sites whose probes cost the least.
    fn cheapest<'a>(&self, sites: Vec<EntrySite<'a>>) -> Option<EntrySite<'a>> {
        sites.into_iter().min_by_key(|&EntrySite { instruction, .. }| {
            (!self.can_probe(instruction), !is_emulated(instruction), instruction.code() == Code::Endbr64)
        })
    }

    /// The instructions of the first basic block, for as long as the stack pointer can be followed.
    fn entry_sites(&self) -> Vec<EntrySite<'_>> {
        let mut next_offset = Some(RETURN_ADDRESS_SIZE);
        let block = self.instructions.first().map_or(&[][..], |first| self.rest_of_block(first.ip()));
        let site = |instruction| {
            let cfa_offset = next_offset?;
            next_offset = stack_growth(instruction).and_then(|growth| cfa_offset.checked_add_signed(growth));
            Some(EntrySite { instruction, cfa_offset })
        };
        block.iter().map_while(site).collect()
    }

    /// The probe that reports the start of each call.
    pub fn entry_probe(&self) -> Option<TraceProbe> {
        let site = self.cheapest(self.entry_sites())?;
        Some(probe_at(site.instruction, TraceEvent::Enter(site.cfa_offset)))
    }

    /// A probe site for the function's entry at which all arguments are still in their registers.
    pub fn argument_site(&self) -> Option<u64> {
        let entry = self.instructions.first()?;
        let is_better = |next: &&Instruction| entry.code() == Code::Endbr64 && is_emulated(next) && !is_call(next);
        let after_endbr = self.instructions.get(1).filter(is_better);
        Some(after_endbr.unwrap_or(entry).ip())
    }

    /// See [`crate::Module::return_probe_site`].
    pub fn return_probe_site(&self, positions: &[u8]) -> Option<u64> {
        let mut factory = InstructionInfoFactory::new();
        let holds_wanted_argument = |register: Register| {
            (1..)
                .zip(ARGUMENT_REGISTERS)
                .any(|(position, argument)| argument == register && positions.contains(&position))
        };
        let mut sites = Vec::new();
        for site in self.entry_sites().into_iter().take_while(EntrySite::allows_return_probe) {
            // A probe fires before its instruction runs, so the first instruction to clobber an argument still serves.
            sites.push(site);
            let info = factory.info(site.instruction);
            let writes_memory = info.used_memory().iter().any(|memory| is_write(memory.access()));
            let mut written_registers = info.used_registers().iter().filter(|used| is_write(used.access()));
            if writes_memory || written_registers.any(|used| holds_wanted_argument(used.register().full_register())) {
                break;
            }
        }
        self.cheapest(sites).map(|site| site.instruction.ip())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cfa_offset_follows_the_prologue() {
        // sub rsp, 24; xor eax, eax; call next; ret
        let body = Body::decode(0, &[0x48, 0x83, 0xec, 24, 0x31, 0xc0, 0xe8, 0, 0, 0, 0, 0xc3]);
        assert_eq!(body.entry_probe().map(|probe| (probe.address, probe.event)), Some((6, TraceEvent::Enter(32))));
    }
}
