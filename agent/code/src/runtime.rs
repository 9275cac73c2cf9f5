//! The virtual machines and interpreters whose own code is of no interest to the author of a program that runs on them.

use serde::{Deserialize, Serialize};

use crate::Module;

#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub enum Runtime {
    Jvm,
    Node,
    Python,
    Ruby,
    Perl,
    Php,
    Lua,
}

/// Each runtime with the names of its modules, up to the version, and texts of which each such module has one among
/// its symbols. A program that embeds a runtime has another name, so its code stays its own.
const RUNTIMES: [(Runtime, &[&str], &[&str]); 7] = [
    (
        Runtime::Jvm,
        &["java", "libjvm", "libjli", "libjava", "libnio", "libnet", "libzip", "libjimage"],
        &["JLI_", "JNI_", "JVM_", "JNU_", "JIMAGE_"],
    ),
    (Runtime::Node, &["node", "nodejs", "libnode"], &["_ZN4node"]),
    (Runtime::Python, &["python", "libpython"], &["Py_BytesMain", "Py_Main"]),
    (Runtime::Ruby, &["ruby", "libruby"], &["ruby_init"]),
    (Runtime::Perl, &["perl", "libperl"], &["perl_run"]),
    (Runtime::Php, &["php", "php-fpm", "libphp"], &["zend_execute"]),
    (Runtime::Lua, &["lua", "liblua", "luajit", "libluajit"], &["lua_pcall"]),
];

/// Whether `path` lies in Python's standard library or in an installed package.
pub(crate) fn is_python_library(path: &str) -> bool {
    ["/lib/python3", "/lib64/python3"].iter().any(|part| path.contains(part))
}

impl Module {
    /// The runtime that the module is a part of. The extension modules of Python's libraries count as parts of Python.
    pub fn runtime(&self) -> Option<Runtime> {
        if self.path().to_str().is_some_and(is_python_library) {
            return Some(Runtime::Python);
        }
        let file_name = self.path().file_name()?.to_str()?;
        let stem = file_name.split(|letter: char| letter == '.' || letter.is_ascii_digit()).next()?;
        let (runtime, _, symbols) =
            RUNTIMES.iter().find(|(_, names, _)| names.contains(&stem.trim_end_matches('-')))?;
        symbols.iter().any(|text| self.symbol_names_contain(text)).then_some(*runtime)
    }
}
