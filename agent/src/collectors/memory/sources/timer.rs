//! The source that needs no hardware counters. It decodes the instruction before a timer sample's instruction pointer,
//! and computes the address that it accessed from the sample's registers.

use rprofd_code::access::{Access, UnresolvedReason};
use rprofd_shared::{address::ModuleAddress, event::MemorySample};
use rustc_hash::FxHashMap;

use super::RawSample;
use crate::{
    collectors::memory::{definitions::Instruction, speedups::TimedAccess},
    target::Targets,
};

#[derive(Default)]
pub struct TimerDecoder {
    /// For each sampled instruction pointer, the memory access just before it.
    accesses: FxHashMap<ModuleAddress, Result<Access, UnresolvedReason>>,
}

impl TimerDecoder {
    /// Returns the access behind a timer sample, and its instruction. If the address cannot be computed, the
    /// instruction carries the reason.
    pub fn decode(&mut self, targets: &Targets, sample: &MemorySample) -> (RawSample, Instruction) {
        let MemorySample { header, tid, cpu, time, ip, .. } = *sample;
        let raw = RawSample { pid: header.pid, tid, cpu, time, ip, ..RawSample::default() };
        let location = targets.members.module_address(header.pid, ip);
        let unresolved = |location, reason| (raw, Instruction { location, unresolved_reason: Some(reason) });
        if sample.in_kernel != 0 {
            return unresolved(location, "in the kernel");
        }
        let Some(module) = targets.modules.get(location.module()) else {
            return unresolved(location, "in unknown code");
        };
        let ip_in_file = u64::from(location.address());
        let in_module = |address: u64| ModuleAddress::new(location.module(), address as u32);
        match self.accesses.entry(location).or_insert_with(|| module.access_before(ip_in_file)) {
            Ok(access) => {
                let bias = ip.wrapping_sub(ip_in_file);
                let resolved = RawSample {
                    ip: access.instruction.wrapping_add(bias),
                    address: access.address(&sample.registers, bias).unwrap_or(0),
                    is_write: Some(access.writes),
                    timed: TimedAccess::new(sample, access, bias),
                    ..raw
                };
                (resolved, Instruction { location: in_module(access.instruction), unresolved_reason: None })
            }
            Err(UnresolvedReason::Undecodable) => unresolved(location, "in unknown code"),
            Err(UnresolvedReason::BranchTarget) => unresolved(location, "at a branch target"),
            Err(UnresolvedReason::NoAccess) => unresolved(location, "not right after an access"),
            Err(UnresolvedReason::AddressLost(instruction)) => {
                unresolved(in_module(*instruction), "its address register is gone")
            }
        }
    }
}
