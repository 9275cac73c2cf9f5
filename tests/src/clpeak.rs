//! Attaches to Debian's `clpeak` in mid-run, and compares the recorded device times with the figures that it prints.

use std::process::Command;

use nix::sys::signal::Signal;

use crate::{Running, Session};

/// For each vector width, returns the bandwidth by rprofd's device times divided by the one that `clpeak` prints.
///
/// `clpeak` fills a buffer, and reads it with two kernels for each width. It runs each kernel twice before it starts
/// timing, and prints the bandwidth of the faster kernel.
pub fn agreement() -> [f64; 5] {
    let mut target =
        Running::spawn(Command::new("stdbuf").args(["-oL", "clpeak", "--use-event-timer", "--global-bandwidth"]));
    while !target.line().contains("Clock frequency") {
        assert!(target.child.try_wait().unwrap().is_none(), "clpeak has found no device");
    }
    // The target is stopped during the attach, so that the write which gives the buffer's size is recorded.
    target.signal(Signal::SIGSTOP);
    let session = Session::attach(target.pid(), "--opencl --trace-queue");
    target.signal(Signal::SIGCONT);
    let (output, opencl) = (target.rest(), session.finish().succeeded().report().opencl);
    assert!(target.finish().success());

    let rates: Vec<f64> = output.lines().filter_map(|line| line.split_once(':')?.1.trim().parse().ok()).collect();
    let mean_ns = |name: String| {
        let timed: Vec<u64> =
            opencl.items.iter().filter(|item| item.name == name).skip(2).map(|item| item.duration_ns).collect();
        timed.iter().sum::<u64>() as f64 / timed.len() as f64
    };
    std::array::from_fn(|index| {
        let [local, global] =
            ["local", "global"].map(|by| mean_ns(format!("global_bandwidth_v{}_{by}_offset", 1 << index)));
        opencl.command("WRITE_BUFFER").bytes as f64 / local.min(global) / rates[index]
    })
}
