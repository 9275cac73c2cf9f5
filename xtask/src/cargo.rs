//! Runs cargo from inside xtask.

use std::env;

use xshell::{Cmd, Shell, cmd};

/// `cargo` with `arguments`, which are split at spaces.
pub fn cargo<'a>(shell: &'a Shell, arguments: &str) -> Cmd<'a> {
    // The variables that cargo has set for xtask would make the inner cargo think that build scripts are out of date.
    let inherited = env::vars_os().map(|(name, _)| name).filter(|name| {
        ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix))
    });
    inherited.fold(cmd!(shell, "cargo"), |command, name| command.env_remove(name)).args(arguments.split(' '))
}
