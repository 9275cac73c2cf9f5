//! Conditions under which predictions are not to be believed.

use std::collections::BTreeMap;

use rprofd_proto::v1::{Activity, Warning};

/// Shares of the targets' CPU time from which waiting for a CPU, or losing one, is worth a warning.
const OVERSUBSCRIBED: f64 = 0.25;
const BUSY_HOST: f64 = 0.1;
const STOLEN: f64 = 0.05;
/// The share of the targets' CPU time that may go to starting timers.
const FINE_GRAINED: f64 = 0.05;
/// The share of a dose by which spreading its credit may bend a gain.
const SPREADING_ERROR: f64 = 0.05;
/// With less than this many CPUs busy, the targets mostly wait.
const MOSTLY_IDLE: f64 = 0.5;
/// The share of the recording spent waiting for one process that makes it worth naming.
const WAITED_FOR: f64 = 0.25;
/// The share of pauses that may be given up.
const UNPAUSABLE: f64 = 0.1;

/// Sums of the [`Activity`] records.
#[derive(Default)]
pub struct Conditions {
    pub elapsed: f64,
    pub samples: f64,
    pub cpu: f64,
    behind_own: f64,
    behind_others: f64,
    stolen: f64,
    host_busy: f64,
    pauses: f64,
    unpausable: f64,
    timer: f64,
    hits: f64,
    spread_hits: f64,
    outsiders: BTreeMap<String, f64>,
}

impl Conditions {
    pub fn add(&mut self, activity: &Activity) {
        for (sum, more) in [
            (&mut self.elapsed, activity.elapsed_ns),
            (&mut self.samples, activity.samples),
            (&mut self.cpu, activity.cpu_ns),
            (&mut self.behind_own, activity.queued_behind_own_ns),
            (&mut self.behind_others, activity.queued_behind_others_ns),
            (&mut self.stolen, activity.stolen_ns),
            (&mut self.host_busy, activity.host_busy_ns),
            (&mut self.pauses, activity.pauses),
            (&mut self.unpausable, activity.unpausable),
            (&mut self.timer, activity.timer_ns),
            (&mut self.hits, activity.hits),
            (&mut self.spread_hits, activity.spread_hits),
        ] {
            *sum += more as f64;
        }
        for outsider in &activity.outsiders {
            *self.outsiders.entry(outsider.name.clone()).or_default() += outsider.waited_ns as f64;
        }
    }

    /// Each disturbance that is past its threshold: its kind, its size as a share, and what to say.
    fn disturbances(&self) -> impl Iterator<Item = (&'static str, f64, &'static str)> {
        let share = |part: f64, whole: f64| if self.cpu > 0.0 { part / (part + whole).max(1.0) } else { 0.0 };
        let all = [
            (
                "oversubscribed",
                share(self.behind_own, self.cpu),
                OVERSUBSCRIBED,
                "of the time that its threads could run, they waited for each other's CPU; a paused thread frees a CPU, so gains may be overstated",
            ),
            (
                "busy_host",
                share(self.behind_others, self.cpu),
                BUSY_HOST,
                "of the time that its threads could run, other processes had the CPU; record on a quieter host, or record those processes too",
            ),
            (
                "steal_time",
                share(self.stolen, self.host_busy),
                STOLEN,
                "of this machine's CPU time was withheld by its hypervisor",
            ),
            (
                "fine_grained",
                share(self.timer, self.cpu),
                FINE_GRAINED,
                "of its CPU time went to sampling, because its threads sleep so often; the gains are corrected for that only by an estimate",
            ),
            (
                "unpausable",
                share(self.unpausable, self.pauses),
                UNPAUSABLE,
                "of the pauses were skipped, because a thread that blocks every signal moves large blocks of data and could not be stopped safely",
            ),
        ];
        all.into_iter()
            .filter(|(_, share, threshold, _)| share > threshold)
            .map(|(kind, share, _, text)| (kind, share, text))
    }

    /// The share of a dose by which these conditions may have bent a gain.
    pub fn doubt(&self) -> f64 {
        let spreading = SPREADING_ERROR * (self.spread_hits / self.hits.max(1.0)).min(1.0);
        spreading + self.disturbances().map(|(_, share, _)| share / 2.0).sum::<f64>()
    }

    pub fn warnings(&self) -> Vec<Warning> {
        let disturbed = |(kind, share, text): (&str, f64, &str)| {
            Warning::new(kind, format!("{:.0}% {text}. The intervals are widened", 100.0 * share))
        };
        let mut warnings: Vec<_> = self.disturbances().map(disturbed).collect();
        let busy = (self.cpu + self.behind_others) / self.elapsed.max(1.0);
        if self.samples == 0.0 || busy >= MOSTLY_IDLE {
            return warnings;
        }
        let slowest = self.outsiders.iter().max_by(|a, b| a.1.total_cmp(b.1));
        let cause = match slowest.filter(|(_, waited)| **waited >= WAITED_FOR * self.elapsed) {
            Some((name, _)) => ("outside_wait", format!("for {name}, which is outside the recording. The gains hold only if that \
                process always waits for each answer; record both to be sure")),
            None => ("mostly_idle", "for timers or devices. If those set its pace, faster code shortens its latency and leaves its throughput as it is".to_owned()),
        };
        warnings.push(Warning::new(
            cause.0,
            format!("the target ran {:.0}% of the time and mostly waited {}", 100.0 * busy, cause.1),
        ));
        warnings
    }
}
