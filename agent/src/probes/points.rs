//! Turns the points that the user or the program has named into probe sites and bindings.

use rprofd_code::{
    marks::{Mark, Role},
    system_code::is_system_library,
};
use rprofd_shared::probe::{Action, Key, name_key, object_key, tagged_key};

use super::{
    Group, Probes, Site,
    spec::{Kind, Scheme, Spec},
    timed_calls::TimedCallSites,
};
use crate::{
    error::{Error, Result},
    parser::Module,
    target::ModuleCache,
};

/// The group of the sites that serve many marks. It is never disabled.
const SHARED: Group = Group(0);

/// A point that is looked for in every module.
pub(super) struct PointRequest {
    spec: Spec,
    group: Group,
    action: Action,
    /// Whether the function of a timed call may end in a jump that cannot be followed.
    has_unknown_tail_call: bool,
}

impl Probes {
    pub fn parse(&self, text: &str) -> Result<Spec> {
        Spec::parse(text, &self.schemes)
    }

    /// Makes each visit of the point that `text` names do `action`. Call this before any module is known.
    pub fn request_point(&mut self, text: &str, group: Group, action: Action) -> Result<()> {
        let spec = self.parse(text)?;
        if action.is_in_timed_call() && !matches!(spec.kind, Kind::Name(_)) {
            return Err(Error::Invalid(format!("`{}` is no function; give two points, as BEGIN..END", spec.text)));
        }
        match &spec.kind {
            Kind::Syscall(syscall) if !self.bindings.bind_syscall(syscall.id() as usize, action) => {
                return Err(Error::Limit(format!("{} can serve at most four times in one recording", spec.text)));
            }
            Kind::RuntimeName(scheme, name) => {
                let (key, prefix) = (tagged_key(scheme.key_tag, name.as_bytes()), scheme.prefix);
                if self.bindings.has_action(&key) {
                    return Err(Error::Limit(format!("{prefix}:{name} can serve as a point only once in a recording")));
                }
                self.bindings.bind_key(&key, action)?;
            }
            _ => {}
        }
        self.requests.push(PointRequest { spec, group, action, has_unknown_tail_call: false });
        Ok(())
    }

    /// Why a point that was requested for `group` has not been found, if one has not.
    pub fn reason_not_found(&self, group: Group, modules: &ModuleCache) -> Option<String> {
        let missing = self.requests.iter().find(|request| request.group == group && !request.spec.is_found)?;
        let reason = missing.spec.reason_not_found(modules);
        Some(match missing.action.is_in_timed_call() {
            true => format!("{reason} (for a mark or an inlined function, give two points, as BEGIN..END)"),
            false => reason,
        })
    }

    /// Whether the timed calls of `group` may end in a jump that cannot be followed.
    pub fn has_unknown_tail_call(&self, group: Group) -> bool {
        self.requests.iter().any(|request| request.group == group && request.has_unknown_tail_call)
    }

    /// Has samples tell whether they are inside a runtime's region. Returns the region's bit in
    /// [`crate::kernel::Sample::open_regions`], or `None` if too many regions are tracked already.
    pub fn track_region(&mut self, scheme: &Scheme, name: &str) -> Result<Option<u64>> {
        self.bindings.track_region(&tagged_key(scheme.key_tag, name.as_bytes()))
    }

    /// Has samples tell which kernel of a runtime they are in. Each kernel's name arrives as a `NewKernelName` event.
    pub fn track_kernels(&self) {
        self.bindings.track_kernels();
    }

    pub fn scheme_with_tag(&self, key_tag: u8) -> Option<&'static Scheme> {
        self.schemes.iter().copied().find(|scheme| scheme.key_tag == key_tag)
    }

    /// Makes each call of the progress API with the name in `key` do `action`.
    pub fn bind_mark_name(&mut self, key: &Key, action: Action) -> Result<()> {
        self.bindings.bind_key(key, action)
    }

    /// Makes each visit of `mark`, which is in the module with this id, do `action`.
    pub fn add_mark(&mut self, group: Group, module: u32, mark: &Mark, action: Action) -> Result<()> {
        if let Some(object) = mark.counter_object {
            self.bindings.bind_key(&object_key(object, mark.site), action)?;
            self.add(SHARED, module, Site::plain(mark.site, Action::new(Action::BY_OBJECT, 0)));
        } else {
            let site = Site { semaphore: mark.semaphore, counter: mark.counter, ..Site::plain(mark.site, action) };
            self.add(group, module, site);
        }
        Ok(())
    }

    /// Probes the functions through which a module lets a program name its marks at run time. Tells whether it has any.
    pub fn add_progress_api(&mut self, id: u32, module: &Module) -> bool {
        let sites = module.progress_api_sites();
        sites.iter().for_each(|&site| self.add(SHARED, id, Site::plain(site, Action::new(Action::BY_NAME, 0))));
        !sites.is_empty()
    }

    /// Looks for every requested point in a module that is new.
    pub fn find_points(&mut self, id: u32, module: &Module) -> Result<()> {
        let mut requests = std::mem::take(&mut self.requests);
        let result = requests.iter_mut().try_for_each(|request| self.find_point(request, id, module));
        self.requests = requests;
        result
    }

    fn find_point(&mut self, request: &mut PointRequest, id: u32, module: &Module) -> Result<()> {
        let (spec, group, action) = (&mut request.spec, request.group, request.action);
        if action.is_in_timed_call() {
            let found = TimedCallSites::find(module, &spec.find_functions(module), action.parameter());
            spec.is_found |= found.has_entry;
            request.has_unknown_tail_call |= found.has_unknown_tail_call;
            found.sites.into_iter().for_each(|site| self.add(group, id, site));
            return Ok(());
        }
        if let Kind::Usdt { provider, name } = &spec.kind {
            for probe in module.usdt_probes().iter().filter(|probe| probe.provider == *provider && probe.name == *name)
            {
                self.add(group, id, Site { semaphore: probe.semaphore, ..Site::plain(probe.site, action) });
                spec.is_found = true;
            }
            return Ok(());
        }
        let may_be_mark = matches!(spec.kind, Kind::Name(_)) && !is_system_library(module.name());
        let role = if action.role() == Action::BEGIN { Role::Begin } else { Role::End };
        let mut marks = if may_be_mark { module.marks() } else { Vec::new() };
        marks.retain(|mark| mark.name == spec.text && (mark.role == Role::Progress || mark.role == role));
        if !marks.is_empty() {
            spec.is_found = true;
            return marks.iter().try_for_each(|mark| self.add_mark(group, id, mark, action));
        }
        for site in spec.find_entries(module, true).into_iter().filter_map(|entry| module.probe_site(entry)) {
            self.add(group, id, Site::plain(site, action));
        }
        if may_be_mark && !spec.is_found && self.add_progress_api(id, module) {
            self.bind_mark_name(&name_key(spec.text.as_bytes()), action)?;
            spec.is_found = true;
        }
        Ok(())
    }
}
