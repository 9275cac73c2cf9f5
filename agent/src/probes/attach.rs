//! Attaches the probes that are missing, in batches that are small enough to leave time for other work between them.

use std::{collections::BTreeSet, io, os::fd::OwnedFd, thread};

use rprofd_code::Source;
use rprofd_shared::probe::{FRAME_WORDS_SHIFT, IN_GO_MODULE, SINGLE_STEPPED};

use super::{Group, Probes, Site, links::LinkKey, returns_make_filtered_syscalls};
use crate::{
    error::Result,
    output::Sink,
    parser::Module,
    process::{Process, describe},
    shadow_stack::ShadowStackHazards,
    sys::bpf::Uprobe,
    target::Targets,
    time::now,
};

/// The most sites in one link. The kernel takes some milliseconds for so many.
const MAX_BATCH_SITES: usize = 256;
/// A batch that the kernel refuses is tried again in this many parts at once.
const PARTS_AFTER_REFUSAL: usize = 16;
/// The kernel's `ENOTSUPP`, with which it refuses an instruction.
const UNSUPPORTED_INSTRUCTION: i32 = 524;

/// The links that were made for some probes, and the address of each site that the kernel refused, with the reason.
#[derive(Default)]
struct Outcome {
    links: Vec<OwnedFd>,
    refused: Vec<(u64, io::Error)>,
}

impl Outcome {
    fn merge(&mut self, other: Self) {
        self.links.extend(other.links);
        self.refused.extend(other.refused);
    }
}

/// Attaches all the `probes` that the kernel accepts, each of which comes with its site's address. One bad site fails a
/// whole call, and each failure waits for an RCU grace period, so the parts of a failed batch are tried in parallel.
fn attach_accepted(
    probes: &[(u64, Uprobe)],
    process: &Process,
    attach: &(impl Fn(&[Uprobe]) -> io::Result<Vec<OwnedFd>> + Sync),
) -> Outcome {
    let mut outcome = Outcome::default();
    if probes.is_empty() {
        return outcome;
    }
    match attach(&probes.iter().map(|&(_, probe)| probe).collect::<Vec<_>>()) {
        Ok(links) => outcome.links = links,
        Err(_) if !process.is_alive() => {}
        Err(error) if probes.len() == 1 || matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ESRCH)) => {
            outcome.refused.push((probes[0].0, error));
        }
        Err(_) => thread::scope(|scope| {
            let mut threads = Vec::new();
            for part in probes.chunks(probes.len().div_ceil(PARTS_AFTER_REFUSAL)) {
                let attach_part = move || attach_accepted(part, process, attach);
                match thread::Builder::new().spawn_scoped(scope, attach_part) {
                    Ok(thread) => threads.push(thread),
                    Err(_) => outcome.merge(attach_part()),
                }
            }
            for part in threads.into_iter().filter_map(|thread| thread.join().ok()) {
                outcome.merge(part);
            }
        }),
    }
    outcome
}

/// The uprobe for each of `sites` that is in the module's file, with the site.
fn locate<'a>(module: &Module, sites: &[&'a Site]) -> Vec<(&'a Site, Uprobe)> {
    let offsets = module.file_offsets(&sites.iter().map(|site| site.address).collect::<Vec<_>>());
    let points: Vec<u64> = sites.iter().filter(|site| site.action.may_reach_point()).map(|site| site.address).collect();
    let single_stepped = if points.is_empty() { BTreeSet::new() } else { module.single_stepped_among(&points) };
    let locate_one = |(&site, offset): (&&'a Site, Option<u64>)| {
        let semaphore = site.semaphore.map_or(Some(0), |address| module.file_offsets(&[address]).pop()?)?;
        let flags = if single_stepped.contains(&site.address) { SINGLE_STEPPED } else { 0 };
        let flags = flags | if module.is_go() { IN_GO_MODULE } else { 0 };
        let cookie = u64::from(site.id) << 32
            | u64::from(site.frame_words) << FRAME_WORDS_SHIFT
            | flags
            | u64::from(site.action.0);
        Some((site, Uprobe { offset: offset?, semaphore, cookie }))
    };
    sites.iter().zip(offsets).filter_map(locate_one).collect()
}

