//! The sources of memory samples. Timer samples arrive as eBPF events. PEBS, IBS and page faults are perf events with
//! ring buffers of their own.

pub mod hardware;
pub mod rings;
pub mod timer;

use std::path::Path;

use perf_event::{Builder, events::Software};
use rprofd_proto::v1::{MemoryOptions, MemorySource, memory::Level};

use self::rings::EventConfig;
use super::speedups::TimedAccess;
use crate::error::{Error, Result};

const SYSFS_PMUS: &str = "/sys/bus/event_source/devices";
const DEFAULT_PERIOD: u64 = 4000;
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
    /// Set by the timer, if it has resolved the sample.
    pub timed: Option<TimedAccess>,
}

/// Returns the source that `options` ask for, or the best that works, with the perf events that each thread needs for
/// it. Each event has been opened once, to check that the kernel accepts it.
pub fn choose(options: &MemoryOptions) -> Result<(MemorySource, Vec<EventConfig>)> {
    let period = if options.period == 0 { DEFAULT_PERIOD } else { options.period };
    let min_latency = options.min_latency_cycles.unwrap_or(DEFAULT_MIN_LATENCY_CYCLES);
    if !(160..=1 << 24).contains(&period) || min_latency > u16::MAX.into() {
        return Err(Error::Invalid(
            "the period is from 160 to 16777216, and the least latency at most 65535".to_owned(),
        ));
    }
    let try_source = |source: MemorySource| {
        let events = match source {
            MemorySource::Pebs => hardware::pebs(Path::new(SYSFS_PMUS), period, min_latency),
            MemorySource::Ibs => hardware::ibs(Path::new(SYSFS_PMUS), period, min_latency),
            MemorySource::Faults => Ok(vec![EventConfig::new(Builder::new(Software::PAGE_FAULTS), 1)]),
            MemorySource::Timer | MemorySource::Auto => Ok(Vec::new()),
        }?;
        for event in &events {
            event.open(0).map_err(|error| format!("the kernel refuses its event: {error}"))?;
        }
        Ok::<_, String>((source, events))
    };
    match options.source() {
        MemorySource::Auto => {
            let best = [MemorySource::Pebs, MemorySource::Ibs].into_iter().find_map(|source| try_source(source).ok());
            Ok(best.unwrap_or((MemorySource::Timer, Vec::new())))
        }
        source => try_source(source).map_err(|why| {
            Error::Lacking(format!("this host cannot sample with {}: {why}; `timer` works on any", source.name()))
        }),
    }
}
