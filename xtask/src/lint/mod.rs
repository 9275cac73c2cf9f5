//! `cargo xtask lint`: formatting, the compilers' lints, and the rules of the code's structure.

mod arch;
mod imports;
mod layers;
mod sources;

use rprofd_tests::{tools, workspace};
use xshell::{Shell, cmd};

use crate::{Result, cargo::cargo, cross};

/// The folders of the code that is shipped.
const PRODUCT_FOLDERS: [&str; 4] = ["agent", "agent-ebpf", "cli", "proto"];
const DAEMON_FOLDER: &str = "agent/src";

pub fn run(shell: &Shell) -> Result {
    cargo(shell, "fmt --all --check").run()?;
    check_structure()?;
    check_python(shell)?;
    // With the release profile, clippy shares its build scripts and macros with the build of the tests.
    cargo(shell, "clippy --release --locked --workspace --all-targets -- -D warnings").run()?;
    let mut ebpf = cross::cargo("clippy", "rprofd-ebpf", &[])?;
    let passed = ebpf.args(["--", "-D", "warnings"]).current_dir(workspace()).status()?.success();
    if passed { Ok(()) } else { Err("the eBPF programs fail their lints".into()) }
}

/// Checks the layering of the daemon's modules, and that knowledge of the processor stays in `arch` modules.
pub fn check_structure() -> Result {
    let mut violations = layers::check(&sources::read(DAEMON_FOLDER)?);
    for folder in PRODUCT_FOLDERS {
        violations.extend(sources::read(folder)?.iter().flat_map(arch::check));
    }
    for violation in &violations {
        eprintln!("error: {violation}");
    }
    if violations.is_empty() { Ok(()) } else { Err("the code breaks the rules of its structure".into()) }
}

fn check_python(shell: &Shell) -> Result {
    let python = || cmd!(shell, "python3 -m").env("PYTHONPATH", tools::python_path());
    python().args(["ruff", "format", "--check"]).run()?;
    python().args(["ruff", "check"]).run()?;
    // Untyped calls are allowed because the client that grpcio generates has no annotations.
    let mypy = "mypy --strict --allow-untyped-calls --follow-imports=silent --cache-dir=target/mypy";
    let sources = ["proto/python/rprofd", "proto/examples"];
    Ok(python().args(mypy.split(' ')).args(sources).env("MYPYPATH", tools::generated()).run()?)
}
