//! The programs of `workloads/runtimes/`, each on its virtual machine or interpreter.

use std::{path::PathBuf, process::Command};

use crate::{Running, compile, source, target_folder};

/// The syscall with which each of the programs ends a unit of work.
pub const POINT: &str = "syscall:access";
/// The releases of Python that come from conda-forge.
pub const CONDA_PYTHONS: [&str; 2] = ["3.12", "3.13"];
pub const DEBIAN_PYTHON: &str = "/usr/bin/python3";

/// Where `cargo xtask setup` puts one of [`CONDA_PYTHONS`].
pub fn conda_python_folder(release: &str) -> PathBuf {
    target_folder().join(format!("python-{release}"))
}

pub fn java(flags: &str) -> Running {
    Running::ready(
        Command::new("java").args(flags.split_whitespace()).arg("-jar").arg(compile("runtimes/Stages.java", "")),
    )
}

/// The flag with which Node names its functions.
pub const NODE_NAMES: &str = "--perf-basic-prof";

pub fn node(flags: &str) -> Running {
    node_script("runtimes/stages.js", flags)
}

/// Starts the host's Node, or the one that `RPROFD_NODE` names. It runs in the target folder, since a flag for a perf
/// map makes it leave a log in its working folder.
pub fn node_script(script: &str, flags: &str) -> Running {
    let program = std::env::var("RPROFD_NODE").unwrap_or("node".into());
    let mut words = program.split_whitespace();
    let mut command = Command::new(words.next().expect("RPROFD_NODE is empty"));
    command.args(words);
    command.current_dir(target_folder()).arg("--no-logfile-per-isolate").args(flags.split_whitespace());
    Running::ready(command.arg(source(script)))
}

pub fn python(interpreter: impl Into<PathBuf>) -> Running {
    Running::ready(Command::new(interpreter.into()).arg(source("runtimes/stages.py")))
}

/// The path of a process's perf map, which is removed when the value is dropped.
pub fn perf_map_of(target: &Running) -> tempfile::TempPath {
    tempfile::TempPath::try_from_path(format!("/tmp/perf-{}.map", target.pid())).unwrap()
}
