//! Compiles this crate once more for each helper, with `--cfg image`, into the shared libraries that the crate then
//! embeds.

use std::{env, error::Error, path::Path, process::Command};

fn compile(image: &str) -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=../../agent-ebpf/shared/src/{image}.rs");
    // Under clippy, compiling through the workspace wrapper lints the image too.
    let mut compiler =
        ["RUSTC_WORKSPACE_WRAPPER", "RUSTC"].into_iter().filter_map(env::var_os).filter(|name| !name.is_empty());
    let options = "src/lib.rs --crate-name rprofd_helper --crate-type cdylib --edition 2024 --cfg image -Copt-level=2 \
        -Cpanic=abort -Clto -Cforce-unwind-tables -Cstrip=symbols -Dclippy::undocumented_unsafe_blocks";
    let status = Command::new(compiler.next().ok_or("cargo names no compiler")?)
        .args(compiler)
        .args(options.split_whitespace())
        .args(["--cfg", &format!("{image}_image")])
        .arg(format!("-Clink-args=-nostdlib -Wl,-z,defs,-z,norelro,-T,image.ld,-e,rprofd_hook_{image}"))
        .arg("-o")
        .arg(Path::new(&env::var("OUT_DIR")?).join(format!("{image}.so")))
        .status()?;
    if status.success() { Ok(()) } else { Err(format!("building the helper for {image} failed").into()) }
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rustc-check-cfg=cfg(image, kokkos_image, opencl_image)");
    println!("cargo::rerun-if-changed=../../agent-ebpf/shared/src/helper_ring.rs");
    println!("cargo::rerun-if-changed=src\ncargo::rerun-if-changed=image.ld");
    ["kokkos", "opencl"].into_iter().try_for_each(compile)
}
