//! Predictions against the measured truth, for each way that threads wait, beside Coz.

use std::path::PathBuf;

use rprofd_tests::{Gain, Report, Running, binary, compile, line_of, rprofctl};
use statrs::statistics::Statistics;

use super::{Options, coz, heading, median, steal, truth::Truth};

/// The shapes, or workloads by their way of waiting, that run with no disturbance.
const QUIET: [&str; 19] = [
    "one-thread",
    "barrier-10ms",
    "barrier-200us",
    "barrier-50us",
    "cpu-clock",
    "mutex",
    "futex",
    "queue-producer",
    "queue-consumer",
    "semaphore",
    "pipe",
    "epoll",
    "tcp",
    "sleep",
    "spin-wait",
    "openmp",
    "tokio",
    "phases",
    "latency",
];
/// Shapes whose predictions may be wrong, provided that the report warns of the disturbance.
const DISTURBED: [&str; 2] = ["four-threads", "busy-neighbour"];
const FUNCTIONS: [&str; 2] = ["first", "second"];
const SPEEDUPS: [u32; 3] = [20, 40, 60];
const SOURCE: &str = "shapes/shapes.c";
/// The validity warnings, which flag a result as possibly biased.
const FLAGS: [&str; 4] = ["oversubscribed", "busy_host", "steal_time", "fine_grained"];

struct Prediction {
    truth: f64,
    truth_half_width: f64,
    ours: Gain,
    coz: Option<f64>,
}

impl Prediction {
    fn error(&self) -> f64 {
        (self.ours.gain - self.truth).abs()
    }

    fn coz_error(&self) -> Option<f64> {
        self.coz.map(|gain| (gain - self.truth).abs())
    }
}

struct Outcome {
    shape: String,
    predictions: Vec<Prediction>,
    flagged: bool,
}

/// Builds a shape's program, and returns its path, its argument, and the source lines of its two functions.
fn program(shape: &'static str, flags: &str) -> (PathBuf, &'static str, [String; 2]) {
    if shape == "tokio" {
        let lines = ["burn!(1000", "burn!(600"].map(|text| line_of("languages/rust/src/bin/rust-tasks.rs", text));
        return (binary("rust-tasks"), "", lines);
    }
    let lines = FUNCTIONS.map(|name| line_of("shapes/knobs.h", &format!("void {name}(")));
    (
        compile(SOURCE, &format!("-fopenmp {flags}")),
        if shape == "busy-neighbour" { "barrier-10ms" } else { shape },
        lines,
    )
}

/// Records rprofd's predictions in two halves, and measures the true gains before, between and after them.
fn run_rprofd(shape: &'static str, seconds: f64) -> (Truth, Report) {
    let (path, argument, _) = program(shape, "");
    let (mut target, mut truth) = (Running::start(path, argument), Truth::default());
    let point = if shape == "latency" { "--latency request_begins..request_ends" } else { "--progress done" };
    let speedups = SPEEDUPS.map(|speedup| speedup.to_string()).join(",");
    let options = format!(
        "--causal --children -d {} {point} --select first --select second --speedups {speedups}",
        seconds / 2.0
    );
    let halves = [(); 2].map(|()| {
        truth.measure(&mut target, &SPEEDUPS, seconds / 2.0);
        rprofctl(&format!("attach {} {options}", target.pid()), &[]).succeeded()
    });
    truth.measure(&mut target, &SPEEDUPS, seconds / 2.0);
    let profiles = halves.each_ref().map(|half| half.profile().display().to_string());
    (truth, Report::parse(&rprofctl("report --format json", &[&profiles[0], &profiles[1]]).succeeded().stdout))
}

/// Records Coz's predictions. Coz is told the line and the speedup, so that none of its time goes to other experiments.
fn run_coz(shape: &'static str, seconds: f64) -> Vec<Option<f64>> {
    let (path, argument, lines) = program(shape, coz::FLAGS);
    let cost = |line: &str, speedup: u32| {
        let profile = tempfile::NamedTempFile::new().unwrap();
        let options = format!(
            "--source-scope %/workloads/% --source-scope workloads/% --fixed-line {line} --fixed-speedup {speedup}"
        );
        coz::record(
            profile.path(),
            &options,
            &[path.to_str().unwrap(), argument],
            seconds / (1 + 2 * SPEEDUPS.len()) as f64,
        );
        coz::costs(profile.path()).into_values().next().filter(|_| coz::has_sampled_its_selection(profile.path()))
    };
    let baseline = cost(&lines[0], 0);
    lines
        .iter()
        .flat_map(|line| SPEEDUPS.map(|speedup| Some(100.0 - 100.0 * cost(line, speedup)? / baseline?)))
        .collect()
}

