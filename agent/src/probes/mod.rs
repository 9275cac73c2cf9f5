//! The uprobes of a recording, kept in place in every process and module as those come and go.

mod attach;
pub mod budget;
pub mod cost;
mod holds;
mod links;
mod points;
pub mod spec;
mod timed_calls;

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use rprofd_code::marks::CozCounter;
use rprofd_shared::probe::Action;

pub use self::links::Revoker;
use self::{
    budget::HoldAllowance,
    holds::AttachSpeed,
    links::{LinkKey, Links},
    points::PointRequest,
    spec::Scheme,
};
use crate::{
    arch::hazard_trials,
    error::{Error, Result},
    kernel::{Bindings, features},
    sys::bpf::UprobeProgram,
};

/// A set of probes that are switched on and off together.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Group(u32);

/// An instruction of a module that gets a probe, and what the probe does.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Site {
    pub address: u64,
    /// The address of the USDT semaphore that the kernel raises while the probe is attached.
    pub semaphore: Option<u64>,
    /// A counter in the target that can count the site's visits without the probe.
    pub counter: Option<CozCounter>,
    pub action: Action,
    /// The id that the probe puts in the events that it reports.
    pub id: u32,
    /// For a probe on a timed call: how many words the call's canonical frame address is above the stack pointer.
    pub frame_words: u16,
    /// Whether the probe fires when the function that starts here returns. Such a probe replaces the return address, which
    /// breaks unwinding and some switches of stacks, so it is only for functions whose exits cannot be found.
    pub on_return: bool,
}

impl Site {
    pub fn plain(address: u64, action: Action) -> Self {
        Self { address, semaphore: None, counter: None, action, id: 0, frame_words: 0, on_return: false }
    }
}

pub struct Probes {
    program: UprobeProgram,
    bindings: Bindings,
    schemes: Vec<&'static Scheme>,
    /// By group and module.
    sites: BTreeMap<(Group, u32), Vec<Site>>,
    disabled: BTreeSet<Group>,
    /// The groups that are for only some processes, with the ids of those processes.
    restricted: BTreeMap<Group, BTreeSet<u32>>,
    last_group: u32,
    /// Grows whenever sites are added or removed, or a group is switched on or off.
    revision: u64,
    requests: Vec<PointRequest>,
    links: Links,
    /// Whether some sites may lack their probes.
    needs_attaching: bool,
    /// The links that lacked sites when they were last listed. The last is attached first.
    queue: Vec<LinkKey>,
    /// When each process was last given a probe.
    attached_at: BTreeMap<u32, u64>,
    speed: AttachSpeed,
    hit_cost: OnceCell<cost::HitCost>,
    /// The time that running targets may still wait for probes. `None` if there is no overhead budget.
    hold_allowance: Option<HoldAllowance>,
    /// The processes that get no probes for now, each with the time until which that lasts.
    deferred_until: BTreeMap<u32, u64>,
    /// The instructions that the kernel has refused, by module and address. They are not tried again.
    refused: BTreeSet<(u32, u64)>,
    /// An error that ends the recording, because some probes are missing and counts without them would be wrong.
    failure: Option<Error>,
}

impl Probes {
    pub fn new(program: UprobeProgram, bindings: Bindings, schemes: Vec<&'static Scheme>) -> Self {
        Self {
            program,
            bindings,
            schemes,
            sites: BTreeMap::new(),
            disabled: BTreeSet::new(),
            restricted: BTreeMap::new(),
            last_group: 0,
            revision: 0,
            requests: Vec::new(),
            links: Links::default(),
            needs_attaching: false,
            queue: Vec::new(),
            attached_at: BTreeMap::new(),
            speed: AttachSpeed::default(),
            hit_cost: OnceCell::new(),
            hold_allowance: None,
            deferred_until: BTreeMap::new(),
            refused: BTreeSet::new(),
            failure: None,
        }
    }

    /// What a hit of a probe costs on this host. It is measured once for each recording.
    pub fn measure_hit_cost(&self) -> Result<cost::HitCost> {
        if let Some(&cost) = self.hit_cost.get() {
            return Ok(cost);
        }
        cost::HitCost::measure(&self.program).map(|cost| *self.hit_cost.get_or_init(|| cost))
    }

    pub fn new_group(&mut self) -> Group {
        self.last_group += 1;
        Group(self.last_group)
    }

