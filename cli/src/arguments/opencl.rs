//! The options of OpenCL, and the variables of PRL that stand for them.

use clap::Args;
use rprofd_proto::v1::OpenClOptions;

#[derive(Args)]
#[command(next_help_heading = "OpenCL")]
pub struct OpenCl {
    /// Time each OpenCL call on the host and each command on the device [env: PRL_DUMP_GPU, PRL_DUMP_ALL]
    #[arg(long)]
    opencl: bool,
    /// Also list every command [env: PRL_TRACE_GPU]
    #[arg(long, conflicts_with = "no_inject")]
    trace_queue: bool,
    /// Put nothing into the target, which leaves only the host's times [env: PRL_DUMP_CPU]
    #[arg(long)]
    no_inject: bool,
}

fn is_set(variable: &str) -> bool {
    let value = std::env::var(variable).unwrap_or_default().trim().to_lowercase();
    !["", "0", "false", "no", "off"].contains(&value.as_str())
}

impl OpenCl {
    pub fn is_named(&self) -> bool {
        self.opencl || self.trace_queue || self.no_inject
    }

    pub fn options(&self) -> Option<OpenClOptions> {
        let trace_queue = self.trace_queue || (is_set("PRL_TRACE_GPU") && !self.no_inject);
        let device = self.opencl || trace_queue || is_set("PRL_DUMP_GPU") || is_set("PRL_DUMP_ALL");
        (device || self.no_inject || is_set("PRL_DUMP_CPU"))
            .then_some(OpenClOptions { no_inject: self.no_inject || !device, trace_queue })
    }
}
