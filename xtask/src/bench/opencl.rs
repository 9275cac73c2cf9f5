//! What timing OpenCL costs on PoCL, and how accurate it is. Each figure is a median of alternating rounds.

use rprofd_tests::{Running, Service, Session, clpeak, compile, eventually};

use super::{heading, median, peak_megabytes};

const ROUNDS: usize = 15;

/// Starts the OpenCL workload, calibrated so that its light kernel takes `microseconds` and its heavy one four times that.
fn queues(properties: &str, microseconds: f64) -> Running {
    let mut target = Running::start(compile("opencl/queues.c", "-lOpenCL"), properties);
    let mut calibration = Running::start(compile("opencl/queues.c", "-lOpenCL"), "profiled");
    calibration.ask("turns 100000");
    let turns = 4e8 * microseconds / calibration.ask_numbers("events 50")[1];
    target.ask(&format!("turns {turns:.0}"));
    target
}

/// The percentage by which `options` slow the answer to `question`, once the helper has taken over from the probes.
fn slowdown(target: &mut Running, options: &str, question: &str) -> f64 {
    let pid = target.pid();
    let mut time = |keeps_probes: bool| {
        eventually("the probes have left", || {
            target.ask("kernels 1");
            keeps_probes || target.ask_numbers("probed 0")[1] == 0.0
        });
        median([(); 5].map(|()| target.ask_numbers(question)[2]))
    };
    median((0..ROUNDS).map(|_| {
        let (before, session) = (time(false), Session::attach(pid, options));
        let (traced, _) = (time(options == "--no-inject"), session.stop());
        200.0 * traced / (before + time(false)) - 100.0
    }))
}

fn slowdowns() {
    heading(&["Slowdown", "`--no-inject`", "Queue with profiling", "Queue without"]);
    // A round of `kernels` has a light and a heavy kernel, and one of `finishes` a light one.
    for (microseconds, batches, waits) in [(1.0, 2000, 2000), (100.0, 256, 400), (1000.0, 32, 50)] {
        let patterns =
            [("128 at a time", 2.5, format!("kernels {batches}")), ("one by one", 1.0, format!("finishes {waits}"))];
        for (title, weight, question) in patterns {
            let [probes, profiled, shadowed] =
                [("", "--no-inject"), ("profiled", "--opencl"), ("", "--opencl")].map(|(properties, options)| {
                    slowdown(&mut queues(properties, microseconds / weight), options, &question)
                });
            println!(
                "| Kernels of {microseconds} us, waited for {title} | {probes:.1}% | {profiled:.1}% | {shadowed:.1}% |"
            );
        }
    }
}

fn device_times() {
    let (mut plain, mut profiled) = (queues("", 100.0), queues("profiled", 100.0));
    profiled.ask("turns 20000");
    plain.ask("turns 20000");
    let ratio = median((0..ROUNDS).map(|_| {
        let (own, session) = (profiled.ask_numbers("events 300")[1], Session::attach(plain.pid(), "--opencl"));
        plain.ask("events 300");
        session.stop().report().opencl.command("heavy").median_ns as f64 / own
    }));
    println!("| Median device time on a queue without profiling, over the program's own on one with it | {ratio:.3} |");
    let ratios = clpeak::agreement().map(|ratio| format!("{ratio:.3}"));
    println!(
        "| Bandwidth by our device times over that which `clpeak` prints, for its five widths | {} |",
        ratios.join(", ")
    );
}

fn memory() {
    let (service, mut target) = (Service::start(&[]), queues("", 0.4));
    let references = target.ask_numbers("references 0")[1];
    let session = Session::attach(target.pid(), &format!("--opencl {}", service.socket_option()));
    let peaks = [50_000, 450_000].map(|count| {
        target.ask(&format!("kernels {}", count * 3 / 4));
        target.ask(&format!("events {}", count / 2));
        [&service.daemon, &session.client, &target].map(peak_megabytes)
    });
    let report = session.stop().report();
    let counted = report.opencl.command("light").count + report.opencl.command("heavy").count;
    target.ask("kernels 1");
    let leaked = target.ask_numbers("references 0")[1] - references;
    let [daemon, client, own] = [0, 1, 2].map(|index| format!("{} and {} MB", peaks[0][index], peaks[1][index]));
    println!("| Peak memory after 100,000 and 1,000,000 kernels | daemon {daemon}; client {client}; target {own} |");
    println!("| Kernels counted, and objects left in the target | {counted}; {leaked} |");
}

pub fn run() {
    heading(&["What", "Measured"]);
    device_times();
    memory();
    slowdowns();
}
