//! Programs that share their work with an OpenCL device, in which a kernel, a transfer or the host's code can really be
//! made faster. The device is PoCL, whose worker thread is not paused.

use rprofd_tests::{Running, compile};

use super::{Group, Options, Outcome, Speedup, measure_undisturbed, record_around_truth, shapes::cost};

pub const ALL: [&str; 5] = ["device-limits", "device-hidden", "device-transfer", "device-pipeline", "device-short"];

const SPEEDUPS: [Speedup; 4] = [(0, 30), (0, 60), (1, 30), (1, 60)];

pub fn measure(name: &'static str, options: &Options) -> Outcome {
    let on_device = if name == "device-transfer" { "WRITE_BUFFER" } else { "first" };
    let mut target = Running::start(compile("opencl/overlap.c", "-lOpenCL"), name);
    let attach =
        format!("{} --progress done --select opencl:{on_device} --select second --speedups 30,60", target.pid());
    measure_undisturbed(|| {
        let measured = record_around_truth(&attach, &SPEEDUPS, options.seconds, |speedup| cost(&mut target, speedup));
        Outcome::new((name, Group::Devices, false), &[on_device, "second"], &SPEEDUPS, &measured)
    })
}
