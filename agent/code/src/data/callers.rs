//! Unwinds one frame with all the registers that a callee saves, which the sampler's short table leaves out.

use gimli::{BaseAddresses, CfaRule, EhFrame, EhFrameHdr, LittleEndian, RegisterRule, UnwindContext, UnwindSection};
use serde::{Deserialize, Serialize};

use super::Reader;
use crate::{Error, access::Registers, elf::Elf, unwind::bases};

const STACK_POINTER: usize = 7;
const RETURN_ADDRESS: usize = 16;
const SAVED_BY_CALLEE: [usize; 6] = [3, 6, 12, 13, 14, 15];

/// By DWARF's numbers. The last is the instruction pointer.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct FrameRegisters([Option<u64>; 17]);

impl FrameRegisters {
    pub fn new(ip: u64, registers: &Registers) -> Self {
        const ENCODINGS: [usize; 8] = [0, 2, 1, 3, 6, 7, 5, 4];
        Self(std::array::from_fn(|number| {
            Some(*registers.get(*ENCODINGS.get(number).unwrap_or(&number)).unwrap_or(&ip))
        }))
    }

    pub fn get(&self, register: gimli::Register) -> Option<u64> {
        *self.0.get(usize::from(register.0))?
    }

    /// In a caller, this is the last byte of its call.
    pub fn ip(&self) -> Option<u64> {
        self.0[RETURN_ADDRESS]
    }
}

#[derive(Default)]
pub struct FrameTable {
    bases: BaseAddresses,
    frames: Vec<u8>,
    index: Vec<u8>,
}

impl FrameTable {
    pub fn read(elf: &Elf) -> Result<Self, Error> {
        Ok(Self { bases: bases(elf), frames: elf.data(".eh_frame")?, index: elf.data(".eh_frame_hdr")? })
    }

    /// The top of the frame that is at `address`, and the registers of its caller if it has one.
    pub fn step(&self, address: u64, own: &FrameRegisters, read: Reader) -> Option<(u64, Option<FrameRegisters>)> {
        let (frames, mut context) = (EhFrame::new(&self.frames, LittleEndian), UnwindContext::new());
        let index = EhFrameHdr::new(&self.index, LittleEndian).parse(&self.bases, 8).ok();
        let function = match index.as_ref().and_then(|index| index.table()) {
            Some(table) => table.fde_for_address(&frames, &self.bases, address, EhFrame::cie_from_offset),
            None => frames.fde_for_address(&self.bases, address, EhFrame::cie_from_offset),
        };
        let row = function.ok()?.unwind_info_for_address(&frames, &self.bases, &mut context, address).ok()?;
        let CfaRule::RegisterAndOffset { register, offset } = *row.cfa() else { return None };
        let (top, mut caller) = (own.get(register)?.checked_add_signed(offset)?, FrameRegisters::default());
        for number in SAVED_BY_CALLEE.into_iter().chain([RETURN_ADDRESS]) {
            caller.0[number] = match row.register(gimli::Register(number as u16)) {
                Some(RegisterRule::Offset(offset)) => top.checked_add_signed(offset).and_then(read),
                None | Some(RegisterRule::SameValue) if number != RETURN_ADDRESS => own.0[number],
                _ => None,
            };
        }
        (caller.0[STACK_POINTER], caller.0[RETURN_ADDRESS]) = (Some(top), caller.ip().and_then(|ip| ip.checked_sub(1)));
        Some((top, caller.ip().map(|_| caller)))
    }
}
