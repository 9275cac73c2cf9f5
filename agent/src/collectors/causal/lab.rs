//! Sets up each experiment in the kernel, and records what came of it.

use rprofd_estimate::{Analysis, Planner, Trial};
use rprofd_proto::v1::{CausalOptions, Experiment, experiment::Measurement, record::Kind};
use rprofd_shared::clock::PAUSES_PER_ITERATION;

use super::{MILLISECOND, activity::Tally, atlas::Atlas, spins::Spins};
use crate::{
    collectors::Event,
    error::Result,
    recording::Context,
    sys::{now, perf::CpuTimer},
};

const DEFAULT_SPEEDUPS: [u32; 4] = [10, 25, 50, 75];
const DEFAULT_MAX_PAUSE: u64 = 20 * MILLISECOND;
/// The bounds of the debt that a thread which synchronises may carry along instead of pausing.
const CARRIED: (u64, u64) = (MILLISECOND / 2, 2 * MILLISECOND);
/// Experiments between two baselines.
const BLOCK: u32 = 2;

/// The counters at the moment that an experiment began to be measured.
pub struct Reading {
    pub time: u64,
    hits: u64,
    hit_time: u64,
    pauses: u64,
    pause_time: u64,
}

impl Reading {
    pub fn take(context: &Context) -> Self {
        let counters = &context.kernel.control.counters;
        let [hits, hit_time, pauses, pause_time] =
            [&counters.hits, &counters.hit_time, &counters.pauses, &counters.pause_time].map(|word| word.get());
        Self { time: now(), hits, hit_time, pauses, pause_time }
    }

    /// An experiment that began at this reading and ends now.
    pub fn until_now(&self, context: &Context, trial: Option<Trial>, measurements: Vec<Measurement>) -> Experiment {
        let (end, Trial { candidate, speedup }) =
            (Self::take(context), trial.unwrap_or(Trial { candidate: 0, speedup: 0 }));
        Experiment {
            candidate,
            speedup,
            measurements,
            start_ns: self.time - context.started_at,
            duration_ns: end.time - self.time,
            hits: end.hits - self.hits,
            hit_ns: end.hit_time - self.hit_time,
            pauses: end.pauses - self.pauses,
            paused_ns: end.pause_time - self.pause_time,
        }
    }
}

pub struct Lab {
    pub atlas: Atlas,
    pub tally: Tally,
    spins: Spins,
    pub analysis: Analysis,
    /// It takes the place of the planner's choice.
    pub ordered: Option<Trial>,
    planner: Planner,
    /// Experiments since the last baseline.
    in_block: u32,
    /// Whether there has been an experiment since the last break.
    block_is_whole: bool,
    sampling: bool,
}

impl Lab {
    pub fn new(options: &CausalOptions, context: &Context) -> Result<Self> {
        context.tracer.limit_pauses(if options.max_pause_ns == 0 { DEFAULT_MAX_PAUSE } else { options.max_pause_ns });
        context.kernel.control.timer_cost.set(CpuTimer::starting_cost());
        let mut speedups =
            if options.speedups.is_empty() { DEFAULT_SPEEDUPS.to_vec() } else { options.speedups.clone() };
        speedups.retain(|&speedup| speedup > 0);
        speedups.sort_unstable();
        speedups.dedup();
        let runs = options.end_to_end_runs as usize;
        let budget = (runs > 0).then_some(runs * BLOCK as usize / (BLOCK as usize + 1));
        let planner = Planner::new(speedups, options.seed.unwrap_or_else(rand::random), budget);
        Ok(Self {
            atlas: Atlas::new(options)?,
            tally: Tally::default(),
            spins: Spins::default(),
            analysis: Analysis::default(),
            ordered: None,
            block_is_whole: false,
            planner,
            in_block: BLOCK,
            sampling: false,
        })
    }

    pub fn publish(&mut self, context: &mut Context, record: Kind) {
        self.analysis.add(&record);
        context.sink.send(record);
    }

    fn announce(&mut self, context: &mut Context, candidate: u32) {
        if let Some(candidate) = self.atlas.roster.announce(candidate, self.atlas.inclusive) {
            self.publish(context, Kind::Candidate(candidate));
        }
    }

