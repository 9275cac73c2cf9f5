//! Which code may be a candidate. Time in any other code belongs to its nearest caller in scope.

use std::path::Path;

use globset::{Glob, GlobSet};
use rprofd_code::{
    Frame,
    generated::Author,
    names::{self, Pattern},
    system_code,
};
use rprofd_proto::v1::{self, CausalOptions};

use crate::{
    collector::MAX_LISTED,
    error::{Error, Result},
    parser::Module,
    target::{GENERATED_MODULE, ModuleCache},
};

/// The globs that the user gave for one kind of name.
struct Filter {
    include: GlobSet,
    exclude: GlobSet,
}

impl Filter {
    fn new(scope: Option<&v1::Scope>) -> Result<Self> {
        let set = |patterns: &[String]| {
            if patterns.len() > MAX_LISTED {
                return Err(Error::Invalid(format!("give at most {MAX_LISTED} globs for one scope")));
            }
            let globs = patterns.iter().map(|pattern| Glob::new(pattern.trim())).collect::<Result<Vec<_>, _>>();
            globs.and_then(GlobSet::new).map_err(|error| Error::Invalid(error.to_string()))
        };
        let scope = scope.cloned().unwrap_or_default();
        Ok(Self { include: set(&scope.include)?, exclude: set(&scope.exclude)? })
    }

    /// Whether something known by these names is in scope; `None` if the filter leaves that open.
    fn decide<'a>(&self, names: impl Iterator<Item = &'a Path> + Clone) -> Option<bool> {
        let any_in = |set: &GlobSet| names.clone().any(|name| set.is_match(name));
        if any_in(&self.exclude) { Some(false) } else { (!self.include.is_empty()).then(|| any_in(&self.include)) }
    }

    /// Like [`Self::decide`], for the paths of one file. A glob may match a whole path or any tail of it.
    fn decide_paths(&self, paths: &[&Path]) -> Option<bool> {
        let tails =
            paths.iter().flat_map(|&path| path.ancestors().filter_map(move |head| path.strip_prefix(head).ok()));
        self.decide(tails.chain(paths.iter().copied()).collect::<Vec<_>>().into_iter())
    }

    fn is_empty(&self) -> bool {
        self.include.is_empty() && self.exclude.is_empty()
    }
}

pub struct Scope {
    binaries: Filter,
    sources: Filter,
    functions: Filter,
    /// The globs that the user has given for the functions in scope.
    function_globs: Vec<String>,
}

impl Scope {
    pub fn new(options: &CausalOptions) -> Result<Self> {
        let [binaries, sources, functions] =
            [&options.binaries, &options.sources, &options.functions].map(|scope| Filter::new(scope.as_ref()));
        let function_globs = options.functions.iter().flat_map(|scope| scope.include.clone()).collect();
        Ok(Self { binaries: binaries?, sources: sources?, functions: functions?, function_globs })
    }

    /// What the globs for binaries say of a module, by its file or by the name that it was started with.
    fn decide_module(&self, module: &Module) -> Option<bool> {
        self.binaries.decide_paths(&[module.path(), &module.path().with_file_name(module.name())])
    }

    pub fn has_module(&self, module: &Module) -> bool {
        self.decide_module(module).unwrap_or(!system_code::is_system_library(module.name()))
    }

    /// Whether a module in scope may hold candidates. An interpreter or a virtual machine does only if the user has
    /// named it, or has named functions or sources.
    pub fn has_candidates_in(&self, module: &Module) -> bool {
        let names_code = !self.functions.include.is_empty() || !self.sources.include.is_empty();
        self.has_module(module) && (module.runtime().is_none() || names_code || self.decide_module(module).is_some())
    }

    /// What the globs for sources and functions say of a frame. `None` if they leave that open.
    fn decide_frame(&self, frame: &Frame) -> Option<bool> {
        let by_source = || self.sources.decide_paths(&[Path::new(frame.file.as_deref().unwrap_or_default())]);
        let by_name = || {
            let names = [&frame.readable(), &names::readable(&frame.function), &frame.function];
            self.functions.decide(names.map(Path::new).into_iter())
        };
        match (
            (!self.sources.is_empty()).then(by_source).flatten(),
            (!self.functions.is_empty()).then(by_name).flatten(),
        ) {
            (None, None) => None,
            (by_source, by_name) => Some(by_source != Some(false) && by_name != Some(false)),
        }
    }

    /// Whether a frame is in scope, given that its module is.
    pub fn has_frame(&self, module: &Module, frame: &Frame) -> bool {
        // A system library is in scope only if the user asked for it, and then all of its code is.
        self.decide_frame(frame).unwrap_or_else(|| {
            system_code::is_system_library(module.name())
                || !module.origins().is_system_or_third_party(&frame.function, frame.file.as_deref())
        })
    }

    pub fn has_generated(&self, frame: &Frame, author: Author) -> bool {
        self.binaries.decide_paths(&[Path::new(GENERATED_MODULE)]) != Some(false)
            && self.decide_frame(frame).unwrap_or(author == Author::Program)
    }

    /// For each glob of the functions in scope: a message, if the glob is a plain name that only modules out of scope
    /// have.
    pub fn reasons_left_out(&self, cache: &ModuleCache) -> Vec<Option<String>> {
        let modules = || cache.iter().map(|(_, module)| module);
        let reason = |name: &String| {
            let may_match_later =
                name.contains(['*', '?', '[', '{']) || modules().any(|module| module.runtime().is_some());
            let pattern = (!may_match_later).then(|| Pattern::new(name))?;
            let defines = |module: &Module| !module.entries_of(&pattern, self.has_module(module)).is_empty();
            let home = modules().find(|module| !self.has_module(module) && defines(module))?.name();
            modules()
                .all(|module| !self.has_module(module) || !defines(module))
                .then(|| format!("`{name}` is in {home}, which the scope leaves out; add --binary-scope {home}"))
        };
        self.function_globs.iter().map(reason).collect()
    }
}
