//! The paths at which the parser may ask for a file. They cover the search of `rprofd_code`, which runs in the parser
//! and so cannot be trusted to keep to them.

use std::{
    ffi::OsStr,
    path::{Component, Path, PathBuf},
};

use rprofd_code::SYSTEM_DEBUG_DIR;

/// Split DWARF and the files of dwz can be in any folder. These are the extensions that they have.
const DEBUG_EXTENSIONS: [&str; 6] = ["dwo", "dwp", "dwz", "sup", "debug", "dbg"];

/// Returns whether a debug file of the module at `module` can be at `path`.
pub fn may_hold_debug_file(path: &Path, module: &Path, debug_dirs: &[PathBuf]) -> bool {
    // Whether `path` lies under `folder`, and does not climb out of it again.
    let is_under = |folder: &Path| {
        path.strip_prefix(folder).is_ok_and(|rest| rest.components().all(|part| part != Component::ParentDir))
    };
    let folder = path.parent().unwrap_or(path);
    debug_dirs.iter().any(|named| is_under(named))
        || is_under(SYSTEM_DEBUG_DIR.as_ref())
        || Some(folder) == module.parent()
        || folder.components().any(|part| [".debug", ".dwz"].map(OsStr::new).contains(&part.as_os_str()))
        || path.extension().is_some_and(|extension| DEBUG_EXTENSIONS.map(OsStr::new).contains(&extension))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_places_of_debug_files_are_searched() {
        let allows = |path: &str| may_hold_debug_file(path.as_ref(), "/opt/app/server".as_ref(), &["/symbols".into()]);
        for path in [
            "/opt/app/any-name",
            "/opt/app/.debug/server",
            "/usr/lib/debug/opt/app/server",
            "/symbols/server",
            "/build/main.dwo",
            "/opt/app/../.dwz/common",
        ] {
            assert!(allows(path), "{path}");
        }
        for path in ["/usr/bin/tool", "/opt/app/../other/tool", "/symbols/../bin/tool", "/symbols2/server", "/", ""] {
            assert!(!allows(path), "{path}");
        }
    }
}
