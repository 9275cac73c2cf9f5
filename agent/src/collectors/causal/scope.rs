//! Which code may be a candidate. Time in any other code belongs to its nearest caller in scope.

use std::path::Path;

use globset::{Glob, GlobSet};
use rprofd_code::{Frame, names, system_code};
use rprofd_proto::v1::{self, CausalOptions};

use crate::{
    collector::MAX_LISTED,
    error::{Error, Result},
    parser::Module,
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

    /// Like [`Self::decide`], for a path. A glob may match the whole path or any tail of it.
    fn decide_path(&self, path: &Path) -> Option<bool> {
        self.decide(
            path.ancestors()
                .filter_map(|head| path.strip_prefix(head).ok())
                .chain([path])
                .collect::<Vec<_>>()
                .into_iter(),
        )
    }

    fn is_empty(&self) -> bool {
        self.include.is_empty() && self.exclude.is_empty()
    }
}

pub struct Scope {
    binaries: Filter,
    sources: Filter,
    functions: Filter,
}

impl Scope {
    pub fn new(options: &CausalOptions) -> Result<Self> {
        let [binaries, sources, functions] =
            [&options.binaries, &options.sources, &options.functions].map(|scope| Filter::new(scope.as_ref()));
        Ok(Self { binaries: binaries?, sources: sources?, functions: functions? })
    }

    pub fn has_module(&self, module: &Module) -> bool {
        self.binaries.decide_path(module.path()).unwrap_or(!system_code::is_system_library(module.name()))
    }

    /// Whether a frame is in scope, given that its module is.
    pub fn has_frame(&self, module: &Module, frame: &Frame) -> bool {
        let file = frame.file.as_deref();
        let by_source =
            (!self.sources.is_empty()).then(|| self.sources.decide_path(Path::new(file.unwrap_or_default()))).flatten();
        let by_name = || {
            self.functions
                .decide([names::readable(&frame.function).as_str(), &frame.function].map(Path::new).into_iter())
        };
        match (by_source, (!self.functions.is_empty()).then(by_name).flatten()) {
            // A system library is in scope only if the user asked for it, and then all of its code is.
            (None, None) => {
                system_code::is_system_library(module.name())
                    || !module.origins().is_system_or_third_party(&frame.function, file)
            }
            (by_source, by_name) => by_source != Some(false) && by_name != Some(false),
        }
    }
}
