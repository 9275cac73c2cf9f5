//! Compiles an eBPF package from a build script. The build script doubles as the linker of that inner build.
//!
//! This crate is internal to the rprofd workspace: it is not published, and its interface may change at any time.

mod cross;
mod link;

use std::{env, error::Error, fs, path::PathBuf};

/// The environment variable that is set for the inner build, whose compiler then starts this executable again as its linker.
const LINKING: &str = "RPROFD_BPF_LINKING";

/// Builds `package`, whose sources are in `folder`, and leaves the object in `OUT_DIR` under the package's name.
pub fn build(package: &str, folder: &str) -> Result<(), Box<dyn Error>> {
    if env::var_os(LINKING).is_some() {
        return link::run(env::args().skip(1));
    }
    println!("cargo::rerun-if-changed={folder}");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let linker = format!("-Clinker={}", env::current_exe()?.display());
    let status = cross::cargo("build", package, &[&linker, "-Clinker-flavor=bpf", "-Zunstable-options"])?
        .arg("--target-dir")
        .arg(out.join("target"))
        .env(LINKING, "1")
        .status()?;
    if !status.success() {
        return Err(format!("building {package} failed").into());
    }
    fs::copy(out.join("target").join(cross::TARGET).join("ebpf").join(package), out.join(package))?;
    Ok(())
}
