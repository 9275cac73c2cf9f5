//! The probes of a recording, kept in place in every process and module as those come and go.

pub mod budget;
pub mod cost;
mod links;
pub mod spec;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use procfs::KernelVersion;
use rprofd_code::{
    marks::{CozCounter, Mark, Role},
    system_code,
};
use rprofd_proto::v1::Warning;
use rprofd_shared::{
    control::MAX_SYSCALLS,
    probe::{Action, Key, object_key},
};

use self::{
    links::Links,
    spec::{Kind, Spec},
};
use crate::{
    error::{Error, Result},
    kernel::Kernel,
    parser::Module,
    recording::Members,
    target::{Library, describe},
    trust::Account,
};

/// Probes that are switched on and off together.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Group(u32);

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Site {
    pub address: u64,
    pub semaphore: Option<u64>,
    /// A way to count its visits without the probe.
    pub counter: Option<CozCounter>,
    pub action: Action,
    /// Comes back with each hit that is reported.
    pub number: u32,
    /// It fires when the function that starts here returns.
    pub on_return: bool,
}

impl Site {
    pub fn plain(address: u64, action: Action) -> Self {
        Self { address, semaphore: None, counter: None, action, number: 0, on_return: false }
    }
}

/// A spec that is looked for in every module.
struct Request {
    spec: Spec,
    group: Group,
    action: Action,
}

pub struct Probes {
    /// By group and module.
    sites: BTreeMap<(Group, u32), Vec<Site>>,
    off: BTreeSet<Group>,
    /// The groups that are for only some processes.
    confined: BTreeMap<Group, BTreeSet<u32>>,
    groups: u32,
    requests: Vec<Request>,
    links: Links,
    /// Whether the links may have fallen behind.
    stale: bool,
}

/// The sites that serve many marks. They are never switched off.
const SHARED: Group = Group(0);

impl Probes {
    pub fn new() -> Self {
        Self {
            sites: BTreeMap::new(),
            off: BTreeSet::new(),
            confined: BTreeMap::new(),
            groups: 0,
            requests: Vec::new(),
            links: Links::default(),
            stale: false,
        }
    }

    pub fn new_group(&mut self) -> Group {
        self.groups += 1;
        Group(self.groups)
    }

    pub fn add(&mut self, group: Group, module: u32, site: Site) {
        let sites = self.sites.entry((group, module)).or_default();
        if !sites.contains(&site) {
            sites.push(site);
            self.stale = true;
        }
    }

    /// Gives a group all its sites in one module.
    pub fn add_all(&mut self, group: Group, module: u32, sites: Vec<Site>) {
        self.stale |= !sites.is_empty();
        self.sites.insert((group, module), sites);
    }

    /// Keeps a group's probes out of all processes but these.
    pub fn confine(&mut self, group: Group, pids: BTreeSet<u32>) {
        if self.confined.get(&group) != Some(&pids) {
            self.links.close(|key| key.0 == group && !pids.contains(&key.1));
            self.confined.insert(group, pids);
            self.stale = true;
        }
    }

    /// Makes each visit of `mark` do `action`.
    pub fn add_mark(
        &mut self,
        kernel: &mut Kernel,
        group: Group,
        module: u32,
        mark: &Mark,
        action: Action,
    ) -> Result<()> {
        match mark.counter_object {
            None => self.add(
                group,
                module,
                Site { semaphore: mark.semaphore, counter: mark.counter, ..Site::plain(mark.site, action) },
            ),
            Some(object) => {
                kernel.bind_key(&object_key(object, mark.site), action)?;
                self.add(SHARED, module, Site::plain(mark.site, Action::new(Action::BY_OBJECT, 0)));
            }
        }
        Ok(())
    }

    /// Watches the functions through which `module` lets a program name its marks at run time, if it has any.
    pub fn add_reporters(&mut self, number: u32, module: &Module) -> bool {
        let sites = module.progress_api_sites();
        sites.iter().for_each(|&site| self.add(SHARED, number, Site::plain(site, Action::new(Action::BY_NAME, 0))));
        !sites.is_empty()
    }

    /// Makes each visit of `spec` do `action`. Call before any module is known.
    pub fn request(&mut self, kernel: &mut Kernel, spec: Spec, group: Group, action: Action) -> Result<()> {
        if let Kind::Syscall(syscall) = spec.kind {
            let actions = &kernel.control.syscall_probes[syscall.id() as usize % MAX_SYSCALLS];
            if actions.get() >> 48 != 0 {
                return Err(Error::Limit(format!("{} can serve at most four times in one recording", spec.text)));
            }
            actions.set(actions.get() << 16 | u64::from(action.0));
        }
        match &spec.kind {
            Kind::Kokkos(label) => kernel.bind_label(label, action, 0)?,
            Kind::OpenCl(name) => kernel.bind_kernel(name, action)?,
            _ => {}
        }
        self.requests.push(Request { spec, group, action });
        Ok(())
    }

    /// Looks for every request in a module that is new.
    pub fn search(&mut self, kernel: &mut Kernel, number: u32, module: &Module) -> Result<()> {
        let mut requests = std::mem::take(&mut self.requests);
        let result = requests.iter_mut().try_for_each(|request| self.resolve(kernel, request, number, module));
        self.requests = requests;
        result
    }

