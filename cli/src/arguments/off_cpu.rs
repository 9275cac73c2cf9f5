//! The options of the off-CPU collector.

use clap::Args;
use rprofd_proto::v1::OffCpuOptions;

#[derive(Args)]
#[command(next_help_heading = "Waits")]
pub struct OffCpu {
    /// Show where threads wait, why, and who wakes them; with --sample, a wall-clock profile
    #[arg(long)]
    off_cpu: bool,
}

impl OffCpu {
    pub fn options(&self) -> Option<OffCpuOptions> {
        self.off_cpu.then(OffCpuOptions::default)
    }
}
