//! Makes the Kokkos of a launched program load the helper as its tool, which needs neither symbols nor injection.
//!
//! No environment variable suits every Kokkos. Before 3.7 it reads only `KOKKOS_PROFILE_LIBRARY`. Later versions warn of
//! that variable, abort if `KOKKOS_TOOLS_LIBS` differs from it, and warn of either if they were built without libdl. So
//! the client names the helper in a variable that Kokkos ignores. Once a process has mapped its Kokkos, the daemon renames
//! that variable in the process's memory to the right one, unless the job has named a tool of its own.

use std::{io::Read, os::unix::fs::FileExt};

use rprofd_helper::KOKKOS_TOOL_VARIABLE;

use crate::{parser::Module, process::Process, trust::Caller};

/// The variables that name a tool, the newer first.
const VARIABLES: [&str; 2] = ["KOKKOS_TOOLS_LIBS", "KOKKOS_PROFILE_LIBRARY"];
/// The start of the command-line options that name a tool.
const OPTION: &str = "--kokkos-tools-lib";
/// Part of the warning that a Kokkos without libdl prints if a variable names a tool.
const NO_LIBDL_WARNING: &str = "kokkos-tools is disabled";
const MAX_ENVIRONMENT_BYTES: u64 = 8 << 20;

/// The variable from which the Kokkos in `module` loads a tool. `None` if there is no Kokkos, or it can load none.
pub fn read_by(module: &Module) -> Option<&'static str> {
    VARIABLES
        .into_iter()
        .find(|name| module.rodata_contains(name))
        .filter(|_| !module.rodata_contains(NO_LIBDL_WARNING))
}

#[derive(Debug, PartialEq)]
enum Environment {
    /// Kokkos will load the helper.
    NamesHelper,
    /// The client's variable is at this offset, and no tool is named.
    HasClientVariable(usize),
    /// Another tool is named, or the client's variable has been removed.
    Unsuitable,
}

fn classify(environment: &[u8], variable: &str) -> Environment {
    let find = |name: &str| {
        let mut offset = 0;
        environment.split(|&byte| byte == 0).find_map(|entry| {
            let start = offset;
            offset += entry.len() + 1;
            Some((start, entry.strip_prefix(name.as_bytes())?.strip_prefix(b"=")?))
        })
    };
    match find(KOKKOS_TOOL_VARIABLE) {
        _ if find(variable).is_some_and(|(_, path)| path.ends_with(rprofd_helper::name().as_bytes())) => {
            Environment::NamesHelper
        }
        Some((offset, [b'/', ..])) if VARIABLES.iter().all(|name| find(name).is_none()) => {
            Environment::HasClientVariable(offset)
        }
        _ => Environment::Unsuitable,
    }
}

/// The text that replaces the client's `NAME=`. A shorter name is followed by slashes, which lengthen the path.
fn replacement(variable: &str) -> String {
    format!("{variable}={}", "/".repeat(KOKKOS_TOOL_VARIABLE.len() - variable.len()))
}

/// Makes `variable` name the helper in `process`. Returns `None` if it cannot, or must not.
pub fn point_at_helper(process: &Process, caller: &Caller, variable: &str) -> Option<()> {
    // The descriptor stays with the present program, so the write cannot land in one that is exec'd meanwhile.
    let memory = process.memory().ok()?;
    caller.authorise(process).ok()?;
    if process.read("cmdline").ok()?.split('\0').any(|word| word.starts_with(OPTION)) {
        return None;
    }
    let start = process.proc.stat().ok()?.env_start?;
    let mut environment = Vec::new();
    process.open_file("environ").ok()?.take(MAX_ENVIRONMENT_BYTES).read_to_end(&mut environment).ok()?;
    match classify(&environment, variable) {
        Environment::NamesHelper => Some(()),
        Environment::HasClientVariable(offset) => {
            memory.write_all_at(replacement(variable).as_bytes(), start.checked_add(offset as u64)?).ok()
        }
        Environment::Unsuitable => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_variable_is_renamed_in_place_unless_a_tool_is_named() {
        let original = format!("A=1\0{KOKKOS_TOOL_VARIABLE}=/cache/{}\0B=2\0", rprofd_helper::name());
        for variable in VARIABLES {
            assert_eq!(classify(original.as_bytes(), variable), Environment::HasClientVariable(4));
            let renamed = original.replace(&format!("{KOKKOS_TOOL_VARIABLE}="), &replacement(variable));
            assert_eq!(renamed.len(), original.len());
            assert_eq!(classify(renamed.as_bytes(), variable), Environment::NamesHelper);
            for other in VARIABLES {
                assert_eq!(
                    classify(format!("{original}{other}=own.so\0").as_bytes(), variable),
                    Environment::Unsuitable
                );
            }
        }
    }
}
