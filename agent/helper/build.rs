//! Compiles this crate once more, with `--cfg image`, into the library that it embeds.

use std::{env, error::Error, path::Path, process::Command};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rustc-check-cfg=cfg(image)");
    for input in ["src", "image.ld", "../../agent-ebpf/shared/src/kokkos.rs"] {
        println!("cargo::rerun-if-changed={input}");
    }
    // Under clippy the wrapper lints the image too.
    let mut compiler =
        ["RUSTC_WORKSPACE_WRAPPER", "RUSTC"].into_iter().filter_map(env::var_os).filter(|name| !name.is_empty());
    let options = "src/lib.rs --crate-name rprofd_helper --crate-type cdylib --edition 2024 --cfg image -Copt-level=2 \
        -Cpanic=abort -Clto -Cforce-unwind-tables -Cstrip=symbols -Dclippy::undocumented_unsafe_blocks";
    let status = Command::new(compiler.next().ok_or("cargo names no compiler")?)
        .args(compiler)
        .args(options.split_whitespace())
        .arg("-Clink-args=-nostdlib -Wl,-z,defs,-z,norelro,-T,image.ld")
        .arg("-o")
        .arg(Path::new(&env::var("OUT_DIR")?).join("helper.so"))
        .status()?;
    if status.success() { Ok(()) } else { Err("building the helper failed".into()) }
}