/// Those of `sites` whose probes cannot harm `process`. Warns of the others.
fn harmless<'a>(mut sites: Vec<&'a Site>, process: &Process, module: &Module, sink: &mut Sink) -> Vec<&'a Site> {
    let hazards = ShadowStackHazards::of_this_host();
    if sites.iter().any(|site| site.on_return) {
        let obstacle = if process.has_seccomp_filter() && returns_make_filtered_syscalls() {
            Some(("a seccomp filter", "6.14"))
        } else {
            hazards.forbids_return_probes_in(process).then_some(("a shadow stack", "6.11"))
        };
        if let Some((obstacle, kernel)) = obstacle {
            let (name, module) = (describe(process.pid), module.name());
            let message =
                format!("{name} has {obstacle}, so following its calls of {module} needs a fix from Linux {kernel}");
            sink.warn("probe_refused", message);
            sites.retain(|site| !site.on_return);
        }
    }
    if hazards.probed_calls {
        let calls = module.calls_among(&sites.iter().map(|site| site.address).collect::<Vec<_>>());
        for address in &calls {
            let reason = "it is a call, and on this kernel a probe there may kill a program that has a shadow stack";
            sink.warn("probe_refused", format!("the kernel cannot probe {}+{address:#x}: {reason}", module.name()));
        }
        sites.retain(|site| !calls.contains(&site.address));
    }
    sites
}

impl Probes {
    /// Attaches whatever probes are missing. [`Self::check`] tells whether that has worked.
    pub fn attach(&mut self, targets: &Targets, sink: &mut Sink) {
        self.attach_some(targets, sink, u64::MAX);
    }

    /// Attaches missing probes for about `slice_ns`, and tells whether that is done. The probes that
    /// [`Self::decide_hold`] has put off wait for a later call.
    pub fn attach_some(&mut self, targets: &Targets, sink: &mut Sink, slice_ns: u64) -> bool {
        let deadline = now().saturating_add(slice_ns);
        self.needs_attaching |= self.deferred_until.extract_if(.., |_, until| *until <= now()).count() > 0;
        if std::mem::take(&mut self.needs_attaching) {
            self.queue = self.list_missing(targets);
        }
        let mut queue = std::mem::take(&mut self.queue);
        self.attach_links(&mut queue, targets, sink, deadline);
        self.queue = queue;
        self.queue.is_empty()
    }

    /// Attaches the sites that `keys` lack, from the last key on, until `deadline`. Removes the keys that are done.
    fn attach_links(&mut self, keys: &mut Vec<LinkKey>, targets: &Targets, sink: &mut Sink, deadline: u64) {
        while let Some(&key) = keys.last().filter(|_| now() < deadline) {
            match self.attach_batch(key, targets, sink) {
                Ok(true) => {}
                Ok(false) => keys.truncate(keys.len() - 1),
                Err(error) => {
                    self.failure = Some(error);
                    keys.clear();
                }
            }
        }
    }

    /// Attaches the missing probes of one group, ahead of all others.
    pub fn attach_group(&mut self, group: Group, targets: &Targets, sink: &mut Sink) {
        let mut keys = Vec::new();
        for (&(_, module), _) in self.sites.range((group, 0)..=(group, u32::MAX)) {
            keys.extend(targets.members.using(module).map(|(process, _)| LinkKey { group, pid: process.pid, module }));
        }
        keys.retain(|key| !self.deferred_until.contains_key(&key.pid));
        self.attach_links(&mut keys, targets, sink, u64::MAX);
    }

    /// Whether a process has all the probes that it is to get.
    pub fn is_complete_for(&self, pid: u32, targets: &Targets) -> bool {
        self.missing_in(pid, targets).next().is_none()
    }

    /// When a process was last given a probe. Zero if it has had none.
    pub fn last_attached_at(&self, pid: u32) -> u64 {
        self.attached_at.get(&pid).copied().unwrap_or(0)
    }