    fn resolve(
        &mut self,
        kernel: &mut Kernel,
        Request { spec, group, action }: &mut Request,
        number: u32,
        module: &Module,
    ) -> Result<()> {
        if let Kind::Usdt { provider, name } = &spec.kind {
            for probe in module.usdt_probes().iter().filter(|probe| probe.provider == *provider && probe.name == *name)
            {
                self.add(*group, number, Site { semaphore: probe.semaphore, ..Site::plain(probe.site, *action) });
                spec.found = true;
            }
            return Ok(());
        }
        let may_be_mark = matches!(spec.kind, Kind::Name(_)) && !system_code::is_system_library(module.name());
        let role = if action.role() == Action::BEGIN { Role::Begin } else { Role::End };
        let mut marks = if may_be_mark { module.marks() } else { Vec::new() };
        marks.retain(|mark| mark.name == spec.text && (mark.role == Role::Progress || mark.role == role));
        if !marks.is_empty() {
            spec.found = true;
            return marks.iter().try_for_each(|mark| self.add_mark(kernel, *group, number, mark, *action));
        }
        for site in spec.entries(module, true).into_iter().filter_map(|entry| module.probe_site(entry)) {
            self.add(*group, number, Site::plain(site, *action));
        }
        if may_be_mark && !spec.found && self.add_reporters(number, module) {
            kernel.bind_key(&name_key(&spec.text), *action)?;
            spec.found = true;
        }
        Ok(())
    }

    /// Why a request of `group` has not been found, if one has not.
    pub fn absence(&self, group: Group, library: &Library) -> Option<String> {
        self.requests
            .iter()
            .find(|request| request.group == group && !request.spec.found)
            .map(|request| request.spec.absence(library))
    }

    /// Each with its module.
    pub fn sites_of(&self, group: Group) -> impl Iterator<Item = (u32, &Site)> {
        let modules = self.sites.range((group, 0)..=(group, u32::MAX));
        modules.flat_map(|(&(_, module), sites)| sites.iter().map(move |site| (module, site)))
    }

    pub fn switch(&mut self, group: Group, on: bool) {
        if on {
            self.stale |= self.off.remove(&group);
        } else if self.off.insert(group) {
            self.links.close(|key| key.0 == group);
        }
    }

    /// Waits until the probes that were switched off or removed have gone.
    pub fn await_removal(&mut self) {
        self.links.await_closing();
    }

    pub fn remove(&mut self, group: Group) {
        self.sites.retain(|key, _| key.0 != group);
        self.links.close(|key| key.0 == group);
    }

    /// Call when a process has mapped other modules than before.
    pub fn invalidate(&mut self) {
        self.stale = true;
    }

    pub fn forget_process(&mut self, pid: u32) {
        self.links.close(|key| key.1 == pid);
    }

    /// Puts in place whatever is missing.
    pub fn attach(
        &mut self,
        kernel: &Kernel,
        library: &Library,
        members: &Members,
        account: &Account,
    ) -> Result<Vec<Warning>> {
        let mut warnings = Vec::new();
        if !std::mem::take(&mut self.stale) {
            return Ok(warnings);
        }
        for (&(group, number), sites) in self.sites.iter().filter(|((group, _), _)| !self.off.contains(group)) {
            let Some(module) = library.get(number) else { continue };
            let is_for = |pid: u32| self.confined.get(&group).is_none_or(|pids| pids.contains(&pid));
            for (process, _) in members.using(number).filter(|(process, _)| is_for(process.pid)) {
                if returns_make_syscalls() && sites.iter().any(|site| site.on_return) && process.has_seccomp_filter() {
                    let (name, module) = (describe(process.pid), module.name());
                    let message =
                        format!("{name} has a seccomp filter, so following its calls of {module} needs Linux 6.14");
                    warnings.push(Warning::new("probe_refused", message));
                    continue;
                }
                let key = (group, process.pid, number);
                if self.links.has(&key) {
                    continue;
                }
                let permit = account.probes.take(sites.len())?;
                for (address, error) in self.links.attach((key, permit), &kernel.probe_program, process, module, sites)
                {
                    warnings.push(Warning::new(
                        "probe_refused",
                        format!("the kernel cannot probe {}+{address:#x}: {error}", module.name()),
                    ));
                }
            }
        }
        Ok(warnings)
    }
}

/// From Linux 6.11 to 6.13 a return probe may make a syscall, which a seccomp filter could punish.
pub fn returns_make_syscalls() -> bool {
    static ANSWER: LazyLock<bool> = LazyLock::new(|| {
        !KernelVersion::current()
            .is_ok_and(|version| !(KernelVersion::new(6, 11, 0)..KernelVersion::new(6, 14, 0)).contains(&version))
    });
    *ANSWER
}

fn name_key(name: &str) -> Key {
    let mut key: Key = [0; _];
    let len = name.len().min(key.len() - 1);
    key[..len].copy_from_slice(&name.as_bytes()[..len]);
    key
}
