//! Predictions against the measured truth: on real programs, on waits, and for each way that threads wait for each
//! other, beside Coz.

mod data;
mod devices;
mod real_programs;
mod runtimes;
mod shapes;
mod summary;
mod tails;
mod truth;

use rprofd_tests::{Gain, Report, rprofctl};

use self::truth::{Speedup, Truth};
use super::{Options, coz, heading, steal};

/// The validity warnings, which flag a result as possibly biased.
const FLAGS: [&str; 5] = ["busy_host", "steal_time", "fine_grained", "high_overhead", "thread_placement"];

#[derive(Clone, Copy, PartialEq)]
enum Group {
    /// Small programs with a CPU of their own for each busy thread.
    Shapes,
    /// Small programs with more busy threads than CPUs.
    Oversubscribed,
    Real,
    /// Programs in Java, JavaScript and Python.
    Runtimes,
    /// Programs in which a wait is shortened.
    Waits,
    /// Programs in which the gain is that in the 99th percentile of a latency.
    Tails,
    /// Programs in which the accesses to an array are made faster.
    Data,
    /// Programs that share their work with an OpenCL device.
    Devices,
    /// Programs whose predictions may be wrong, provided that the report warns of the disturbance.
    Disturbed,
}

impl Group {
    const ALL: [Self; 9] = [
        Self::Shapes,
        Self::Oversubscribed,
        Self::Real,
        Self::Runtimes,
        Self::Waits,
        Self::Tails,
        Self::Data,
        Self::Devices,
        Self::Disturbed,
    ];

    fn name(self) -> &'static str {
        match self {
            Self::Shapes => "shapes",
            Self::Oversubscribed => "oversubscribed",
            Self::Real => "real",
            Self::Runtimes => "runtimes",
            Self::Waits => "waits",
            Self::Tails => "tails",
            Self::Data => "data",
            Self::Devices => "devices",
            Self::Disturbed => "disturbed",
        }
    }
}

/// What was measured of one function at one speedup.
struct Prediction {
    function: String,
    truth: f64,
    truth_half_width: f64,
    ours: Gain,
    /// Coz's gain, with the truth that was measured around Coz's own runs.
    coz: Option<(f64, f64)>,
}

struct Outcome {
    program: &'static str,
    group: Group,
    /// Whether no constant or threshold of rprofd was set by looking at this program.
    is_held_out: bool,
    predictions: Vec<Prediction>,
    flags: Vec<&'static str>,
    /// The slowdown by recording alone, as the report gives it.
    overhead: f64,
}

/// Records rprofd's predictions in two halves, and measures the true gains before, between and after them.
fn record_around_truth(
    attach: &str,
    speedups: &[Speedup],
    seconds: f64,
    mut cost: impl FnMut(Speedup) -> f64,
) -> (Truth, Report) {
    let mut truth = Truth::default();
    let halves = [(); 2].map(|()| {
        truth.measure(speedups, seconds / 3.0, &mut cost);
        rprofctl(&format!("attach {attach} --causal --children -d {}", seconds / 2.0), &[]).succeeded()
    });
    truth.measure(speedups, seconds / 3.0, &mut cost);
    let profiles = halves.each_ref().map(|half| half.profile().display().to_string());
    (truth, Report::parse(&rprofctl("report --format json", &[&profiles[0], &profiles[1]]).succeeded().stdout))
}

impl Outcome {
    /// `functions` has the name in `report` of each function that `speedups` refer to.
    fn new(
        (program, group, is_held_out): (&'static str, Group, bool),
        functions: &[&str],
        speedups: &[Speedup],
        (truth, report): &(Truth, Report),
    ) -> Self {
        let predict = |&(index, percent): &Speedup| {
            let (function, (truth, truth_half_width)) = (functions[index], truth.gain((index, percent)));
            let ours = report.curve(function, &report.causal.progress[0].name).at(percent);
            Prediction { function: function.to_owned(), truth, truth_half_width, ours, coz: None }
        };
        let flags = FLAGS.into_iter().filter(|kind| report.warns(kind)).collect();
        let predictions = speedups.iter().map(predict).collect();
        Self { program, group, is_held_out, predictions, flags, overhead: report.causal.overhead }
    }

    /// Prints one row of the table for each function.
    fn print(&self, remark: &str) {
        for row in self.predictions.chunk_by(|a, b| a.function == b.function) {
            let cell = |show: &dyn Fn(&Prediction) -> String| row.iter().map(show).collect::<Vec<_>>().join(", ");
            println!(
                "| {}{remark} | {} | {} | {} | {} | {} | {:.1}% | {} |",
                self.program,
                row[0].function,
                cell(&|one| one.ours.speedup.to_string()),
                cell(&|one| format!("{:.1} ±{:.1}", one.truth, one.truth_half_width)),
                cell(&|one| format!("{:.1} ±{:.1}", one.ours.gain, (one.ours.high - one.ours.low) / 2.0)),
                cell(&|one| one.coz.map_or("-".to_owned(), |(gain, truth)| format!("{gain:.1} for {truth:.1}"))),
                self.overhead,
                self.flags.join(", "),
            );
        }
    }
}

/// Runs `measure` until the hypervisor steals little time from it. Prints the attempts that are given up.
fn measure_undisturbed(measure: impl FnMut() -> Outcome) -> Outcome {
    let (last, discarded) = steal::repeat_while_stolen(measure);
    for (outcome, stolen) in discarded {
        outcome.print(&format!(", given up with {stolen:.0}% stolen"));
    }
    last
}

pub fn run(options: &Options) {
    let is_wanted = |name: &str, group: Group| {
        options.shapes.is_empty()
            || options.shapes.iter().any(|part| name.contains(part.as_str()) || part == group.name())
    };
    let coz = if options.no_coz { "Coz".to_owned() } else { format!("Coz {}", coz::version()) };
    heading(&["Program", "Function", "Speedups", "True gain", "rprofd", &coz, "Overhead", "Flags"]);
    let shapes =
        shapes::ALL.iter().filter(|shape| is_wanted(shape.name, shape.group)).map(|shape| shape.measure(options));
    let real =
        real_programs::ALL.iter().filter(|real| is_wanted(real.name, real.group)).map(|real| real.measure(options));
    let managed =
        runtimes::ALL.iter().filter(|one| is_wanted(one.name, Group::Runtimes)).map(|one| one.measure(options));
    let tails =
        tails::ALL.into_iter().filter(|name| is_wanted(name, Group::Tails)).map(|name| tails::measure(name, options));
    let data = [data::NAME].into_iter().filter(|name| is_wanted(name, Group::Data)).map(|_| data::measure(options));
    let devices = devices::ALL
        .into_iter()
        .filter(|name| is_wanted(name, Group::Devices))
        .map(|name| devices::measure(name, options));
    let outcomes: Vec<Outcome> = shapes
        .chain(real)
        .chain(managed)
        .chain(tails)
        .chain(data)
        .chain(devices)
        .inspect(|outcome| outcome.print(""))
        .collect();
    summary::print(&outcomes);
}