    /// The links that lack sites. Those to attach first come last.
    fn list_missing(&self, targets: &Targets) -> Vec<LinkKey> {
        let processes = targets.members.processes().filter(|process| !self.deferred_until.contains_key(&process.pid));
        let mut keys: Vec<LinkKey> =
            processes.flat_map(|process| self.missing_in(process.pid, targets)).map(|(key, _)| key).collect();
        // A process that has no probe yet is likely to be held, so it goes first.
        keys.sort_by_key(|key| self.attached_at.contains_key(&key.pid));
        keys.reverse();
        keys
    }

    /// The links of a process that lack sites, each with the number that it lacks.
    pub(super) fn missing_in(&self, pid: u32, targets: &Targets) -> impl Iterator<Item = (LinkKey, usize)> {
        let member = targets.members.get(pid).filter(|member| !member.shares_parent_memory);
        let modules: Vec<u32> = member.into_iter().flat_map(|member| member.modules()).map(|(id, _)| id).collect();
        self.sites.iter().filter_map(move |(&(group, module), sites)| {
            let key = LinkKey { group, pid, module };
            let is_wanted = modules.contains(&module) && self.is_enabled_for(group, pid);
            let missing = if is_wanted { self.links.sites_missing(&key, sites.len()) } else { 0 };
            (missing > 0).then_some((key, missing))
        })
    }

    fn is_enabled_for(&self, group: Group, pid: u32) -> bool {
        !self.disabled.contains(&group) && self.restricted.get(&group).is_none_or(|pids| pids.contains(&pid))
    }

    /// Attaches the next batch of the sites of `key`. Returns false if there was none.
    fn attach_batch(&mut self, key: LinkKey, targets: &Targets, sink: &mut Sink) -> Result<bool> {
        let member = targets.members.get(key.pid).filter(|member| !member.shares_parent_memory);
        let sites = self.sites.get(&(key.group, key.module)).filter(|_| self.is_enabled_for(key.group, key.pid));
        let (Some(member), Some(sites), Some(module)) = (member, sites, targets.modules.get(key.module)) else {
            return Ok(false);
        };
        let missing = &sites[sites.len() - self.links.sites_missing(&key, sites.len())..];
        if missing.is_empty() {
            return Ok(false);
        }
        let process = &*member.process;
        let tid = process.live_thread();
        let is_in_batches = self.program.has_uprobe_multi && tid == key.pid;
        let batch = &missing[..missing.len().min(if is_in_batches { MAX_BATCH_SITES } else { 1 })];
        let permit = targets.caller.account.probes.take(batch.len())?;

        let untried = batch.iter().filter(|site| !self.refused.contains(&(key.module, site.address)));
        let located = locate(module, &harmless(untried.collect(), process, module, sink));
        let began = now();
        let (program, mut refused) = (&self.program, Vec::new());
        self.links.extend(key, batch.len(), permit, || {
            let Source::File(file) = module.source() else { return Vec::new() };
            let mut outcome = Outcome::default();
            for on_return in [true, false] {
                let of_kind = located.iter().filter(|(site, _)| site.on_return == on_return);
                let probes: Vec<_> = of_kind.map(|(site, probe)| (site.address, *probe)).collect();
                let attach = |probes: &[Uprobe]| match tid == key.pid {
                    true => program.attach(file, tid, probes, on_return),
                    false => program.attach_by_thread(file, tid, probes, on_return),
                };
                outcome.merge(attach_accepted(&probes, process, &attach));
            }
            // The kernel found the process by an id, which meant the right process only if that still has the id.
            if !process.is_alive() || (tid != key.pid && process.proc.task_from_tid(tid as i32).is_err()) {
                return Vec::new();
            }
            refused = outcome.refused;
            outcome.links
        });
        self.speed.record(located.len(), now() - began);
        self.attached_at.insert(key.pid, now());
        for (address, error) in refused {
            let mut reason = error.to_string();
            if error.raw_os_error() == Some(UNSUPPORTED_INSTRUCTION) {
                self.refused.insert((key.module, address));
                reason = "it does not support the instruction there".to_owned();
            }
            sink.warn("probe_refused", format!("the kernel cannot probe {}+{address:#x}: {reason}", module.name()));
        }
        Ok(true)
    }
}
