//! A simulated recording: the real planner and analysis, on a program whose true gains are known.

use rand::{Rng, SeedableRng, rngs::StdRng};
use rand_distr::{Distribution, Exp1, StandardNormal, StudentT};
use rprofd_proto::v1::{Activity, Candidate, Experiment, Point, experiment::Measurement, record::Kind};

use crate::{Analysis, Planner, Trial};

/// The time that a unit of progress takes when nothing disturbs the program.
const UNIT_SECONDS: f64 = 1e-3;

/// A function of the simulated program.
#[derive(Clone, Copy)]
pub struct Function {
    /// The number of CPUs that the function keeps busy while it is in its phase.
    pub load: f64,
    /// The gain, as a fraction, at which other code becomes the bottleneck.
    pub max_gain: f64,
    /// The function runs for this share of each cycle of phases.
    pub duty: f64,
}

impl Function {
    pub const fn new(load: f64, max_gain: f64) -> Self {
        Self { load, max_gain, duty: 1.0 }
    }

    /// Returns the true gain over whole cycles of phases, in percent.
    pub fn gain(&self, speedup: u32) -> f64 {
        self.duty * (self.load * f64::from(speedup)).min(100.0 * self.max_gain)
    }
}

/// How the program's speed varies. The sizes are shares of the time of a unit of progress.
#[derive(Clone, Copy, Debug)]
pub struct Noise {
    /// The scale of the noise of each experiment, which has the heavy tails of Student's t with 3 degrees of freedom.
    pub scale: f64,
    /// The standard deviation of a drift that lasts for about a second.
    pub drift: f64,
    /// The share of experiments that a stall lengthens, by a third on average.
    pub stalls: f64,
}

pub struct Recording {
    pub analysis: Analysis,
    pub seconds: f64,
    /// The number of the host's CPUs, or zero if that is unknown.
    pub cpus: u32,
    functions: Vec<Function>,
    noise: Noise,
    planner: Planner,
    random: StdRng,
    drift: f64,
    /// The length of a cycle of phases, in seconds.
    cycle_seconds: f64,
}

impl Recording {
    pub fn new(functions: &[Function], noise: Noise, seed: u64) -> Self {
        let mut analysis = Analysis::default();
        analysis.add(&Kind::Point(Point::default()));
        for id in 0..functions.len() as u32 {
            analysis.add(&Kind::Candidate(Candidate { id, ..Candidate::default() }));
        }
        let (planner, mut random) = (Planner::new(vec![10, 25, 50, 75], seed, None), StdRng::seed_from_u64(seed));
        let cycle_seconds = random.random_range(0.3..1.0);
        let functions = functions.to_vec();
        let mut recording =
            Self { analysis, seconds: 0.0, cpus: 0, functions, noise, planner, random, drift: 0.0, cycle_seconds };
        recording.experiment(None);
        recording
    }

    /// Runs blocks of two trials and a baseline until the recording is `seconds` long.
    pub fn run_until(&mut self, seconds: f64) {
        while self.seconds < seconds {
            for is_trial in [true, true, false] {
                let trial = is_trial.then(|| self.planner.next(&self.analysis)).flatten();
                self.experiment(trial);
            }
        }
    }

    /// Runs as the daemon does with no duration: for three seconds, and then until the ranking has settled.
    pub fn run_until_settled(&mut self) {
        self.run_until(3.0);
        while !self.planner.is_settled(&self.analysis) {
            assert!(self.seconds < 120.0, "the ranking never settles");
            self.run_until(self.seconds + 1e-6);
        }
    }

    /// Returns the share of the next `seconds` that a function is in its phase.
    fn in_phase(&self, function: &Function, seconds: f64) -> f64 {
        let until = |time: f64| {
            let cycles = time / self.cycle_seconds;
            (cycles.floor() * function.duty + cycles.fract().min(function.duty)) * self.cycle_seconds
        };
        (until(self.seconds + seconds) - until(self.seconds)) / seconds
    }

    /// Returns the factor by which noise lengthens the next experiment.
    fn slowdown(&mut self, seconds: f64) -> f64 {
        let (kept, step) = ((-seconds).exp(), self.random.sample::<f64, _>(StandardNormal));
        self.drift = kept * self.drift + (1.0 - kept * kept).sqrt() * self.noise.drift * step;
        let stall = if self.random.random_bool(self.noise.stalls) { self.random.sample(Exp1) } else { 0.0 };
        let own: f64 = StudentT::new(3.0).unwrap().sample(&mut self.random);
        (self.drift + self.noise.scale * own).exp() + stall / 3.0
    }

    /// Runs one experiment, with the daemon's lengths of window and warm-up, and adds its records to the analysis.
    fn experiment(&mut self, trial: Option<Trial>) {
        let window = (self.seconds / 80.0).clamp(0.04, 0.15);
        let (elapsed, ns) = (window * 4.0 / 3.0 + 0.01, |seconds: f64| (1e9 * seconds) as u64);
        let Trial { candidate, speedup } = trial.unwrap_or(Trial { candidate: 0, speedup: 0 });
        let (function, slowdown) = (self.functions[candidate as usize], self.slowdown(elapsed));
        let in_phase = self.in_phase(&function, elapsed);
        let (load, gain) = (in_phase * function.load, in_phase * function.gain(speedup) / function.duty / 100.0);
        // Where the function is not on the critical path, the pauses lengthen the real time.
        let stretch = 1.0 + load * f64::from(speedup) / 100.0 - gain;
        let visits = (window / stretch / slowdown / UNIT_SECONDS).round().max(1.0);
        let work = visits * UNIT_SECONDS * slowdown;

        let cpu_ns = |function: &Function| ns(function.load * self.in_phase(function, elapsed) * elapsed / stretch);
        self.analysis.add(&Kind::Activity(Activity {
            elapsed_ns: ns(elapsed),
            cpu_ns: self.functions.iter().map(cpu_ns).sum(),
            samples: 1,
            cpus: self.cpus,
            candidate_cpu_ns: (0..).zip(self.functions.iter().map(cpu_ns)).collect(),
            point_visits: [(0, (elapsed / stretch / slowdown / UNIT_SECONDS).round() as u64)].into(),
            ..Activity::default()
        }));
        let (real_ns, virtual_ns) = (ns(work * stretch), ns(work * (1.0 - gain)) as i64);
        self.analysis.add(&Kind::Experiment(Experiment {
            candidate,
            speedup,
            start_ns: ns(self.seconds),
            duration_ns: real_ns,
            hits: (load * work * 1e3).ceil() as u64,
            hit_ns: ns(load * work),
            // Some thread always pauses, so that the gain has to be measured against the baselines.
            paused_ns: real_ns / 10,
            measurements: vec![Measurement { visits: visits as u64, real_ns, virtual_ns, ..Measurement::default() }],
            ..Experiment::default()
        }));
        self.seconds += elapsed;
    }
}
