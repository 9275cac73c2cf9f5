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
        &["java", "libjvm", "libjli", "libjava", "libnio", "libjimage"],
        &["JLI_", "JNI_", "JVM_", "JNU_", "JIMAGE_"],
    ),
    (Runtime::Node, &["node", "nodejs", "libnode"], &["_ZN4node"]),
    (Runtime::Python, &["python", "libpython"], &["Py_BytesMain", "Py_Main"]),
    (Runtime::Ruby, &["ruby", "libruby"], &["ruby_init"]),
    (Runtime::Perl, &["perl", "libperl"], &["perl_run"]),
    (Runtime::Php, &["php", "php-fpm", "libphp"], &["zend_execute"]),
    (Runtime::Lua, &["lua", "liblua", "luajit", "libluajit"], &["lua_pcall"]),
];

impl Module {
    /// The runtime that the module is a part of.
    pub fn runtime(&self) -> Option<Runtime> {
        let file_name = self.path().file_name()?.to_str()?;
        let stem = file_name.split(|letter: char| letter == '.' || letter.is_ascii_digit()).next()?;
        let (runtime, _, symbols) =
            RUNTIMES.iter().find(|(_, names, _)| names.contains(&stem.trim_end_matches('-')))?;
        symbols.iter().any(|text| self.symbol_names_contain(text)).then_some(*runtime)
    }
}
