//! Links this crate to the LLVM inside the compiler, so that no separate linker has to be installed.

use std::{env, error::Error, fs, os::unix::fs::symlink, path::PathBuf, process::Command};

/// The LLVM library that the `llvm-22` feature of bpf-linker needs.
const LIBRARY: &str = "libLLVM.so.22";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    let sysroot = Command::new(env::var("RUSTC")?).args(["--print", "sysroot"]).output()?.stdout;
    let found = fs::read_dir(PathBuf::from(String::from_utf8(sysroot)?.trim()).join("lib"))?
        .flatten()
        .find(|entry| entry.file_name().to_string_lossy().starts_with(LIBRARY))
        .ok_or("this compiler does not ship LLVM 22; run `rustup toolchain install 1.95.0 -c rust-src` and build with `cargo +1.95.0`")?;

    // Cargo lets build scripts load libraries from search paths that lie under the target folder.
    let folder = PathBuf::from(env::var("OUT_DIR")?);
    let alias = folder.join(found.file_name());
    if alias.is_symlink() {
        fs::remove_file(&alias)?;
    }
    symlink(found.path(), alias)?;
    println!("cargo::rustc-link-search=native={}", folder.display());
    println!("cargo::rustc-link-lib=dylib:+verbatim={}", found.file_name().display());
    Ok(())
}
