//! What one hit of a probe costs on this host. The cost differs tenfold between bare metal and a hypervisor, so the
//! daemon measures it by probing itself.

use std::hint::black_box;

use crate::{
    arch::calibration_target,
    error::{Attempt, Result},
    sys::bpf::UprobeProgram,
    time::median_duration,
};

/// An estimate for what the timing leaves out: sending the event, receiving it, and the cache misses that follow.
const REPORTING_NS: u64 = 400;

/// The cost of one hit, by whether the kernel emulates the probed instruction or has to single-step it.
#[derive(Clone, Copy, Default)]
pub struct HitCost {
    pub emulated_ns: u64,
    pub single_stepped_ns: u64,
}

impl HitCost {
    pub fn of(self, is_emulated: bool) -> u64 {
        if is_emulated { self.emulated_ns } else { self.single_stepped_ns }
    }

    /// The cost of a hit that is only counted in the kernel, and sends no event.
    pub fn without_reporting(self) -> Self {
        Self { emulated_ns: self.emulated_ns - REPORTING_NS, single_stepped_ns: self.single_stepped_ns - REPORTING_NS }
    }

    pub fn measure(program: &UprobeProgram) -> Result<Self> {
        let action = "measure what a probe costs";
        let functions = [calibration_target::emulated as extern "C" fn(), calibration_target::single_stepped];
        let link = program.attach_to_self(&functions.map(|function| function as usize as u64)).to(action)?;
        let [emulated_ns, single_stepped_ns] =
            functions.map(|function| median_duration(|| black_box(function)()) + REPORTING_NS);
        // Closing the link takes tens of milliseconds.
        drop(std::thread::Builder::new().spawn(move || drop(link)));
        Ok(Self { emulated_ns, single_stepped_ns })
    }
}