    pub fn add(&mut self, group: Group, module: u32, site: Site) {
        let sites = self.sites.entry((group, module)).or_default();
        if !sites.contains(&site) {
            sites.push(site);
            self.revision += 1;
            self.needs_attaching = true;
        }
    }

    /// Gives a group all its sites in one module.
    pub fn add_all(&mut self, group: Group, module: u32, sites: Vec<Site>) {
        self.needs_attaching |= !sites.is_empty();
        self.sites.insert((group, module), sites);
        self.revision += 1;
    }

    /// Keeps a group's probes out of all processes but `pids`.
    pub fn restrict(&mut self, group: Group, pids: BTreeSet<u32>) {
        if self.restricted.get(&group) != Some(&pids) {
            self.links.close(|key| key.group == group && !pids.contains(&key.pid));
            self.restricted.insert(group, pids);
            self.needs_attaching = true;
        }
    }

    /// The sites of every group, in lists that each come with the id of their module.
    pub fn all_sites(&self) -> impl Iterator<Item = (u32, &[Site])> {
        self.sites.iter().map(|(&(_, module), sites)| (module, &sites[..]))
    }

    /// A number that changes whenever [`Self::enabled_sites`] may have.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// The sites of the groups that are switched on, each with the id of its module.
    pub fn enabled_sites(&self) -> impl Iterator<Item = (u32, &Site)> {
        let enabled = self.sites.iter().filter(|((group, _), _)| !self.disabled.contains(group));
        enabled.flat_map(|(&(_, module), sites)| sites.iter().map(move |site| (module, site)))
    }

    /// The sites of a group, each with the id of its module.
    pub fn sites_of(&self, group: Group) -> impl Iterator<Item = (u32, &Site)> {
        let modules = self.sites.range((group, 0)..=(group, u32::MAX));
        modules.flat_map(|(&(_, module), sites)| sites.iter().map(move |site| (module, site)))
    }

    /// Takes a group's probes out, or has them put back. The group keeps its sites.
    pub fn set_enabled(&mut self, group: Group, enabled: bool) {
        self.revision += 1;
        if enabled {
            self.needs_attaching |= self.disabled.remove(&group);
        } else if self.disabled.insert(group) {
            self.links.close(|key| key.group == group);
        }
    }

    /// Takes a group's probes out, and forgets its sites.
    pub fn remove(&mut self, group: Group) {
        self.remove_all(|other| other == group);
    }

    /// Does what [`Self::remove`] does, for every group that `is_unwanted`.
    pub fn remove_all(&mut self, is_unwanted: impl Fn(Group) -> bool) {
        self.revision += 1;
        self.sites.retain(|&(group, _), _| !is_unwanted(group));
        self.links.close(|key| is_unwanted(key.group));
    }

    /// Waits until the probes that were disabled or removed have left the targets.
    pub fn await_removal(&mut self) {
        self.links.await_closing();
    }

    /// Notes that a process has mapped other modules than before, which may need probes.
    pub fn mappings_changed(&mut self) {
        self.needs_attaching = true;
    }

    pub fn forget_process(&mut self, pid: u32) {
        self.links.forget_process(pid);
        self.attached_at.remove(&pid);
        self.deferred_until.remove(&pid);
        self.queue.retain(|key| key.pid != pid);
    }

    pub fn revoker(&self) -> Revoker {
        self.links.revoker()
    }

    /// Whether any point has been requested, which every module must then be searched for.
    pub fn has_requests(&self) -> bool {
        !self.requests.is_empty()
    }

    /// Fails if some probes could not be attached, which must end the recording.
    pub fn check(&mut self) -> Result<()> {
        self.failure.take().map_or(Ok(()), Err)
    }
}

/// Whether a return probe may make a syscall that a seccomp filter could punish. If that is unknown, it may.
fn returns_make_filtered_syscalls() -> bool {
    static ANSWER: LazyLock<bool> = LazyLock::new(|| {
        !hazard_trials::return_probe_syscall_passes_seccomp() && features::has_function("sys_uretprobe") != Some(false)
    });
    *ANSWER
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_trial_of_return_probes_agrees_with_the_kernels_symbols() {
        let passes = hazard_trials::return_probe_syscall_passes_seccomp();
        assert!(!passes || features::has_function("sys_uretprobe") == Some(true));
        // The syscall for entry probes is younger than the exemption from seccomp.
        assert!(passes || features::has_function("sys_uprobe") == Some(false));
    }
}
