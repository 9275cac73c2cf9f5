//! The shapes: small programs, one for each way that threads wait, with two functions that can really be made faster.

use std::path::PathBuf;

use rprofd_tests::{Running, binary, compile, knobs, line_of};

use super::{Group, Options, Outcome, Speedup, Truth, coz, measure_undisturbed, record_around_truth, steal};

const FUNCTIONS: [&str; 2] = ["first", "second"];
const SPEEDUPS: [Speedup; 6] = [(0, 20), (0, 40), (0, 60), (1, 20), (1, 40), (1, 60)];

pub struct Shape {
    pub name: &'static str,
    pub group: Group,
    is_held_out: bool,
}

const fn calibrated(name: &'static str, group: Group) -> Shape {
    Shape { name, group, is_held_out: false }
}

const fn held_out(name: &'static str, group: Group) -> Shape {
    Shape { name, group, is_held_out: true }
}

pub const ALL: [Shape; 28] = [
    calibrated("one-thread", Group::Shapes),
    calibrated("barrier-10ms", Group::Shapes),
    calibrated("barrier-200us", Group::Shapes),
    calibrated("barrier-50us", Group::Shapes),
    calibrated("cpu-clock", Group::Shapes),
    calibrated("mutex", Group::Shapes),
    calibrated("futex", Group::Shapes),
    calibrated("queue-producer", Group::Shapes),
    calibrated("queue-consumer", Group::Shapes),
    calibrated("semaphore", Group::Shapes),
    calibrated("pipe", Group::Shapes),
    calibrated("epoll", Group::Shapes),
    calibrated("tcp", Group::Shapes),
    calibrated("sleep", Group::Shapes),
    calibrated("spin-wait", Group::Shapes),
    calibrated("openmp", Group::Shapes),
    calibrated("tokio", Group::Shapes),
    calibrated("phases", Group::Shapes),
    calibrated("latency", Group::Shapes),
    calibrated("four-threads", Group::Oversubscribed),
    held_out("eight-in-a-queue", Group::Oversubscribed),
    held_out("wait-sleep", Group::Waits),
    held_out("wait-flush", Group::Waits),
    held_out("wait-remote", Group::Waits),
    held_out("wait-slack", Group::Waits),
    held_out("wait-under-lock", Group::Waits),
    held_out("wait-together", Group::Waits),
    calibrated("busy-neighbour", Group::Disturbed),
];

pub fn cost(target: &mut Running, (function, percent): Speedup) -> f64 {
    knobs::cost(target, std::array::from_fn(|index| if index == function { percent } else { 0 }))
}

impl Shape {
    /// Builds the shape's program, and returns its path and its argument.
    fn program(&self, flags: &str) -> (PathBuf, &'static str) {
        match self.name {
            "tokio" => (binary("rust-tasks"), ""),
            name if self.group == Group::Waits => (compile("shapes/waits.c", flags), name),
            name => {
                let argument = if name == "busy-neighbour" { "barrier-10ms" } else { name };
                (compile("shapes/shapes.c", &format!("-fopenmp {flags}")), argument)
            }
        }
    }

    /// The source lines of the two functions.
    fn lines(&self) -> [String; 2] {
        match self.name {
            "tokio" => ["burn!(1000", "burn!(600"].map(|text| line_of("languages/rust/src/bin/rust-tasks.rs", text)),
            _ => FUNCTIONS.map(|name| line_of("shapes/knobs.h", &format!("void {name}("))),
        }
    }

    fn run_rprofd(&self, seconds: f64) -> Outcome {
        let (path, argument) = self.program("");
        let mut target = Running::start(path, argument);
        let point = if self.name == "latency" { "--latency request_begins..request_ends" } else { "--progress done" };
        let attach = format!("{} {point} --select first --select second --speedups 20,40,60", target.pid());
        let measured = record_around_truth(&attach, &SPEEDUPS, seconds, |speedup| cost(&mut target, speedup));
        Outcome::new((self.name, self.group, self.is_held_out), &FUNCTIONS, &SPEEDUPS, &measured)
    }

    /// Gives Coz what rprofd gets: it is told where to look, its baselines are interleaved in the same process, and the
    /// truth is measured before, between and after its two runs. Returns Coz's gain and the truth at each speedup.
    fn run_coz(&self, seconds: f64) -> Vec<Option<(f64, f64)>> {
        let ((path, argument), mut truth) = (self.program(coz::FLAGS), Truth::default());
        // Coz cannot leave a process, so the truth is measured on another process of the same program.
        let mut measure_truth = || {
            let mut target = Running::start(&path, argument);
            truth.measure(&SPEEDUPS, seconds / 3.0, |speedup| cost(&mut target, speedup));
        };
        let profiles = self.lines().map(|line| {
            measure_truth();
            let profile = tempfile::NamedTempFile::new().unwrap();
            let options = format!("--source-scope %/workloads/% --source-scope workloads/% --fixed-line {line}");
            coz::record(profile.path(), &options, &[path.to_str().unwrap(), argument], seconds / 2.0);
            profile
        });
        measure_truth();
        let gain =
            |speedup: Speedup| Some((coz::gain_near(profiles[speedup.0].path(), speedup.1)?, truth.gain(speedup).0));
        SPEEDUPS.map(gain).to_vec()
    }

    pub fn measure(&self, options: &Options) -> Outcome {
        let _neighbour = (self.name == "busy-neighbour").then(|| Running::start(self.program("").0, "one-thread"));
        let mut outcome = measure_undisturbed(|| self.run_rprofd(options.seconds));
        // Coz sees no waits.
        if !options.no_coz && self.group != Group::Waits {
            let (gains, _) = steal::repeat_while_stolen(|| self.run_coz(options.seconds));
            outcome.predictions.iter_mut().zip(gains).for_each(|(prediction, coz)| prediction.coz = coz);
        }
        outcome
    }
}
