//! Part of the build scripts of both programs: links them against an older glibc than the host's, so that they run on
//! older distributions. No dependency has to be compiled again for that. `cargo xtask` sets the variable.

use std::env;

/// Names a folder whose `lib64` and `usr/lib64` hold that glibc.
const VARIABLE: &str = "RPROFD_SYSROOT";

pub fn link_if_named() {
    println!("cargo::rerun-if-env-changed={VARIABLE}");
    let Ok(root) = env::var(VARIABLE) else { return };
    for argument in [
        format!("--sysroot={root}"),
        // The compiler would otherwise find the host's start files and libraries first.
        format!("-B{root}/usr/lib64"),
        format!("-L{root}/usr/lib64"),
        // The host's libgcc_s needs the host's glibc, but each distribution has its own.
        "-Wl,--allow-shlib-undefined".to_owned(),
    ] {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
}
