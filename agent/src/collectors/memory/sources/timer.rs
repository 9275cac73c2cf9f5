//! The source that needs no hardware: the address comes from the registers of a timer sample and the decoded code.

use rprofd_code::access::{Access, UnresolvedReason};
use rprofd_shared::{event::Touch, place::Place};
use rustc_hash::FxHashMap;

use super::Reading;
use crate::{collectors::memory::names::Instruction, recording::Context};

#[derive(Default)]
pub struct Timer {
    decoded: FxHashMap<Place, Result<Access, UnresolvedReason>>,
}

impl Timer {
    pub fn read(&mut self, context: &Context, touch: &Touch) -> (Reading, Instruction) {
        let Touch { header, tid, cpu, time, ip, .. } = *touch;
        let reading = Reading { pid: header.pid, tid, cpu, time, ip, ..Reading::default() };
        let place = context.members.place_of(header.pid, ip);
        let unresolved = |place, obstacle| (reading, Instruction { place, obstacle });
        let module = match context.library.get(place.module()) {
            _ if touch.in_kernel != 0 => return unresolved(place, "in the kernel"),
            None => return unresolved(place, "in unknown code"),
            Some(module) => module,
        };
        let (own, at) = (u64::from(place.address()), |address: u64| Place::new(place.module(), address as u32));
        match self.decoded.entry(place).or_insert_with(|| module.access_before(own)) {
            Ok(access) => {
                let bias = ip.wrapping_sub(own);
                let (ip, address) =
                    (access.instruction.wrapping_add(bias), access.address(&touch.registers, bias).unwrap_or(0));
                let reading = Reading { ip, address, writes: Some(access.writes), ..reading };
                (reading, Instruction { place: at(access.instruction), obstacle: "" })
            }
            Err(UnresolvedReason::Undecodable) => unresolved(place, "in unknown code"),
            Err(UnresolvedReason::BranchTarget) => unresolved(place, "at a branch target"),
            Err(UnresolvedReason::NoAccess) => unresolved(place, "not right after an access"),
            Err(UnresolvedReason::AddressLost(address)) => unresolved(at(*address), "its address register is gone"),
        }
    }
}
