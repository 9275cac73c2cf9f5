//! Takes breakpoints out of code that a program has copied, as some do to put their text on huge pages.
//!
//! A uprobe is a breakpoint instruction in the target's memory. The kernel knows nothing of a copy of it, and kills the
//! thread that runs into one with SIGTRAP. So a copy that replaces its original is repaired as soon as it is mapped, and
//! a thread that traps in any copy is held, and sent back to the repaired instruction.

use std::{fs::File, os::unix::fs::FileExt};

use procfs::process::MMPermissions;
use rprofd_code::Source;
use rprofd_shared::{address::ModuleAddress, arch::PAGE_SIZE};

use super::Recording;
use crate::{
    arch::BREAKPOINT,
    process::{Process, describe},
    target::CodeMapping,
    tracer::Held,
};

/// The bytes on each side of a breakpoint by which its probe site is recognised in a copy at another address.
const CONTEXT_LEN: usize = 24;
/// How many of those bytes must be the same as at the site.
const MIN_MATCHING_BYTES: usize = 10;

type Context = [u8; 2 * CONTEXT_LEN + 1];

/// The positions of the breakpoints in `copy`, if they are all that tells it from `original`.
fn breakpoints_in(copy: &[u8], original: &[u8]) -> Option<Vec<usize>> {
    let differences = (0..copy.len()).filter(|&index| copy[index] != original[index]);
    differences.map(|index| (copy[index] == BREAKPOINT).then_some(index)).collect()
}

/// The number of bytes next to the middle one that are the same in both. Other breakpoints in `copy` are passed over.
fn matching_bytes(copy: &Context, original: &Context) -> usize {
    let count = |indices: &mut dyn Iterator<Item = usize>| {
        indices.filter(|&index| copy[index] != BREAKPOINT).take_while(|&index| copy[index] == original[index]).count()
    };
    count(&mut (0..CONTEXT_LEN).rev()) + count(&mut (CONTEXT_LEN + 1..copy.len()))
}

/// The byte that the breakpoint in the middle of `copy` has replaced, if the probe sites that match it best agree on one.
fn replaced_byte(copy: &Context, sites: impl Iterator<Item = Context>) -> Option<u8> {
    let matches: Vec<_> = sites.map(|site| (matching_bytes(copy, &site), site[CONTEXT_LEN])).collect();
    let &(best, byte) = matches.iter().max().filter(|(count, _)| *count >= MIN_MATCHING_BYTES)?;
    matches.iter().all(|&(count, other)| count < best || other == byte).then_some(byte)
}

/// The bytes around `position`. Those that cannot be read are zero.
fn read_context(file: &File, position: u64) -> Context {
    let mut context = [0; _];
    let (before, after) = context.split_at_mut(CONTEXT_LEN);
    let _ = file.read_at(before, position.wrapping_sub(CONTEXT_LEN as u64));
    let _ = file.read_at(after, position);
    context
}

impl Recording {
    /// The memory of a process that has had probes, if the caller may still write to it.
    fn probed_memory(&self, process: &Process) -> Option<File> {
        let memory = (self.probes.last_attached_at(process.pid) != 0).then(|| process.memory().ok())??;
        self.targets.caller.authorise(process).ok().map(|()| memory)
    }

