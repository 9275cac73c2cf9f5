//! Attaches the probes that are missing, in batches that are small enough to leave time for other work between them.

use std::{io, os::fd::OwnedFd, thread};

use rprofd_code::Source;

use super::{Group, Probes, Site, links::LinkKey, returns_make_syscalls};
use crate::{
    error::Result,
    output::Sink,
    parser::Module,
    process::{Process, describe},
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
    let locate_one = |(&site, offset): (&&'a Site, Option<u64>)| {
        let semaphore = site.semaphore.map_or(Some(0), |address| module.file_offsets(&[address]).pop()?)?;
        let cookie = u64::from(site.id) << 32 | u64::from(site.action.0);
        Some((site, Uprobe { offset: offset?, semaphore, cookie }))
    };
    sites.iter().zip(offsets).filter_map(locate_one).collect()
}

impl Probes {
    /// Attaches whatever probes are missing. [`Self::check`] tells whether that has worked.
    pub fn attach(&mut self, targets: &Targets, sink: &mut Sink) {
        self.attach_some(targets, sink, u64::MAX);
    }

    /// Attaches missing probes for about `slice_ns`, and tells whether none is missing any more.
    pub fn attach_some(&mut self, targets: &Targets, sink: &mut Sink, slice_ns: u64) -> bool {
        let deadline = now().saturating_add(slice_ns);
        if std::mem::take(&mut self.needs_attaching) {
            self.queue = self.list_missing(targets);
        }
        while let Some(&key) = self.queue.last() {
            if now() >= deadline {
                return false;
            }
            match self.attach_batch(key, targets, sink) {
                Ok(true) => {}
                Ok(false) => self.queue.truncate(self.queue.len() - 1),
                Err(error) => {
                    self.failure = Some(error);
                    self.queue.clear();
                }
            }
        }
        true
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
        let processes = targets.members.processes();
        let mut keys: Vec<LinkKey> =
            processes.flat_map(|process| self.missing_in(process.pid, targets)).map(|(key, _)| key).collect();
        keys.reverse();
        keys
    }

    /// The links of a process that lack sites, each with the number that it lacks.
    fn missing_in(&self, pid: u32, targets: &Targets) -> impl Iterator<Item = (LinkKey, usize)> {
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
        let batch = &missing[..missing.len().min(if self.program.has_uprobe_multi { MAX_BATCH_SITES } else { 1 })];
        let permit = targets.caller.account.probes.take(batch.len())?;

        let mut wanted: Vec<&Site> =
            batch.iter().filter(|site| !self.refused.contains(&(key.module, site.address))).collect();
        if returns_make_syscalls() && sites.iter().any(|site| site.on_return) && process.has_seccomp_filter() {
            let (name, module) = (describe(key.pid), module.name());
            let message = format!("{name} has a seccomp filter, so following its calls of {module} needs Linux 6.14");
            sink.warn("probe_refused", message);
            wanted.clear();
        }
        let located = locate(module, &wanted);
        let (program, mut refused) = (&self.program, Vec::new());
        self.links.extend(key, batch.len(), permit, || {
            let Source::File(file) = module.source() else { return Vec::new() };
            let mut outcome = Outcome::default();
            for on_return in [true, false] {
                let of_kind = located.iter().filter(|(site, _)| site.on_return == on_return);
                let probes: Vec<_> = of_kind.map(|(site, probe)| (site.address, *probe)).collect();
                let attach = |probes: &[Uprobe]| program.attach(file, key.pid, probes, on_return);
                outcome.merge(attach_accepted(&probes, process, &attach));
            }
            // The kernel found the process by its id, which meant the right process only if that is still alive.
            if !process.is_alive() {
                return Vec::new();
            }
            refused = outcome.refused;
            outcome.links
        });
        self.attached_at.insert(key.pid, now());
        for (address, error) in refused {
            if error.raw_os_error() == Some(UNSUPPORTED_INSTRUCTION) {
                self.refused.insert((key.module, address));
            }
            sink.warn("probe_refused", format!("the kernel cannot probe {}+{address:#x}: {error}", module.name()));
        }
        Ok(true)
    }
}
