//! Validity warnings: the conditions of a recording that make its predictions less trustworthy, and by how much each
//! widens the intervals.

use std::collections::BTreeMap;

use rprofd_proto::v1::{Activity, Warning};

use crate::method_error::{CpuUse, MethodError};

/// The share of their runnable time that the targets' threads must wait for each other's CPU, for an impossible gain to
/// be put down to that.
const MAX_QUEUED_BEHIND_OWN: f64 = 0.25;
/// Threshold of `busy_host`: the share of their runnable time that the targets' threads wait behind other processes.
const MAX_QUEUED_BEHIND_OTHERS: f64 = 0.1;
/// Threshold of `steal_time`: the share of the host's CPU time that its hypervisor withholds.
const MAX_STOLEN: f64 = 0.05;
/// Threshold of `fine_grained`: the share of the targets' CPU time that goes to starting sampling timers.
const MAX_TIMER_OVERHEAD: f64 = 0.05;
/// Threshold of `unpausable`: the share of pauses that are skipped.
const MAX_SKIPPED_PAUSES: f64 = 0.1;
/// Threshold of `mostly_idle`: targets that keep fewer CPUs busy than this number mostly wait.
const MIN_BUSY_CPUS: f64 = 0.5;
/// Threshold of `outside_wait`: the share of the recording that idle targets spend waiting for one outside process.
const MIN_OUTSIDE_WAIT: f64 = 0.25;
/// Threshold of `high_overhead`: the percentage by which recording alone slows the targets.
const MAX_OVERHEAD_PERCENT: f64 = 3.0;

/// Returns a warning if recording alone has slowed the targets by too large a `percent`.
pub fn overhead_warning(percent: f64) -> Option<Warning> {
    let message = format!(
        "recording alone slowed the program by about {percent:.1}%, or more if that made its threads sleep more often. \
         That cost was taken off the clock, but not exactly, so the gains may be off; a progress point that is reached less often may cost less"
    );
    (percent > MAX_OVERHEAD_PERCENT).then(|| Warning::new("high_overhead", message))
}

/// The totals of all [`Activity`] records so far. The fields mean what they mean in that record.
#[derive(Default)]
pub struct Conditions {
    pub elapsed_ns: f64,
    pub samples: f64,
    pub cpu_ns: f64,
    cpus: u32,
    pub syscall_cost_ns: Option<u64>,
    queued_behind_own_ns: f64,
    queued_behind_others_ns: f64,
    stolen_ns: f64,
    host_busy_ns: f64,
    pauses: f64,
    unpausable: f64,
    timer_ns: f64,
    hits: f64,
    spread_hits: f64,
    waited_ns_by_outsider: BTreeMap<String, f64>,
}

impl Conditions {
    pub fn add(&mut self, activity: &Activity) {
        for (sum, more) in [
            (&mut self.elapsed_ns, activity.elapsed_ns),
            (&mut self.samples, activity.samples),
            (&mut self.cpu_ns, activity.cpu_ns),
            (&mut self.queued_behind_own_ns, activity.queued_behind_own_ns),
            (&mut self.queued_behind_others_ns, activity.queued_behind_others_ns),
            (&mut self.stolen_ns, activity.stolen_ns),
            (&mut self.host_busy_ns, activity.host_busy_ns),
            (&mut self.pauses, activity.pauses),
            (&mut self.unpausable, activity.unpausable),
            (&mut self.timer_ns, activity.timer_ns),
            (&mut self.hits, activity.hits),
            (&mut self.spread_hits, activity.spread_hits),
        ] {
            *sum += more as f64;
        }
        self.cpus = activity.cpus;
        self.syscall_cost_ns = self.syscall_cost_ns.max(activity.syscall_cost_ns);
        for outsider in &activity.outsiders {
            *self.waited_ns_by_outsider.entry(outsider.name.clone()).or_default() += outsider.waited_ns as f64;
        }
    }

