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

/// The oldest glibc on which the released programs run. It is that of RHEL 8 and Debian 10.
pub const OLDEST_GLIBC: &str = "2.28";

/// The conda environment with [`OLDEST_GLIBC`], and a `lib/libgcc_s.so.1` that runs on it.
pub fn old_libraries() -> PathBuf {
    target_folder().join(format!("glibc-{OLDEST_GLIBC}"))
}

/// The folder whose `lib64` and `usr/lib64` hold [`OLDEST_GLIBC`].
pub fn sysroot() -> PathBuf {
    old_libraries().join("x86_64-conda-linux-gnu/sysroot")
}
