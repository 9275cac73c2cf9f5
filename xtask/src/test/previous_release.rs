//! The package of the previous release, from which the guest tests an upgrade.

use std::path::Path;

use rprofd_tests::workspace;
use xshell::{Shell, cmd};

use crate::{Result, cargo::cargo};

const COMMIT: &str = "b7c9add";

/// Builds that package from the repository's history into `package`, unless it is there. This is a whole second build.
pub fn build(shell: &Shell, package: &Path) -> Result {
    if package.exists() {
        return Ok(());
    }
    let (repository, checkout) = (workspace(), shell.create_dir(package.with_extension(""))?);
    let _inside = shell.push_dir(&checkout);
    let source = cmd!(shell, "git -C {repository} archive {COMMIT}").output()?.stdout;
    cmd!(shell, "tar -x").stdin(source).quiet().run()?;
    let printed = cargo(shell, "xtask dist").env_remove("CARGO_TARGET_DIR").read()?;
    let built = printed.lines().find(|line| line.ends_with(".deb")).ok_or("the previous release made no package")?;
    shell.copy_file(built, package)?;
    Ok(shell.remove_path(checkout)?)
}
