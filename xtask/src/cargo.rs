//! Runs cargo from inside xtask.

use std::env;

use rprofd_tests::tools;
use xshell::{Cmd, Shell, cmd};

/// `cargo` with `arguments`, which are split at spaces.
pub fn cargo<'a>(shell: &'a Shell, arguments: &str) -> Cmd<'a> {
    // The variables that cargo has set for xtask would make the inner cargo think that build scripts are out of date.
    let inherited = env::vars_os().map(|(name, _)| name).filter(|name| {
        ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix))
    });
    // Every build links against the old glibc once that is installed, so the programs that are tested are those released.
    let sysroot = Some(tools::sysroot()).filter(|folder| folder.exists()).map(|folder| ("RPROFD_SYSROOT", folder));
    inherited
        .fold(cmd!(shell, "cargo"), |command, name| command.env_remove(name))
        .envs(sysroot)
        .args(arguments.split(' '))
}