/// Prints a shape's two rows of the table, and returns their figures.
fn outcome(shape: String, truth: &Truth, report: &Report, coz: Vec<Option<f64>>) -> Outcome {
    let (mut coz, mut predictions) = (coz.into_iter(), Vec::new());
    let flags: Vec<&str> = FLAGS.into_iter().filter(|kind| report.warns(kind)).collect();
    for (knob, function) in FUNCTIONS.into_iter().enumerate() {
        let curve = report.curve(function, &report.causal.progress[0].name);
        let row = SPEEDUPS.map(|speedup| {
            let (truth, truth_half_width) = truth.gain(knob, speedup);
            Prediction { truth, truth_half_width, ours: curve.at(speedup), coz: coz.next().flatten() }
        });
        let cell = |show: &dyn Fn(&Prediction) -> String| row.each_ref().map(show).join(", ");
        println!(
            "| {shape} | {function} | {} | {} | {} | {} |",
            cell(&|one| format!("{:.1} ±{:.1}", one.truth, one.truth_half_width)),
            cell(&|one| format!("{:.1} ±{:.1}", one.ours.gain, (one.ours.high - one.ours.low) / 2.0)),
            cell(&|one| one.coz.map_or("none".to_owned(), |gain| format!("{gain:.1}"))),
            flags.join(", "),
        );
        predictions.extend(row);
    }
    Outcome { shape, predictions, flagged: !flags.is_empty() }
}

/// Measures a shape. Returns the last attempt, and the earlier attempts that were repeated because of steal time.
fn measure(shape: &'static str, options: &Options) -> (Outcome, Vec<Outcome>) {
    let _neighbour = (shape == "busy-neighbour").then(|| Running::start(program(shape, "").0, "one-thread"));
    let ((truth, report), discarded) = steal::repeat_while_stolen(|| run_rprofd(shape, options.seconds));
    let coz =
        if options.no_coz { Vec::new() } else { steal::repeat_while_stolen(|| run_coz(shape, options.seconds)).0 };
    let discarded = discarded
        .iter()
        .map(|((truth, report), stolen)| outcome(format!("{shape}, {stolen:.0}% stolen"), truth, report, Vec::new()));
    let discarded = discarded.collect();
    (outcome(shape.to_owned(), &truth, &report, coz), discarded)
}

pub fn run(options: &Options) {
    let wanted =
        |shape: &&str| options.shapes.is_empty() || options.shapes.iter().any(|part| shape.contains(part.as_str()));
    heading(&["Shape", "Function", "True gain at 20, 40, 60%", "rprofd", &format!("Coz {}", coz::version()), "Flags"]);
    let (mut quiet, mut disturbed) = (Vec::new(), Vec::new());
    for shape in QUIET.into_iter().chain(DISTURBED).filter(wanted) {
        let (last, discarded) = measure(shape, options);
        disturbed.extend(discarded);
        if QUIET.contains(&shape) { &mut quiet } else { &mut disturbed }.push(last);
    }

    let all: Vec<&Prediction> = quiet.iter().flat_map(|outcome| &outcome.predictions).collect();
    let share = |of: &[&Prediction], holds: &dyn Fn(&Prediction) -> bool| {
        let count = of.iter().filter(|one| holds(one)).count();
        format!("{count} of {} ({:.0}%)", of.len(), 100.0 * count as f64 / of.len() as f64)
    };
    let (errors, coz_errors): (Vec<f64>, Vec<f64>) =
        (all.iter().map(|one| one.error()).collect(), all.iter().filter_map(|one| one.coz_error()).collect());
    let summary = |errors: &[f64]| format!("mean {:.2}, worst {:.1}", errors.mean(), errors.max());
    let idle: Vec<&Prediction> =
        all.iter().copied().filter(|one| one.truth.abs() <= one.truth_half_width.clamp(1.0, 3.0)).collect();
    let is_beaten = |outcome: &&Outcome| {
        let margins =
            outcome.predictions.iter().filter_map(|one| Some(one.error() - one.coz_error()? - one.truth_half_width));
        margins.mean() > 0.0
    };
    let beaten: Vec<&str> = quiet.iter().filter(is_beaten).map(|outcome| outcome.shape.as_str()).collect();

    heading(&["What", "Measured"]);
    println!("| Error of rprofd, in points | {} |", summary(&errors));
    println!("| Error of Coz, in the {} predictions that it made | {} |", coz_errors.len(), summary(&coz_errors));
    println!(
        "| Shapes on which Coz is better by more than the truth's interval | {} |",
        if beaten.is_empty() { "none".to_owned() } else { beaten.join(", ") }
    );
    println!(
        "| Intervals that contain the measured truth | {} |",
        share(&all, &|one| (one.ours.low..=one.ours.high).contains(&one.truth))
    );
    let overlaps = |one: &Prediction| {
        (one.ours.low - one.truth_half_width..=one.ours.high + one.truth_half_width).contains(&one.truth)
    };
    println!("| Intervals that overlap the truth's own | {} |", share(&all, &overlaps));
    println!(
        "| Median half-width, in points | {:.1} |",
        median(all.iter().map(|one| (one.ours.high - one.ours.low) / 2.0))
    );
    println!("| Code with no effect whose interval lies above zero | {} |", share(&idle, &|one| one.ours.low > 0.0));
    println!(
        "| Quiet shapes flagged | {} of {} |",
        quiet.iter().filter(|outcome| outcome.flagged).count(),
        quiet.len()
    );
    for Outcome { shape, predictions, flagged } in &disturbed {
        let errors: Vec<f64> = predictions.iter().map(Prediction::error).collect();
        println!("| Error with {shape} | {}; {} |", summary(&errors), if *flagged { "flagged" } else { "not flagged" });
    }
}
