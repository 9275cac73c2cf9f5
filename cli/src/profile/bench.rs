//! The runs of a benchmark, and the median and spread of everything that was timed in them.

use std::collections::BTreeMap;

use rprofd_proto::v1::{Run, record::Kind};
use statrs::statistics::{Data, Median, Statistics};

use super::{Profile, trace::kind_name};

/// By item and run, its count and its time.
#[derive(Default)]
pub struct Shares(BTreeMap<u32, BTreeMap<u32, (u64, u64)>>);

impl Shares {
    /// Run zero is none.
    pub fn add(&mut self, item: u32, run: u32, count: u64, ns: u64) {
        if run != 0 {
            let share = self.0.entry(item).or_default().entry(run).or_default();
            *share = (share.0.saturating_add(count), share.1.saturating_add(ns));
        }
    }
}

#[derive(Default)]
pub struct Runs {
    /// By number, the duration of each that was measured.
    pub durations: BTreeMap<u32, u64>,
    pub dry: u64,
    /// The highest number in earlier recordings, and in all.
    earlier: u32,
    highest: u32,
}

impl Runs {
    /// Moves the numbers of runs past those of earlier recordings.
    pub fn renumber(&mut self, record: &mut Kind) {
        let numbers: Vec<&mut u32> = match record {
            Kind::Started(_) => return self.earlier = self.highest,
            Kind::Run(run) => vec![&mut run.number],
            Kind::Trace(trace) => trace.tallies.iter_mut().map(|tally| &mut tally.run).collect(),
            Kind::Opencl(opencl) => {
                let commands = opencl.commands.iter_mut().flat_map(|commands| &mut commands.runs);
                opencl.calls.iter_mut().map(|calls| &mut calls.run).chain(commands).collect()
            }
            _ => return,
        };
        for number in numbers.into_iter().filter(|number| **number != 0) {
            *number = number.saturating_add(self.earlier);
            self.highest = self.highest.max(*number);
        }
    }

    pub fn add(&mut self, run: Run) {
        self.dry += u64::from(run.dry);
        self.durations.extend((!run.dry).then_some((run.number, run.duration_ns)));
    }

    pub fn duration(&self) -> Option<Figure> {
        Figure::of(self.durations.values().copied())
    }
}

/// A value over the runs.
#[derive(Clone, Copy)]
pub struct Figure {
    pub median: f64,
    /// The sample's standard deviation, in percent of its mean. It takes two runs.
    pub deviation: Option<f64>,
    pub min: f64,
    pub max: f64,
}

impl Figure {
    fn of(values: impl Iterator<Item = u64>) -> Option<Self> {
        let values: Vec<f64> = values.map(|value| value as f64).collect();
        let (min, max) = (Statistics::min(&values), Statistics::max(&values));
        let deviation =
            (values.len() > 1).then(|| 100.0 * (&values).std_dev() / (&values).mean().max(f64::MIN_POSITIVE));
        (!values.is_empty()).then(|| Self { median: Data::new(values).median(), deviation, min, max })
    }
}

/// Something that was timed. In a run that lacks it, it counts as zero.
pub struct Item<'a> {
    pub kind: &'static str,
    pub name: &'a str,
    /// The median. A total of the device has none.
    pub count: Option<f64>,
    pub ns: Figure,
}

impl Profile {
    /// By kind, and within a kind the longest first.
    pub fn bench_items(&self) -> Vec<Item<'_>> {
        let runs = || self.runs.durations.keys();
        let item = |(kind, name), by_run: &BTreeMap<u32, (u64, u64)>| {
            let shares = || runs().map(|run| by_run.get(run).copied().unwrap_or_default());
            let count = Figure::of(shares().map(|share| share.0)).filter(|count| count.max > 0.0)?;
            Some(Item { kind, name, count: Some(count.median), ns: Figure::of(shares().map(|share| share.1))? })
        };
        let spans = self.trace.shares.0.iter().filter_map(|(&span, by_run)| {
            let span = &self.trace.spans[span as usize];
            item((kind_name(span), &span.name), by_run)
        });
        let opencl = self.opencl.shares.0.iter().filter_map(|(&name, by_run)| {
            let name = &self.opencl.names[name as usize];
            item((if name.command_type.is_empty() { "opencl_call" } else { "opencl_command" }, &name.name), by_run)
        });
        let mut items: Vec<Item> = spans.chain(opencl).collect();
        items.sort_by(|a, b| a.kind.cmp(b.kind).then(b.ns.median.total_cmp(&a.ns.median)));

        let totals = self.opencl.activity.figures().into_iter().enumerate().filter_map(|(index, (name, _))| {
            let in_run = |run| self.opencl.activity_by_run.get(run).map_or(0, |activity| activity.figures()[index].1);
            let ns = Figure::of(runs().map(in_run)).filter(|ns| ns.max > 0.0)?;
            Some(Item { kind: "opencl_device", name, count: None, ns })
        });
        items.into_iter().chain(totals).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_of_an_even_count_is_the_mean_of_the_middle_two() {
        let figure = Figure::of([40, 10, 1000, 20].into_iter()).unwrap();
        assert!((figure.median - 30.0).abs() < 1e-9 && (figure.deviation.unwrap() - 182.6).abs() < 0.1);
        assert!(Figure::of([7].into_iter()).is_some_and(|one| one.median == 7.0 && one.deviation.is_none()));
    }
}
