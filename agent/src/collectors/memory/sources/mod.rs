//! Where samples come from. The timer's pass through eBPF; the others are perf events with rings of their own.

pub mod hardware;
pub mod rings;
pub mod timer;

use std::path::Path;

use perf_event::{Builder, events::Software};
use rprofd_proto::v1::{MemoryOptions, MemorySource, memory::Level};

use self::rings::Event;
use crate::error::{Error, Result};

const DEVICES: &str = "/sys/bus/event_source/devices";
const DEFAULT_PERIOD: u64 = 4000;
const DEFAULT_MIN_LATENCY: u32 = 10;

/// A sample, before its data has a name.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    pub pid: u32,
    pub tid: u32,
    pub cpu: u32,
    pub time: u64,
    pub ip: u64,
    pub address: u64,
    /// `None` if only the instruction can tell.
    pub writes: Option<bool>,
    pub latency: u32,
    pub level: Level,
}

/// The source, and the perf events that each thread needs for it. They have been tried.
pub fn choose(options: &MemoryOptions) -> Result<(MemorySource, Vec<Event>)> {
    let period = if options.period == 0 { DEFAULT_PERIOD } else { options.period };
    let min_latency = options.min_latency_cycles.unwrap_or(DEFAULT_MIN_LATENCY);
    if !(160..=1 << 24).contains(&period) || min_latency > u16::MAX.into() {
        return Err(Error::Invalid(
            "the period is from 160 to 16777216, and the least latency at most 65535".to_owned(),
        ));
    }
    let attempt = |source: MemorySource| {
        let events = match source {
            MemorySource::Pebs => hardware::pebs(Path::new(DEVICES), period, min_latency),
            MemorySource::Ibs => hardware::ibs(Path::new(DEVICES), period, min_latency),
            MemorySource::Faults => Ok(vec![Event::new(Builder::new(Software::PAGE_FAULTS), 1)]),
            MemorySource::Timer | MemorySource::Auto => Ok(Vec::new()),
        }?;
        let works =
            |event: &Event| event.open(0).map(drop).map_err(|error| format!("the kernel refuses its event: {error}"));
        events.iter().try_for_each(works).map(|()| (source, events))
    };
    match options.source() {
        MemorySource::Auto => {
            let best = [MemorySource::Pebs, MemorySource::Ibs].into_iter().find_map(|source| attempt(source).ok());
            Ok(best.unwrap_or((MemorySource::Timer, Vec::new())))
        }
        source => attempt(source).map_err(|why| {
            Error::Lacking(format!("this host cannot sample with {}: {why}; `timer` works on any", source.name()))
        }),
    }
}
