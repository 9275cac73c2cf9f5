//! The parts of the causal advice that depend on what a candidate's time is spent on. Text and HTML share them.

use rprofd_estimate::{Analysis, Curve};
use rprofd_proto::v1::{Candidate, candidate::Resource};

use crate::profile::Profile;

/// A lock is reported if at least this many threads wait for it on average.
const MIN_WAITING_THREADS: f64 = 0.1;
/// A candidate is reported as a holder of a lock if it has at least this share of the holders' time.
const MIN_HOLDER_SHARE: f64 = 0.1;
const MAX_LOCKS: usize = 3;
/// Waits overlap if more than this many threads or requests are in them on average.
const OVERLAPPING_WAITS: f64 = 1.2;

/// The name of a candidate's code, without the words for its resource.
pub fn bare_name(candidate: &Candidate) -> &str {
    if candidate.code.is_empty() { &candidate.name } else { &candidate.code }
}

/// The verb with which a candidate is recommended.
pub fn verb(candidate: &Candidate) -> &'static str {
    match candidate.resource() {
        Resource::Wait => "Shorten",
        Resource::Data => "Speed up the accesses to",
        _ => "Optimise",
    }
}

/// Whether a candidate's time can be CPU time of the target.
pub fn uses_cpu(candidate: &Candidate) -> bool {
    !matches!(candidate.resource(), Resource::Wait | Resource::Device)
}

/// Whether a candidate is code of the target, or a part of such code's time.
pub fn is_code(candidate: &Candidate) -> bool {
    !matches!(candidate.resource(), Resource::Device | Resource::Data)
}

/// Says how much time a curve's candidate takes.
pub fn describe_load(analysis: &Analysis, curve: &Curve) -> String {
    let cpu = format!("{:.1}% of CPU", curve.cpu_share);
    let waiting = match analysis.waiting_threads(curve.candidate.id) {
        commands if curve.candidate.resource() == Resource::Device => {
            return format!("{:.1}% of the time", 100.0 * commands);
        }
        threads if threads > 1.0 => format!("{threads:.1} waits at a time"),
        threads if threads >= 0.0005 || curve.candidate.resource() == Resource::Wait => {
            format!("waiting {:.1}% of the time", 100.0 * threads)
        }
        _ => return cpu,
    };
    if curve.candidate.resource() == Resource::Wait { waiting } else { format!("{cpu}, {waiting}") }
}

/// Whether the candidate's code may wait in a way that its experiments have not sped up.
pub fn may_have_untested_waits(profile: &Profile, candidate: &Candidate) -> bool {
    let has_no_wait_candidate = candidate.selected && candidate.resource() == Resource::Cpu;
    has_no_wait_candidate
        || (profile.causal_waits.has_hidden_waits
            && is_code(candidate)
            && (candidate.selected || candidate.resource() == Resource::Cpu))
}

/// Whether the candidate is CPU time of code whose waits or syscalls are other candidates.
pub fn has_other_parts(analysis: &Analysis, candidate: &Candidate) -> bool {
    let is_other_part = |other: &Candidate| match candidate.resource() {
        Resource::Cpu => other.id != candidate.id && is_code(other),
        Resource::Syscall => other.resource() == Resource::Wait,
        Resource::Wait | Resource::All | Resource::Device | Resource::Data => false,
    };
    analysis.candidates().any(|other| is_other_part(other) && other.code == bare_name(candidate))
}

/// Says what a recommended candidate waits for, if much of its time is waiting.
pub fn describe_wait(profile: &Profile, candidate: &Candidate) -> Option<String> {
    let analysis = &profile.analysis;
    let (description, by_deadline) = profile.causal_waits.longest_of(candidate.id)?;
    let caveat = match () {
        () if by_deadline => {
            " The wait ends at a deadline that the program has set, so no faster code shortens it. If it is a timer or \
             a rate limit, it is the program's pace and not a cost."
        }
        () if analysis.waiting_threads(candidate.id) > OVERLAPPING_WAITS => {
            " Several of these waits overlap, so the gain holds only if the other side can serve them all faster. If \
             that is a local process, record it too."
        }
        () => "",
    };
    let mostly_runs = 2.0 * analysis.samples(candidate.id) > analysis.time(candidate.id);
    (!mostly_runs && is_code(candidate)).then(|| format!("The time goes to {description}.{caveat}"))
}

/// A lock that threads wait for.
pub struct ContendedLock<'a> {
    pub function: &'a str,
    pub caller: &'a str,
    pub waiting_threads: f64,
    /// What runs or waits while the lock is held, with its share of that time in percent. The largest comes first.
    pub holders: Vec<(&'a Candidate, f64)>,
}

/// The locks that the most threads wait for.
pub fn contended_locks(profile: &Profile) -> Vec<ContendedLock<'_>> {
    let analysis = &profile.analysis;
    let waiting_threads = |waited_ns: f64| waited_ns / 1e9 / analysis.seconds().max(1e-9);
    let mut locks: Vec<_> = profile.causal_waits.locks.iter().collect();
    locks.retain(|(_, lock)| waiting_threads(lock.waited_ns) >= MIN_WAITING_THREADS);
    locks.sort_by(|a, b| b.1.waited_ns.total_cmp(&a.1.waited_ns));
    let contended = locks.into_iter().take(MAX_LOCKS).map(|((function, caller), lock)| {
        let total_ns = lock.holder_ns.values().sum::<f64>().max(1.0);
        let share = |candidate: &Candidate| lock.holder_ns.get(&candidate.id).map_or(0.0, |ns| ns / total_ns);
        let large = analysis.candidates().filter(|candidate| share(candidate) >= MIN_HOLDER_SHARE);
        let mut holders: Vec<_> = large.map(|candidate| (candidate, 100.0 * share(candidate))).collect();
        holders.sort_by(|a, b| b.1.total_cmp(&a.1));
        ContendedLock { function, caller, waiting_threads: waiting_threads(lock.waited_ns), holders }
    });
    contended.collect()
}

impl ContendedLock<'_> {
    /// Names the lock and its holders, with the gain of each holder that has one of `curves`.
    pub fn describe(&self, curves: &[&Curve]) -> String {
        let holder = |&(candidate, _): &(&Candidate, f64)| {
            let curve = curves.iter().find(|curve| curve.candidate.id == candidate.id && curve.is_ranked());
            let gain = curve.map(|curve| curve.headline);
            let gain = gain.map(|(speedup, one)| format!(" (a gain of {:.1}% if {speedup}% faster)", one.gain));
            candidate.name.clone() + &gain.unwrap_or_default()
        };
        let caller = if self.caller.is_empty() { String::new() } else { format!(", called from {}", self.caller) };
        let (function, threads) = (self.function, self.waiting_threads);
        let waits = format!("On average, {threads:.1} threads wait for a lock in {function}{caller}.");
        let holders: Vec<String> = self.holders.iter().map(holder).collect();
        if holders.is_empty() { waits } else { format!("{waits} The lock is held during {}.", holders.join(" and ")) }
    }
}
