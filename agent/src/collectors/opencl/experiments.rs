//! OpenCL's part in a causal recording: offers kernels and transfers as candidates, and says where the virtual time of a
//! device is not kept. The eBPF programs keep that time, as [`rprofd_shared::device_clock`] describes.

use rprofd_proto::v1::candidate::Resource;
use rprofd_shared::{
    device_clock::DeviceControl,
    opencl::{POLLS, USES_CALLBACKS, work_key},
};

use super::api;
use crate::{
    collector::{OfferKind, Offerer, Setup},
    output::Sink,
};

/// `opencl:NAME` selects the kernel with this name, or the other commands of the type with this name.
pub static OFFERS: OfferKind = OfferKind { prefix: "opencl", resource: Resource::Device };

/// Has each experiment on an offer speed its commands up, and returns the means to make offers if any are wanted.
pub fn join_experiments(setup: &mut Setup) -> Option<Offerer> {
    let (offerer, control) = (setup.offerer(&OFFERS)?, setup.control::<DeviceControl>());
    let work_named = |name: &str| api::command_type_named(name).map_or_else(|| work_key(name.bytes()), u64::from);
    offerer.on_speedup(move |name| control.selected_work.set(name.map_or(0, work_named)));
    Some(offerer)
}

/// Warns that the program does something by which a device's real time gets into the experiments. `reason` is the number
/// of an [`rprofd_shared::opencl::UNFOLLOWED`] record.
pub fn warn_of_unfollowed(sink: &mut Sink, reason: u64) {
    let cause = match reason {
        POLLS => "the program polls for the end of OpenCL commands",
        USES_CALLBACKS => "the program uses OpenCL's event callbacks or user events",
        _ => "the program has over 8,192 OpenCL commands under way",
    };
    warn_of_real_time(sink, cause);
}

pub fn warn_of_real_time(sink: &mut Sink, cause: &str) {
    let message = format!(
        "{cause}, so the device keeps real time; where the program waits for it, the gain of code can be too high and \
         that of a kernel too low"
    );
    sink.warn("device_not_paused", message);
}
