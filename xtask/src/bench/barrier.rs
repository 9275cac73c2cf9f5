//! The workload `causal` with its fast function at 80%, where the right answer follows from the arithmetic.

use std::process::Command;

use rprofd_tests::{Running, compile, line_of, record_causal};

use super::{heading, steal};

const SOURCE: &str = "causal/causal.cpp";
const SPEEDUPS: [u32; 3] = [10, 20, 30];

fn start(variant: &str, iterations: &str, amount: f64) -> Running {
    Running::spawn(Command::new(compile(SOURCE, "")).args([
        variant,
        "80",
        iterations,
        "1",
        &amount.round().to_string(),
    ]))
}

pub fn run() {
    let timing = start("rng", "50", 1e6).line();
    let draws_per_ms = 50.0 * 1e6 / (1000.0 * timing.split(' ').nth(2).unwrap().parse::<f64>().unwrap());
    let lines = ["the slow call site", "the fast call site"].map(|text| line_of(SOURCE, text));
    let mut worst: f64 = 0.0;

    heading(&["Variant", "Iteration", "Selected", "Slow: 10, 20, 20", "Fast: 0, 0, 0"]);
    for (milliseconds, seconds) in [(10.0, 20), (200.0, 60)] {
        for (variant, per_ms) in [("rng", draws_per_ms), ("cpu", 1e6)] {
            for (kind, [slow, fast]) in
                [("functions", ["slow_function", "fast_function"]), ("call sites", [&lines[0], &lines[1]])]
            {
                let target = start(variant, "1e9", milliseconds * per_ms);
                let report = steal::repeat_while_warned(|| {
                    record_causal(
                        &target,
                        &format!(
                            "-d {seconds}s --progress iteration --select {slow} --select {fast} --speedups 10,20,30"
                        ),
                    )
                });
                let mut cell = |code: &str, slack: u32| {
                    let gains = SPEEDUPS.map(|speedup| {
                        let gain = report.curve(code, "iteration").at(speedup).gain;
                        worst = worst.max((gain - f64::from(speedup.min(slack))).abs());
                        format!("{gain:.1}")
                    });
                    gains.join(", ")
                };
                println!("| {variant} | {milliseconds} ms | {kind} | {} | {} |", cell(slow, 20), cell(fast, 0));
            }
        }
    }
    println!("\nWorst error: {worst:.1} points (target: 3).");
}