    pub fn handle(&mut self, context: &mut Context, event: &Event) {
        match *event {
            Event::Sample(sample) => {
                let waits = sample.frames.first().is_some_and(|&place| self.spins.contain(&context.library, place));
                let candidates = if waits { Vec::new() } else { self.atlas.attribute(context, sample) };
                candidates.iter().for_each(|&candidate| self.announce(context, candidate));
                self.tally.add_sample(&candidates, sample.cpu_ns);
            }
            Event::Module(number, module) => {
                self.atlas.add_module(number, module);
                self.atlas
                    .found()
                    .collect::<Vec<_>>()
                    .into_iter()
                    .for_each(|candidate| self.announce(context, candidate));
            }
            _ => {}
        }
    }

    /// For each selection, why it has not been found, if it has not.
    pub fn absences(&self, context: &Context) -> Vec<Option<String>> {
        let is_missing = |candidate: u32| self.atlas.found().all(|found| found != candidate);
        let selections = self.atlas.selections.iter();
        selections.map(|(spec, candidate)| is_missing(*candidate).then(|| spec.absence(&context.library))).collect()
    }

    /// Switches sampling on or off. What happens while it is off is left out of the activity.
    pub fn sample(&mut self, context: &mut Context, on: bool) {
        if on != self.sampling {
            self.report_activity(context);
            self.sampling = on;
            context.tracer.sample(on);
        }
    }

    pub fn report_activity(&mut self, context: &mut Context) {
        let activity = self.tally.take(context);
        if self.sampling {
            self.publish(context, Kind::Activity(activity));
        }
    }

    pub fn has_candidates(&self) -> bool {
        self.analysis.candidates().any(|candidate| candidate.selected || self.analysis.samples(candidate.id) > 0.0)
    }

    pub fn is_settled(&self) -> bool {
        self.planner.is_settled(&self.analysis)
    }

    /// Whether a baseline has just ended a block.
    pub fn is_between_blocks(&self) -> bool {
        self.in_block == 0 && self.block_is_whole
    }

    /// Makes the next experiment a baseline, because conditions are about to change.
    pub fn break_block(&mut self) {
        (self.in_block, self.block_is_whole) = (BLOCK, false);
    }

    /// Starts the next experiment, which is `None` for a baseline. `iteration` is the time between visits of the
    /// slowest point, or zero if that is unknown.
    pub fn begin(&mut self, context: &Context, iteration: u64) -> Option<Trial> {
        context.kernel.control.least_pause.set((iteration / PAUSES_PER_ITERATION).clamp(CARRIED.0, CARRIED.1));
        let trial =
            if self.in_block < BLOCK { self.ordered.or_else(|| self.planner.next(&self.analysis)) } else { None };
        self.in_block = trial.map_or(0, |_| self.in_block + 1);
        self.block_is_whole |= trial.is_some();
        self.end(context);
        if let Some(Trial { candidate, speedup }) = trial {
            context.kernel.store_selection(&[self.atlas.selection_table(candidate), self.spins.table()].concat());
            context.kernel.control.selected_labels.set(self.atlas.label_bit(candidate));
            context.kernel.control.inclusive.set(self.atlas.inclusive.into());
            context.kernel.control.speedup.set(speedup.into());
        }
        trial
    }

    /// Does `work` while every thread is in debt, and so pauses at its next sample or as it leaves a syscall.
    pub fn with_all_paused<T>(&self, context: &Context, work: impl FnOnce() -> T) -> T {
        let control = &context.kernel.control;
        self.end(context);
        context.kernel.store_selection(&[]);
        control.selected_labels.set(0);
        control.speedup.set(100);
        control.global(control.round.get()).set(DEFAULT_MAX_PAUSE);
        let result = work();
        self.end(context);
        result
    }

    /// Ends the speedup, levels all clocks, and lets every thread run.
    pub fn end(&self, context: &Context) {
        let control = &context.kernel.control;
        let (round, was_speeding) = (control.round.get() + 1, control.speedup.get() != 0);
        control.speedup.set(0);
        control.global(round).set(0);
        control.round_at.set(now());
        control.round.set(round);
        if was_speeding {
            context.tracer.forgive_debts();
        }
    }
}
