//! Where `cargo xtask setup` puts the tools that Debian lacks.

use std::{env, ffi::OsString, path::PathBuf};

use crate::workload::target;

pub const PYTHON_PACKAGES: &str = "grpcio grpcio-tools mypy playwright ruff types-grpcio types-protobuf";

pub fn python_folder() -> PathBuf {
    target().join("python/packages")
}

/// The Python modules of the schema.
pub fn generated() -> PathBuf {
    target().join("python/generated")
}

pub fn python_path() -> OsString {
    env::join_paths([python_folder(), generated()]).unwrap()
}

pub fn conda_folder() -> PathBuf {
    target().join("conda")
}

/// The one on the `PATH`, or else that of conda-forge.
pub fn grpcurl() -> PathBuf {
    let folders = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&folders)
        .map(|folder| folder.join("grpcurl"))
        .find(|path| path.exists())
        .unwrap_or(conda_folder().join("bin/grpcurl"))
}
