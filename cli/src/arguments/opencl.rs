//! The options of the OpenCL collector, and the `PRL_*` environment variables that are accepted in their place, for
//! users who migrate from PRL.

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

/// Whether an environment variable has a value other than the usual spellings of "off".
fn is_set(variable: &str) -> bool {
    let value = std::env::var(variable).unwrap_or_default().trim().to_lowercase();
    !["", "0", "false", "no", "off"].contains(&value.as_str())
}

impl OpenCl {
    /// Whether the command line, rather than the environment alone, asks for the collector.
    pub fn has_flag(&self) -> bool {
        self.opencl || self.trace_queue || self.no_inject
    }

    /// Returns the collector's options, or `None` if neither a flag nor a variable asks for the collector.
    pub fn options(&self) -> Option<OpenClOptions> {
        let trace_queue = self.trace_queue || (is_set("PRL_TRACE_GPU") && !self.no_inject);
        let wants_device_times = self.opencl || trace_queue || is_set("PRL_DUMP_GPU") || is_set("PRL_DUMP_ALL");
        (wants_device_times || self.no_inject || is_set("PRL_DUMP_CPU"))
            .then_some(OpenClOptions { no_inject: self.no_inject || !wants_device_times, trace_queue })
    }
}
