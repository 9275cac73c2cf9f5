//! The gain in the 99th percentile of a latency, in programs whose tail and mean have different causes.

use rprofd_tests::{Gain, Running, compile, sleep};

use super::{Group, Options, Outcome, Speedup, measure_undisturbed, record_around_truth};

pub const ALL: [&str; 2] = ["tail-long", "tail-short"];

const FUNCTIONS: [&str; 2] = ["first", "second"];
const SPEEDUPS: [Speedup; 4] = [(0, 30), (0, 60), (1, 30), (1, 60)];
/// The time over which one true percentile is taken. It holds about a thousand requests of the slower program.
const WINDOW_SECONDS: f64 = 0.4;

/// Measures the p99 of the program's requests while one function is really faster.
fn p99(target: &mut Running, (function, percent): Speedup) -> f64 {
    target.ask(&if function == 0 { format!("{percent} 0") } else { format!("0 {percent}") });
    sleep(WINDOW_SECONDS);
    target.ask_numbers("0 0")[2]
}

pub fn measure(name: &'static str, options: &Options) -> Outcome {
    measure_undisturbed(|| {
        let mut target = Running::start(compile("shapes/tail.c", ""), name);
        let attach = format!("{} --latency handle --select first --select second --speedups 30,60", target.pid());
        let mut measured =
            record_around_truth(&attach, &SPEEDUPS, options.seconds, |speedup| p99(&mut target, speedup));
        for point in measured.1.causal.curves.iter_mut().flat_map(|curve| &mut curve.points) {
            let p99 = point.p99.expect("each speedup has enough requests for a p99; give more --seconds");
            *point = Gain { gain: p99.gain, low: p99.low, high: p99.high, ..*point };
        }
        Outcome::new((name, Group::Tails, true), &FUNCTIONS, &SPEEDUPS, &measured)
    })
}
