//! The accesses to the strided array of the matrix product, against the same product with the stride really fixed.

use std::time::Instant;

use nix::sys::signal::Signal;
use rprofd_tests::{Running, compile};

use super::{Group, Options, Outcome, measure_undisturbed, record_around_truth};

pub const NAME: &str = "matrix-product";
/// The order of the matrices. Each takes 2 MiB.
const ORDER: u32 = 512;

/// Lets a stopped product run for one whole round, and returns the seconds that the round took.
fn time_round(product: &mut Running) -> f64 {
    product.signal(Signal::SIGCONT);
    product.skip_waiting_lines();
    let began = Instant::now();
    product.line();
    let seconds = began.elapsed().as_secs_f64();
    product.signal(Signal::SIGSTOP);
    seconds
}

pub fn measure(options: &Options) -> Outcome {
    measure_undisturbed(|| {
        let start = |variant| Running::start(compile("memory/product.c", "-fopenmp"), &format!("{ORDER} 0 {variant}"));
        let (mut strided, mut fixed) = (start(""), start("transposed"));
        fixed.signal(Signal::SIGSTOP);
        let attach = format!("{} --progress by_columns --select data:b --speedups 100", strided.pid());
        let speedups = [(0, 100)];
        let measured = record_around_truth(&attach, &speedups, options.seconds, |(_, percent)| {
            strided.signal(Signal::SIGSTOP);
            let seconds = time_round(if percent == 0 { &mut strided } else { &mut fixed });
            strided.signal(Signal::SIGCONT);
            seconds
        });
        Outcome::new((NAME, Group::Data, true), &["b"], &speedups, &measured)
    })
}
