//! Unwinds one frame with all the callee-saved registers, which the eBPF stack walker's compact table leaves out.

use gimli::{BaseAddresses, CfaRule, EhFrame, EhFrameHdr, LittleEndian, RegisterRule, UnwindContext, UnwindSection};
use serde::{Deserialize, Serialize};

use super::WordReader;
use crate::{
    Error,
    arch::{
        DWARF_CALLEE_SAVED, DWARF_REGISTER_COUNT, DWARF_RETURN_ADDRESS, DWARF_STACK_POINTER, Registers,
        dwarf_register_value,
    },
    elf::Elf,
    unwind::base_addresses,
};

/// The known registers of one stack frame, by their DWARF numbers. The return address column holds the frame's
/// instruction pointer.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct FrameRegisters([Option<u64>; DWARF_REGISTER_COUNT]);

impl FrameRegisters {
    /// The registers of the innermost frame of a sampled thread.
    pub fn new(ip: u64, registers: &Registers) -> Self {
        Self(std::array::from_fn(|number| Some(dwarf_register_value(number, ip, registers))))
    }

    pub fn get(&self, register: gimli::Register) -> Option<u64> {
        *self.0.get(usize::from(register.0))?
    }

    /// The frame's instruction pointer in the process. In a caller's frame, this is the last byte of the call
    /// instruction.
    pub fn ip(&self) -> Option<u64> {
        self.0[DWARF_RETURN_ADDRESS]
    }
}

/// A module's `.eh_frame` section, and the index of it in `.eh_frame_hdr`.
#[derive(Default)]
pub struct FrameTable {
    bases: BaseAddresses,
    frames: Vec<u8>,
    index: Vec<u8>,
}

impl FrameTable {
    pub fn read(elf: &Elf) -> Result<Self, Error> {
        Ok(Self {
            bases: base_addresses(elf),
            frames: elf.section_data(".eh_frame")?,
            index: elf.section_data(".eh_frame_hdr")?,
        })
    }

    /// Returns the CFA of the frame that is executing `address`, and the registers of its caller if it has one.
    pub fn unwind(
        &self,
        address: u64,
        registers: &FrameRegisters,
        read: WordReader,
    ) -> Option<(u64, Option<FrameRegisters>)> {
        let (frames, mut context) = (EhFrame::new(&self.frames, LittleEndian), UnwindContext::new());
        let index = EhFrameHdr::new(&self.index, LittleEndian).parse(&self.bases, 8).ok();
        let function = match index.as_ref().and_then(|index| index.table()) {
            Some(table) => table.fde_for_address(&frames, &self.bases, address, EhFrame::cie_from_offset),
            None => frames.fde_for_address(&self.bases, address, EhFrame::cie_from_offset),
        };
        let row = function.ok()?.unwind_info_for_address(&frames, &self.bases, &mut context, address).ok()?;
        let CfaRule::RegisterAndOffset { register, offset } = *row.cfa() else { return None };
        let cfa = registers.get(register)?.checked_add_signed(offset)?;
        let mut caller = FrameRegisters::default();
        for number in DWARF_CALLEE_SAVED.into_iter().chain([DWARF_RETURN_ADDRESS]) {
            caller.0[number] = match row.register(gimli::Register(number as u16)) {
                Some(RegisterRule::Offset(offset)) => cfa.checked_add_signed(offset).and_then(read),
                None | Some(RegisterRule::SameValue) if number != DWARF_RETURN_ADDRESS => registers.0[number],
                _ => None,
            };
        }
        caller.0[DWARF_STACK_POINTER] = Some(cfa);
        caller.0[DWARF_RETURN_ADDRESS] = caller.ip().and_then(|ip| ip.checked_sub(1));
        Some((cfa, caller.ip().map(|_| caller)))
    }
}
