//! The sources of memory samples. Timer samples arrive as eBPF events. PEBS, IBS and page faults are perf events with
//! ring buffers of their own.

mod hardware;
mod levels;
pub mod rings;
pub mod timer;

use std::{fs, io, path::Path};

use perf_event::{Builder, events::Software};
use rprofd_proto::v1::{MemoryOptions, MemorySource, memory::Level};

use self::{hardware::Density, rings::EventConfig};
use super::speedups::TimedAccess;
use crate::error::{Error, Result};

const SYSFS_PMUS: &str = "/sys/bus/event_source/devices";
const MAX_RATE_SETTING: &str = "/proc/sys/kernel/perf_event_max_sample_rate";
const DEFAULT_MIN_LATENCY_CYCLES: u32 = 10;

/// A memory sample from any source, before its address has been resolved to an object.
#[derive(Clone, Copy, Debug, Default)]
pub struct RawSample {
    pub pid: u32,
    pub tid: u32,
    pub cpu: u32,
    pub time: u64,
    pub ip: u64,
    pub address: u64,
    /// `None` if the source does not say, so that the instruction has to be decoded.
    pub is_write: Option<bool>,
    pub latency_cycles: u32,
    pub level: Level,
    /// Whether the timer has found the thread in a page fault of this access.
    pub in_page_fault: bool,
    /// Set by the timer, if it has resolved the sample.
    pub timed: Option<TimedAccess>,
}

/// Why a source cannot be used.
#[derive(Debug, thiserror::Error)]
enum Unavailable {
    #[error("the kernel shows no such counters, as is usual in a virtual machine")]
    NoCounters,
    /// The host has the counters.
    #[error("{0}")]
    Unusable(String),
}

impl From<String> for Unavailable {
    fn from(why: String) -> Self {
        Self::Unusable(why)
    }
}

/// The source of a recording.
pub struct Choice {
    pub source: MemorySource,
    /// The perf events that each thread needs. Each has been opened once, to check that the kernel accepts it.
    pub events: Vec<EventConfig>,
    /// If the timer was chosen although the host has counters: why those cannot be used.
    pub counters_problem: Option<String>,
}

/// Returns the source that `options` ask for, or the best that works.
pub fn choose(options: &MemoryOptions) -> Result<Choice> {
    choose_among(options, Path::new(SYSFS_PMUS), |event| event.open(0).map(drop))
}

/// Chooses among the PMUs in the folder `devices`. `try_event` opens an event for a thread.
fn choose_among(
    options: &MemoryOptions,
    devices: &Path,
    try_event: impl Fn(&EventConfig) -> io::Result<()>,
) -> Result<Choice> {
    let period = Some(options.period).filter(|&period| period != 0);
    let min_latency = options.min_latency_cycles.unwrap_or(DEFAULT_MIN_LATENCY_CYCLES);
    if period.is_some_and(|period| !(160..=1 << 24).contains(&period)) || min_latency > u16::MAX.into() {
        return Err(Error::Invalid(
            "the period is from 160 to 16777216, and the least latency at most 65535".to_owned(),
        ));
    }
    let max_rate = fs::read_to_string(MAX_RATE_SETTING).ok().and_then(|text| text.trim().parse().ok());
    let density = Density { period, min_latency, max_rate: max_rate.unwrap_or(u64::MAX) };
    let try_source = |source: MemorySource| {
        let events = match source {
            MemorySource::Pebs => hardware::pebs(devices, density)?,
            MemorySource::Ibs => hardware::ibs(devices, density)?,
            MemorySource::Faults => {
                vec![EventConfig::new(Builder::new(Software::PAGE_FAULTS).sample_period(1).clone())]
            }
            MemorySource::Timer | MemorySource::Auto => Vec::new(),
        };
        events.iter().try_for_each(&try_event).map_err(|error| describe_refusal(source, &error))?;
        Ok(Choice { source, events, counters_problem: None })
    };
    let message = |source: MemorySource, why| format!("this host cannot sample with {}: {why}", source.name());
    let wanted = options.source();
    if wanted != MemorySource::Auto {
        return try_source(wanted).map_err(|why| Error::Lacking(message(wanted, why) + "; `timer` works on any"));
    }
    let mut counters_problem = None;
    for source in [MemorySource::Pebs, MemorySource::Ibs] {
        match try_source(source) {
            Ok(choice) => return Ok(choice),
            Err(Unavailable::NoCounters) => {}
            Err(why) => counters_problem = Some(message(source, why)),
        }
    }
    Ok(Choice { source: MemorySource::Timer, events: Vec::new(), counters_problem })
}

fn describe_refusal(source: MemorySource, error: &io::Error) -> String {
    // Events of whole CPUs, which older kernels accept, would interrupt every other program on the host.
    if source == MemorySource::Ibs && error.kind() == io::ErrorKind::InvalidInput {
        "the processor has IBS, but the kernel refuses it for a single thread, which Linux allows from 6.2 on"
            .to_owned()
    } else {
        format!("the kernel refuses its event: {error}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counters_that_the_kernel_refuses_are_told_from_none() {
        let devices = tempfile::tempdir().unwrap();
        let choose = |errno: Option<i32>| {
            let try_event = |_: &EventConfig| errno.map_or(Ok(()), |errno| Err(io::Error::from_raw_os_error(errno)));
            let choice = choose_among(&MemoryOptions::default(), devices.path(), try_event).unwrap();
            (choice.source, choice.counters_problem.unwrap_or_default())
        };
        assert_eq!(choose(None), (MemorySource::Timer, String::new()));
        fs::create_dir(devices.path().join("ibs_op")).unwrap();
        fs::write(devices.path().join("ibs_op/type"), "11\n").unwrap();
        assert_eq!(choose(None), (MemorySource::Ibs, String::new()));
        for (errno, words) in [(libc::EINVAL, "has IBS, but"), (libc::EACCES, "Permission denied")] {
            let (source, problem) = choose(Some(errno));
            assert!(source == MemorySource::Timer && problem.contains(words), "{problem}");
        }
    }
}