    /// Repairs the copies that have taken the place of a process's former mappings of modules.
    pub(super) fn repair_remapped_code(&mut self, pid: u32, former: &[CodeMapping]) {
        let Some(member) = self.targets.members.get(pid) else { return };
        let gone: Vec<&CodeMapping> =
            former.iter().filter(|mapping| !member.code_mappings().contains(mapping)).collect();
        let Some(memory) = (!gone.is_empty()).then(|| self.probed_memory(&member.process)).flatten() else { return };
        let code = member.process.maps().into_iter().flatten().filter(|map| map.perms.contains(MMPermissions::EXECUTE));
        for map in code {
            for mapping in &gone {
                let pages = (map.address.0.max(mapping.addresses.start)..map.address.1.min(mapping.addresses.end))
                    .step_by(PAGE_SIZE)
                    .filter(|&page| member.module_address(page).module() != mapping.module);
                let Some(module) = self.targets.modules.get(mapping.module) else { continue };
                let Source::File(file) = module.source() else { continue };
                let (mut copy, mut original, mut has_repaired) = ([0; PAGE_SIZE], [0; PAGE_SIZE], false);
                for page in pages {
                    let is_read = memory.read_exact_at(&mut copy, page).is_ok()
                        && file
                            .read_exact_at(&mut original, page - mapping.addresses.start + mapping.file_offset)
                            .is_ok();
                    for index in (is_read && copy != original)
                        .then(|| breakpoints_in(&copy, &original))
                        .flatten()
                        .unwrap_or_default()
                    {
                        has_repaired |= memory.write_all_at(&original[index..=index], page + index as u64).is_ok();
                    }
                }
                if has_repaired {
                    let (name, module) = (describe(pid), module.name());
                    let message = format!("{name} runs a copy of the code of {module}, in which no probe can count");
                    self.sink.warn("code_copied", message);
                }
            }
        }
    }

    /// Lets a thread that has trapped run the instruction that a copied breakpoint had replaced. Any other trap is the
    /// program's own, and takes its course.
    pub(super) fn recover_from_trap(&mut self, held: &Held) -> Option<()> {
        let (member, address) = (self.targets.members.get(held.pid)?, held.registers.breakpoint_address());
        let memory = (member.module_address(address) == ModuleAddress::UNKNOWN)
            .then(|| self.probed_memory(&member.process))??;
        let copy = read_context(&memory, address);
        if copy[CONTEXT_LEN] == BREAKPOINT {
            let byte = replaced_byte(&copy, self.probe_site_contexts().into_iter())?;
            memory.write_all_at(&[byte], address).ok()?;
            let message =
                format!("{} runs a copy of some probed code, in which no probe can count", describe(held.pid));
            self.sink.warn("code_copied", message);
        } else if crate::arch::ends_in_explicit_trap(&copy[..=CONTEXT_LEN]) {
            return None;
        }
        held.pin().then(|| held.redirect(held.registers.with_ip_and_sp(address, held.registers.sp())))
    }

    /// The bytes around each probe site, as its module's file has them.
    fn probe_site_contexts(&self) -> Vec<Context> {
        let mut contexts = Vec::new();
        for (id, sites) in self.probes.all_sites() {
            let Some(module) = self.targets.modules.get(id) else { continue };
            let Source::File(file) = module.source() else { continue };
            let offsets = module.file_offsets(&sites.iter().map(|site| site.address).collect::<Vec<_>>());
            contexts.extend(offsets.into_iter().flatten().map(|offset| read_context(file, offset)));
        }
        contexts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_is_repaired_only_if_breakpoints_are_all_that_differs() {
        assert_eq!(breakpoints_in(&[1, BREAKPOINT, 3, BREAKPOINT], &[1, 2, 3, BREAKPOINT]), Some(vec![1]));
        assert_eq!(breakpoints_in(&[1, BREAKPOINT, 9], &[1, 2, 3]), None);
    }

    #[test]
    fn a_trap_is_ours_only_if_its_surroundings_are_those_of_one_kind_of_site() {
        let site: Context = std::array::from_fn(|index| index as u8 + 1);
        let with_middle = |byte: u8| std::array::from_fn(|index| if index == CONTEXT_LEN { byte } else { site[index] });
        assert_eq!(replaced_byte(&with_middle(BREAKPOINT), [site, [7; _]].into_iter()), Some(site[CONTEXT_LEN]));
        assert_eq!(replaced_byte(&with_middle(BREAKPOINT), [site, with_middle(0)].into_iter()), None);
        assert_eq!(replaced_byte(&[BREAKPOINT; _], [site].into_iter()), None);
    }
}
