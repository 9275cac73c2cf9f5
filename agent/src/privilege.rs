//! `CAP_SYS_ADMIN`, which only some kernels demand: for uprobes that go in one by one, and for any perf event where
//! `kernel.perf_event_paranoid` is 3, as on Debian.

use std::io;

use rprofd_shared::clock::SAMPLE_PERIOD;
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};

use crate::{kernel::Kernel, probes::cost::HitCost, sys::perf::CpuTimer};

/// Gives `CAP_SYS_ADMIN` up for good if timers and probes work without it. Other threads would keep the capability, so
/// call this before any is started.
pub fn drop_admin_if_unneeded() -> io::Result<()> {
    let own = capabilities(None)?;
    let lowered = CapabilitySets { effective: own.effective - CapabilitySet::SYS_ADMIN, ..own };
    set_capabilities(None, lowered)?;
    let unneeded = CpuTimer::open(0, SAMPLE_PERIOD).is_ok()
        && Kernel::load(Default::default()).and_then(|(_, program)| HitCost::measure(&program)).is_ok();
    if unneeded {
        set_capabilities(None, CapabilitySets { permitted: own.permitted - CapabilitySet::SYS_ADMIN, ..lowered })?;
        tracing::info!("gave up CAP_SYS_ADMIN");
    } else {
        set_capabilities(None, own)?;
        tracing::info!("timers or probes fail without CAP_SYS_ADMIN, so it is not given up");
    }
    Ok(())
}
