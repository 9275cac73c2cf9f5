//! What a hit costs on this host. Between bare metal and a hypervisor that differs tenfold, so the daemon probes itself.

use std::{fs::File, hint::black_box, io};

use crate::{
    error::{Attempt, Result},
    kernel::Kernel,
    sys::{bpf::Uprobe, now, specimen},
};

/// An estimate for what the timing leaves out: sending the event, taking it, and the caches that this cools.
const REPORTING_NS: u64 = 400;

/// Nanoseconds for each hit.
#[derive(Clone, Copy, Default)]
pub struct HitCost {
    pub emulated: u64,
    pub stepped: u64,
}

impl HitCost {
    pub fn measure(kernel: &Kernel) -> Result<Self> {
        let action = "measure what a probe costs";
        let functions = [specimen::emulated as extern "C" fn(), specimen::stepped];
        let maps = procfs::process::Process::myself().and_then(|own| own.maps()).to(action)?;
        let locate = |function: &extern "C" fn()| {
            let address = *function as usize as u64;
            let map = maps.iter().find(|map| (map.address.0..map.address.1).contains(&address))?;
            Some(Uprobe { offset: address - map.address.0 + map.offset, semaphore: 0, cookie: 0 })
        };
        let probes: Option<Vec<Uprobe>> = functions.iter().map(locate).collect();
        let attach = |file: File| {
            let probes = probes.ok_or(io::ErrorKind::NotFound)?;
            kernel.probe_program.attach(&file, std::process::id(), &probes, false)
        };
        let link = File::open("/proc/self/exe").and_then(attach).to(action)?;
        let [emulated, stepped] = functions.map(|function| {
            let mut times = [(); 101].map(|()| {
                let began = now();
                black_box(function)();
                now() - began
            });
            *times.select_nth_unstable(50).1 + REPORTING_NS
        });
        // Closing it takes tens of milliseconds.
        drop(std::thread::Builder::new().spawn(move || drop(link)));
        Ok(Self { emulated, stepped })
    }
}
