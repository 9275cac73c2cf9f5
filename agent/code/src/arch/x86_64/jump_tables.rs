//! Reads the jump tables that compilers make of `switch` statements.

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::Body;

/// How many instructions, back from a jump, are searched for the table lookup and its bounds check.
const MAX_LOOKBACK: usize = 12;
const MAX_CASES: u64 = 4096;
/// The most addresses that are tried as the table of one jump.
const MAX_TABLES_TRIED: usize = 4;

/// Takes an address and a length, and reads up to that many bytes of the module.
type ByteReader<'a> = &'a dyn Fn(u64, u64) -> Option<Vec<u8>>;

impl Body {
    /// Finds where each jump through a table can lead.
    pub fn resolve_jump_tables(&mut self, read: ByteReader) {
        let loads_address = |instruction: &Instruction| {
            instruction.mnemonic() == Mnemonic::Lea && instruction.is_ip_rel_memory_operand()
        };
        let address_loads: Vec<Instruction> = self.instructions.iter().copied().filter(loads_address).collect();
        for index in 0..self.instructions.len() {
            if self.instructions[index].flow_control() == FlowControl::IndirectBranch
                && let Some(cases) = self.cases_of(index, &address_loads, read)
            {
                self.jump_targets.extend(cases.iter().map(|&case| self.instructions[case].ip()));
                self.switch_cases.insert(index, cases);
            }
        }
    }

    /// The indices that the indirect jump at `index` can lead to, if it goes through a table. `address_loads` are all
    /// the `lea` instructions in the function that load a static address.
    fn cases_of(&self, index: usize, address_loads: &[Instruction], read: ByteReader) -> Option<Vec<usize>> {
        let jump = &self.instructions[index];
        let recent = || self.instructions[..=index].iter().rev().take(MAX_LOOKBACK);
        // The table's address is often loaded long before, outside a loop.
        let loaded_into = |registers: [Register; 2]| -> Vec<u64> {
            let (before, after) = address_loads.split_at(address_loads.partition_point(|lea| lea.ip() < jump.ip()));
            let loads = before.iter().rev().chain(after).filter(|lea| registers.contains(&lea.op0_register()));
            loads.map(Instruction::ip_rel_memory_address).take(MAX_TABLES_TRIED).collect()
        };
        let source = match jump.op0_kind() {
            OpKind::Register => {
                recent().skip(1).find(|instruction| instruction.op0_register() == jump.op0_register())?
            }
            _ => jump,
        };
        let (tables, entry_size) = match (source.mnemonic(), source.memory_index_scale(), source.memory_base()) {
            (Mnemonic::Add, ..) => (loaded_into([source.op0_register(), source.op1_register()]), 4),
            (_, 8, Register::None) => (vec![source.memory_displacement64()], 8),
            (_, 8, base) => (loaded_into([base; 2]), 8),
            _ => return None,
        };
        let last_case = recent().zip(recent().skip(1)).find_map(|(branch, test)| {
            let checks_bound = branch.mnemonic() == Mnemonic::Ja && test.mnemonic() == Mnemonic::Cmp;
            test.try_immediate(1).ok().filter(|&last| checks_bound && last < MAX_CASES)
        });
        tables.into_iter().find_map(|table| {
            let bytes = read(table, entry_size * last_case.map_or(MAX_CASES, |last| last + 1))?;
            let entries = bytes.chunks_exact(entry_size as usize).map(|entry| match entry.try_into() {
                Ok(offset) => self.index_of(table.wrapping_add_signed(i32::from_le_bytes(offset).into())),
                Err(_) => self.index_of(u64::from_le_bytes(entry.try_into().ok()?)),
            });
            // Within a known bound, a case outside this body is skipped: it may lie in a split-off part.
            let mut cases: Vec<usize> =
                entries.take_while(|case| last_case.is_some() || case.is_some()).flatten().collect();
            cases.sort_unstable();
            cases.dedup();
            (!cases.is_empty()).then_some(cases)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_is_seen_through_a_switch() {
        // lea rcx, [table]; again: movsxd rax, [rcx + rdi * 4]; add rax, rcx; jmp rax; jmp again; ret
        let code =
            [0x48, 0x8d, 0x0d, 0xf9, 0, 0, 0, 0x48, 0x63, 0x04, 0xb9, 0x48, 0x01, 0xc8, 0xff, 0xe0, 0xeb, 0xf5, 0xc3];
        let mut body = Body::decode(0x100, &code);
        assert!(!body.is_in_loop(0x110));
        let table = [0x110 - 0x200i32, 0x112 - 0x200, 0].map(i32::to_le_bytes).concat();
        body.resolve_jump_tables(&|address, _| (address == 0x200).then(|| table.clone()));
        assert!(body.is_in_loop(0x110) && !body.is_in_loop(0x112));
    }
}
