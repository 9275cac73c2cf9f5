//! Builds the eBPF programs that the daemon embeds, and chooses the glibc to link against.

#[path = "../xtask/dist/sysroot.rs"]
mod sysroot;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    rprofd_bpf_build::build("rprofd-ebpf", "../agent-ebpf")?;
    sysroot::link_if_named();
    Ok(())
}
