//! How to run cargo for the BPF target on a stable compiler. `xtask` includes this file too, to lint and to set up.

use std::{env, error::Error, path::PathBuf, process::Command};

pub const TARGET: &str = "bpfel-unknown-none";
/// Where the source of `core` lies inside a toolchain, or inside the cached copy.
const LIBRARY: &str = "lib/rustlib/src/rust/library";

/// The folder for the source of `core` on machines whose toolchain lacks it.
pub fn source_cache() -> PathBuf {
    let home = || env::home_dir().unwrap_or_default().join(".cache");
    let cache = env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from);
    cache.join(concat!("rprofd/rust-src-", env!("CARGO_PKG_RUST_VERSION"), ".0"))
}

/// Finds the source of the standard library. The BPF target has no prebuilt `core`, so that is built from source.
pub fn library_source() -> Result<PathBuf, Box<dyn Error>> {
    let rustc = env::var_os("RUSTC").unwrap_or("rustc".into());
    let sysroot = String::from_utf8(Command::new(rustc).args(["--print", "sysroot"]).output()?.stdout)?;
    let places = [PathBuf::from(sysroot.trim()), source_cache()].map(|root| root.join(LIBRARY));
    let found = places.into_iter().find(|library| library.join("core").is_dir());
    Ok(found.ok_or("the source of `core` is missing; run `rustup component add rust-src` or `cargo xtask setup`")?)
}

/// `cargo VERB` for `package` on the BPF target, with further compiler `flags`.
pub fn cargo(verb: &str, package: &str, flags: &[&str]) -> Result<Command, Box<dyn Error>> {
    // Atomics that return the old value need version 3 of the instruction set.
    let flags = [&["--cfg=bpf_target_arch=\"x86_64\"", "-Ctarget-cpu=v3"], flags].concat();
    let mut command = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    command
        .args([verb, "--locked", "--package", package, "--profile=ebpf", "--target", TARGET, "-Zbuild-std=core"])
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", library_source()?)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .env_remove("RUSTC_WORKSPACE_WRAPPER");
    Ok(command)
}
