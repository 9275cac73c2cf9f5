//! The sampled stacks of a profile, read from the folded format.

use std::path::Path;

use crate::{Outcome, Session, rprofctl};

/// Each stack, outermost frame first, with its number of samples.
#[derive(Debug)]
pub struct Stacks(Vec<(Vec<String>, u64)>);

impl Stacks {
    /// The stacks of a profile, as `rprofctl report` gives them with `options`.
    pub fn of(profile: &Path, options: &str) -> Self {
        let report = rprofctl(&format!("report --format folded {options}"), &[profile.to_str().unwrap()]).succeeded();
        let parse = |line: &str| {
            let (frames, count) = line.rsplit_once(' ').unwrap();
            (frames.split(';').map(str::to_owned).collect(), count.parse().unwrap())
        };
        Self(report.stdout.lines().map(parse).collect())
    }

    /// The percentage of samples whose stack has these frames in this order, with any others between them.
    pub fn percent(&self, chain: &[&str]) -> u64 {
        let has_chain = |stack: &[String]| {
            let mut frames = stack.iter();
            chain.iter().all(|wanted| frames.any(|frame| frame == wanted))
        };
        let matching: u64 = self.0.iter().filter(|(stack, _)| has_chain(stack)).map(|(_, count)| count).sum();
        100 * matching / self.0.iter().map(|(_, count)| count).sum::<u64>()
    }

    /// Checks that at least `percent` of the samples have `chain` on their stack.
    #[track_caller]
    pub fn expect(&self, percent: u64, chain: &[&str]) {
        let lines = || self.0.iter().map(|(stack, count)| format!("{} {count}\n", stack.join(";"))).collect::<String>();
        assert!(self.percent(chain) >= percent, "under {percent}% have {chain:?} in:\n{}", lines());
    }
}

impl Outcome {
    pub fn stacks(&self) -> Stacks {
        Stacks::of(&self.profile(), "")
    }
}

impl Session {
    /// Records until there are enough samples to tell the shares of a few functions, and stops.
    #[track_caller]
    pub fn stop_when_sampled(self) -> Outcome {
        self.until("there are enough samples", |report| report.samples.total >= 300);
        self.stop()
    }
}

/// Samples the process `pid` until there are enough samples to tell the shares of a few functions.
#[track_caller]
pub fn sample_stacks(pid: u32, options: &str) -> Outcome {
    Session::attach(pid, options).stop_when_sampled()
}
