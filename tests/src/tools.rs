//! Where `cargo xtask setup` puts the tools that Debian lacks.

use std::{env, ffi::OsString, path::PathBuf};

use crate::target_folder;

pub const PYTHON_PACKAGES: &str =
    "grpcio grpcio-reflection grpcio-tools mypy playwright ruff types-grpcio types-protobuf";

pub fn python_folder() -> PathBuf {
    target_folder().join("python/packages")
}

/// The folder of the Python modules that are generated from the schema.
pub fn generated() -> PathBuf {
    target_folder().join("python/generated")
}

/// The `PYTHONPATH` that finds both the installed packages and the generated modules.
pub fn python_path() -> OsString {
    env::join_paths([python_folder(), generated()]).unwrap()
}
