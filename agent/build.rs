//! Builds the eBPF programs that the daemon embeds.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    rprofd_bpf_build::build("rprofd-ebpf", "../agent-ebpf")
}