    /// Returns each disturbance that is past its threshold, as its warning kind, its size as a share, and the text that
    /// follows that share in the warning.
    fn disturbances(&self) -> impl Iterator<Item = (&'static str, f64, &'static str)> {
        let share = |part: f64, whole: f64| if self.cpu_ns > 0.0 { part / (part + whole).max(1.0) } else { 0.0 };
        let all = [
            (
                "busy_host",
                share(self.queued_behind_others_ns, self.cpu_ns),
                MAX_QUEUED_BEHIND_OTHERS,
                "of the time that its threads could run, other processes had the CPU; record on a quieter host, or record those processes too",
            ),
            (
                "steal_time",
                share(self.stolen_ns, self.host_busy_ns),
                MAX_STOLEN,
                "of this machine's CPU time was withheld by its hypervisor",
            ),
            (
                "fine_grained",
                share(self.timer_ns, self.cpu_ns),
                MAX_TIMER_OVERHEAD,
                "of its CPU time went to sampling, because its threads sleep so often; the gains are corrected for that only by an estimate",
            ),
            (
                "unpausable",
                share(self.unpausable, self.pauses),
                MAX_SKIPPED_PAUSES,
                "of the pauses were skipped, because a thread that blocks every signal moves large blocks of data and could not be stopped safely",
            ),
        ];
        all.into_iter()
            .filter(|(_, share, threshold, _)| share > threshold)
            .map(|(kind, share, _, text)| (kind, share, text))
    }

    pub fn method_error(&self) -> MethodError {
        MethodError {
            spread_share: (self.spread_hits / self.hits.max(1.0)).min(1.0),
            disturbed_share: self.disturbances().map(|(_, share, _)| share).sum(),
        }
    }

    fn queued_share(&self) -> f64 {
        self.queued_behind_own_ns / (self.queued_behind_own_ns + self.cpu_ns).max(1.0)
    }

    /// `own_cpus` is how many CPUs the targets keep busy in a baseline.
    pub fn cpu_use(&self, own_cpus: f64) -> CpuUse {
        let other_cpus = (self.host_busy_ns - self.cpu_ns).max(0.0) / self.elapsed_ns.max(1.0);
        CpuUse { cpus: self.cpus.into(), busy_cpus: own_cpus + other_cpus, queued_share: self.queued_share() }
    }

    /// Returns the time for which the targets' threads could run, divided by the time for which they did.
    pub fn runnable_per_cpu_time(&self) -> f64 {
        1.0 + (self.queued_behind_own_ns + self.queued_behind_others_ns + self.stolen_ns) / self.cpu_ns.max(1.0)
    }

    /// Returns the warning that experiments on the code with this name have shown more gain than that code can give.
    pub fn impossible_gain_warning(&self, name: &str) -> Warning {
        let (kind, cause) = if self.queued_share() > MAX_QUEUED_BEHIND_OWN {
            ("oversubscribed", "The threads wait for each other's CPUs, and a paused thread frees a CPU")
        } else {
            ("impossible_gain", "Pauses may have eased contention, or the progress point is not the unit of work")
        };
        let message = format!(
            "the experiments on {name} showed more gain than the time of that code allows, so its gain is cut down to \
             that time. {cause}; other gains may be overstated too"
        );
        Warning::new(kind, message)
    }

    /// Returns a warning for each disturbance, and one more if the targets mostly waited.
    pub fn warnings(&self) -> Vec<Warning> {
        let disturbed = |(kind, share, text): (&str, f64, &str)| {
            Warning::new(kind, format!("{:.0}% {text}. The intervals are widened", 100.0 * share))
        };
        let mut warnings: Vec<_> = self.disturbances().map(disturbed).collect();
        let busy_cpus = (self.cpu_ns + self.queued_behind_others_ns) / self.elapsed_ns.max(1.0);
        if self.samples == 0.0 || busy_cpus >= MIN_BUSY_CPUS {
            return warnings;
        }
        let most_awaited = self.waited_ns_by_outsider.iter().max_by(|a, b| a.1.total_cmp(b.1));
        let (kind, cause) = match most_awaited.filter(|(_, waited)| **waited >= MIN_OUTSIDE_WAIT * self.elapsed_ns) {
            Some((name, _)) => ("outside_wait", format!("for {name}, which is outside the recording. The gains hold only if that \
                process always waits for each answer; record both to be sure")),
            None => ("mostly_idle", "for timers or devices. If those set its pace, faster code shortens its latency and leaves its throughput as it is".to_owned()),
        };
        warnings.push(Warning::new(
            kind,
            format!("the target ran {:.0}% of the time and mostly waited {}", 100.0 * busy_cpus, cause),
        ));
        warnings
    }
}
