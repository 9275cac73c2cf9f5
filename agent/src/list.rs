//! What can be probed in a process. The process is read, never traced.

use std::{collections::BTreeSet, sync::Arc};

use globset::GlobBuilder;
use rprofd_code::{names, system_code::is_system_library};
use rprofd_proto::v1::{ListRequest, ListResponse, list_response::Entry};

use crate::{
    error::{Error, Result},
    parser::Module,
    target::ModuleCache,
    trust::Caller,
};

/// Runtimes that show by the start of a library's name.
const RUNTIMES: [(&str, &str); 9] = [
    ("libstdc++", "C++"),
    ("libc++", "C++"),
    ("libgfortran", "Fortran"),
    ("libgomp", "OpenMP"),
    ("libomp", "OpenMP"),
    ("libmpi", "MPI"),
    ("libOpenCL", "OpenCL"),
    ("libkokkoscore", "Kokkos"),
    ("libtrilinos_kokkoscore", "Kokkos"),
];

pub fn list(caller: Arc<Caller>, request: &ListRequest) -> Result<ListResponse> {
    let pattern = request.pattern.trim();
    let glob = GlobBuilder::new(if pattern.is_empty() { "*" } else { pattern }).case_insensitive(true).build();
    let glob = glob.map_err(|error| Error::Invalid(error.to_string()))?.compile_matcher();
    let process = caller.open_target(request.pid)?;
    let mut modules = ModuleCache::new(Arc::clone(&caller), &request.debug_dirs)?;
    modules.scan(&process);
    // The process may have exec'd a privileged program while it was being read.
    caller.authorise(&process)?;

    let mut found = BTreeSet::new();
    for (_, module) in modules.iter() {
        let names = contents(module, !pattern.is_empty()).filter(|(_, name)| glob.is_match(name));
        found.extend(names.map(|(kind, name)| (kind == "function", kind, module.name(), name)));
    }
    let entry = |(_, kind, module, name): (bool, &str, &str, String)| Entry {
        kind: kind.to_owned(),
        name,
        module: module.to_owned(),
    };
    Ok(ListResponse { entries: found.into_iter().map(entry).collect(), warnings: modules.take_warnings() })
}

/// The runtimes, marks, USDT probes and functions of a module, each with its kind.
fn contents(module: &Module, with_system_code: bool) -> impl Iterator<Item = (&'static str, String)> {
    let is_program_code = !is_system_library(module.name());
    let by_name = RUNTIMES.iter().filter(|(prefix, _)| module.name().starts_with(prefix)).map(|&(_, runtime)| runtime);
    let runtimes = by_name.chain(module.is_go().then_some("Go")).chain(module.is_rust().then_some("Rust"));
    let marks = is_program_code.then(|| module.marks()).into_iter().flatten().map(|mark| ("mark", mark.name));
    let probes =
        module.usdt_probes().into_iter().map(|probe| ("usdt", format!("usdt:{}:{}", probe.provider, probe.name)));
    let functions = (is_program_code || with_system_code).then(|| module.functions()).into_iter().flatten();
    let functions = functions.filter(move |symbol| {
        names::is_entry(&symbol.name)
            && (with_system_code || !module.origins().is_system_or_third_party(&symbol.name, None))
    });
    let runtimes = runtimes.map(|runtime| ("runtime", runtime.to_owned()));
    runtimes.chain(marks).chain(probes).chain(functions.map(|symbol| ("function", names::readable(&symbol.name))))
}
