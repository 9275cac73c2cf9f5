//! The source that needs no hardware counters. It decodes the instruction that a timer sample's thread was waiting for,
//! and computes the address that it accessed from the sample's registers.

use rprofd_code::access::{Access, Arrival, UnresolvedReason};
use rprofd_shared::{address::ModuleAddress, arch::RESUME_FLAG, event::MemorySample};
use rustc_hash::FxHashMap;

use super::RawSample;
use crate::{
    collectors::memory::{
        definitions::{COMPUTING, IN_KERNEL, Instruction},
        speedups::TimedAccess,
    },
    target::Targets,
};

const UNKNOWN_CODE: &str = "in unknown code";

#[derive(Default)]
pub struct TimerDecoder {
    /// For each sampled instruction pointer, the ways there and the access that each ends with.
    arrivals: FxHashMap<ModuleAddress, Option<Vec<Arrival>>>,
    /// The access of each instruction that was sampled during a fault.
    faulting_accesses: FxHashMap<ModuleAddress, Option<Access>>,
}

impl TimerDecoder {
    /// Returns the access behind a timer sample, and its instruction. If the address cannot be computed, the
    /// instruction carries the reason.
    pub fn decode(&mut self, targets: &Targets, sample: &MemorySample) -> (RawSample, Instruction) {
        let MemorySample { header, tid, cpu, time, ip, flags, .. } = *sample;
        let raw = RawSample { pid: header.pid, tid, cpu, time, ip, ..RawSample::default() };
        let (location, in_kernel) = (targets.members.module_address(header.pid, ip), sample.in_kernel != 0);
        let unresolved = |location, reason| (raw, Instruction { location, unresolved_reason: Some(reason) });
        let Some(module) = targets.modules.get(location.module()) else {
            return unresolved(location, if in_kernel { IN_KERNEL } else { UNKNOWN_CODE });
        };
        let ip_in_file = u64::from(location.address());
        let bias = ip.wrapping_sub(ip_in_file);
        let in_module = |address: u64| ModuleAddress::new(location.module(), address as u32);
        let resolved = |access: &Access, raw: RawSample| {
            let (ip, address) = (access.instruction.wrapping_add(bias), access.address(&sample.registers, bias)?);
            let instruction = Instruction { location: in_module(access.instruction), unresolved_reason: None };
            Some((RawSample { ip, address, is_write: Some(access.writes), ..raw }, instruction))
        };

        // The time of a page fault belongs to the access that has caused it, which has yet to run.
        if flags & RESUME_FLAG != 0
            && let Some(access) = self.faulting_accesses.entry(location).or_insert_with(|| module.access_at(ip_in_file))
            // A repeated string instruction has the flag also when an interrupt has stopped it.
            && (in_kernel || !access.is_repeated)
            && let Some(resolved) = resolved(access, RawSample { in_page_fault: true, ..raw })
        {
            return resolved;
        } else if in_kernel {
            return unresolved(location, IN_KERNEL);
        }
        let Some(arrivals) = self.arrivals.entry(location).or_insert_with(|| module.arrivals_at(ip_in_file)) else {
            return unresolved(location, UNKNOWN_CODE);
        };
        match Arrival::access_given(arrivals, flags as u32) {
            Ok(access) => {
                // An experiment knows a sample by its instruction pointer alone.
                let is_only_access = arrivals.iter().all(|arrival| arrival.access.as_ref() == Ok(access));
                let timed = TimedAccess::new(sample, access, bias).filter(|_| is_only_access);
                resolved(access, RawSample { timed, ..raw }).unwrap_or(unresolved(location, UNKNOWN_CODE))
            }
            Err(UnresolvedReason::Undecodable) => unresolved(location, UNKNOWN_CODE),
            Err(UnresolvedReason::BranchTarget) => unresolved(location, "at a branch target"),
            Err(UnresolvedReason::NoAccess) => unresolved(location, COMPUTING),
            Err(UnresolvedReason::AddressLost(instruction)) => {
                unresolved(in_module(instruction), "its address register is gone")
            }
        }
    }
}
