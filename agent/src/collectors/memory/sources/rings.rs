//! The sources that are perf events: opens the events for each thread, and merges their ring buffers in order of time.

use std::{
    collections::HashMap,
    io,
    os::fd::{AsRawFd, OwnedFd},
    path::Path,
    sync::mpsc::{self, Receiver},
};

use perf_event::{
    Builder, Clock, Counter, SampleFlag, Sampler,
    data::{MemOp, Record, Sample},
};
use rprofd_shared::arch::KERNEL_SPACE_START;
use tokio::sync::OwnedSemaphorePermit;

use super::{RawSample, levels};
use crate::{
    collector::Setup,
    error::Result,
    output::Sink,
    time::{SECOND, now},
    trust::Account,
};

const RING_BYTES: usize = 256 << 10;
/// The time between two searches for the rings of threads that have exited.
const SWEEP_INTERVAL_NS: u64 = SECOND;

/// The settings of a perf event that is to be opened for each thread.
#[derive(Clone)]
pub struct EventConfig {
    pub builder: Builder<'static>,
    /// The leader of the event's group, where the processor requires one. The leader itself is never read.
    pub leader: Option<Builder<'static>>,
    /// Loads that took fewer cycles than this are dropped.
    pub min_latency: u32,
    /// Whether the event's samples are stores, if they all go one way. Their data source cannot tell that: on Intel's
    /// small cores, the kernel has called every access a load.
    pub is_write: Option<bool>,
}

/// One open perf event of one thread, with its ring buffer.
pub struct Ring {
    sampler: Sampler,
    leader: Option<Counter>,
    min_latency: u32,
    is_write: Option<bool>,
    /// The ring buffer's part of the user's memory quota.
    permit: Option<OwnedSemaphorePermit>,
}

impl EventConfig {
    pub fn new(mut builder: Builder<'static>) -> Self {
        let fields = SampleFlag::IP | SampleFlag::TID | SampleFlag::TIME | SampleFlag::ADDR | SampleFlag::CPU;
        builder.sample(fields);
        Self { builder, leader: None, min_latency: 0, is_write: None }
    }

    /// Opens the event for a thread, disabled. Thread 0 is the calling thread.
    pub fn open(&self, tid: u32) -> io::Result<Ring> {
        // With this clock, PEBS interrupts for each sample and does not batch them, as it does not at a rate either. A
        // batch would come too late, both for the filter of `--between` and to be resolved before its blocks are freed.
        let for_thread =
            |builder: &Builder<'static>| builder.clone().observe_pid(tid as i32).clockid(Clock::MONOTONIC).clone();
        let mut leader = self.leader.as_ref().map(|leader| for_thread(leader).build()).transpose()?;
        let counter = match &mut leader {
            Some(leader) => for_thread(&self.builder).build_with_group(leader),
            None => for_thread(&self.builder).build(),
        };
        Ok(Ring {
            sampler: counter?.sampled(RING_BYTES)?,
            leader,
            min_latency: self.min_latency,
            is_write: self.is_write,
            permit: None,
        })
    }
}

/// Decodes a perf sample of an event with the direction `is_write`. `None` for an operation that accesses no memory.
fn decode(sample: &Sample, is_write: Option<bool>) -> Option<RawSample> {
    let source = sample.data_src();
    let is_write = match (is_write, source.map(|source| source.mem_op())) {
        (None, Some(operation)) if !operation.intersects(MemOp::LOAD | MemOp::STORE) => return None,
        (None, Some(operation)) => Some(operation.contains(MemOp::STORE)),
        _ => is_write,
    };
    let load_source = source.filter(|_| is_write == Some(false));
    Some(RawSample {
        pid: sample.pid()?,
        tid: sample.tid()?,
        cpu: sample.cpu()?,
        time: sample.time()?,
        ip: sample.ip()?,
        address: sample.addr()?,
        is_write,
        // The upper half of the weight is the latency of the whole instruction, and is cut off.
        latency_cycles: load_source.and(sample.weight()).unwrap_or(0) as u32,
        level: load_source.map(levels::level).unwrap_or_default(),
        ..RawSample::default()
    })
}

impl Ring {
    /// Charges the ring to the user's quota, attaches the eBPF `sample_filter`, and enables the event.
    fn start(mut self, sample_filter: &OwnedFd, account: &Account) -> io::Result<Self> {
        self.permit = Some(account.buffers.take(RING_BYTES).map_err(io::Error::other)?);
        self.sampler.set_bpf(sample_filter.as_raw_fd())?;
        self.sampler.enable()?;
        if let Some(leader) = &mut self.leader {
            leader.enable()?;
        }
        Ok(self)
    }

    /// Moves the ring's samples to `into`. Drops samples of the kernel, and loads below the latency threshold.
    fn drain(&mut self, sink: &mut Sink, into: &mut Vec<RawSample>) {
        let is_wanted = |sample: &RawSample| {
            (sample.ip | sample.address) < KERNEL_SPACE_START
                && (sample.is_write != Some(false) || sample.latency_cycles >= self.min_latency)
        };
        while let Some(record) = self.sampler.next_record() {
            match record.parse_record() {
                Ok(Record::Sample(sample)) => into.extend(decode(&sample, self.is_write).filter(is_wanted)),
                Ok(Record::Lost(lost)) => sink.count_losses("memory_ring_full", lost.lost),
                Ok(Record::LostSamples(lost)) => sink.count_losses("memory_ring_full", lost.lost),
                Ok(Record::Throttle(_)) => {
                    sink.warn("throttled", "the kernel has throttled the sampling; give a larger --period")
                }
                _ => {}
            }
        }
    }
}

/// The rings of all threads.
pub struct Rings {
    /// The rings that the tracer's thread has opened, with the id of the thread that they sample.
    opened: Receiver<(u32, io::Result<Vec<Ring>>)>,
    by_thread: HashMap<u32, Vec<Ring>>,
    /// The samples that have been drained and not yet taken, the latest first.
    samples: Vec<RawSample>,
    drained_at: u64,
    swept_at: u64,
}

impl Rings {
    /// Arranges for `events` to be opened for every thread, before a new thread first runs.
    pub fn new(setup: &mut Setup, events: Vec<EventConfig>) -> Result<Self> {
        let (sender, opened) = mpsc::channel();
        let sample_filter = setup.take_sample_filter()?;
        let account = setup.account();
        setup.needs.thread_hook = Some(Box::new(move |tid| {
            let rings = events.iter().map(|event| event.open(tid)?.start(&sample_filter, &account)).collect();
            // Sending fails only once the recording is over.
            let _ = sender.send((tid, rings));
        }));
        Ok(Self { opened, by_thread: HashMap::new(), samples: Vec::new(), drained_at: 0, swept_at: 0 })
    }

    /// Empties every ring. The rings of a thread that has exited, or that has got new rings, are then closed.
    pub fn drain(&mut self, sink: &mut Sink) {
        let mut to_close = Vec::new();
        self.drained_at = now();
        for (tid, rings) in self.opened.try_iter() {
            match rings {
                Ok(rings) => to_close.extend(self.by_thread.insert(tid, rings)),
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                Err(error) => sink.report_unsampled_thread(&error),
            }
        }
        if self.drained_at >= self.swept_at + SWEEP_INTERVAL_NS {
            self.swept_at = self.drained_at;
            let gone = self.by_thread.extract_if(|tid, _| !Path::new(&format!("/proc/{tid}")).exists());
            to_close.extend(gone.map(|(_, rings)| rings));
        }
        for ring in self.by_thread.values_mut().chain(&mut to_close).flatten() {
            ring.drain(sink, &mut self.samples);
        }
        self.samples.sort_by_key(|sample| std::cmp::Reverse(sample.time));
    }

    /// Returns the earliest remaining sample, if it was taken by `time`. Drains the rings first if they may hold it.
    pub fn next_until(&mut self, sink: &mut Sink, time: u64) -> Option<RawSample> {
        if self.drained_at < time.min(now()) && self.samples.last().is_none_or(|next| next.time > self.drained_at) {
            self.drain(sink);
        }
        self.samples.pop_if(|sample| sample.time <= time)
    }

    /// Disables all events. The samples that are in the rings can still be read.
    pub fn stop(&mut self) {
        for ring in self.by_thread.values_mut().flatten() {
            let _ = ring.sampler.disable();
        }
    }
}

#[cfg(test)]
mod tests {
    use perf_event::{
        data::{endian::Native, parse::Parser},
        events::Software,
    };
    use rprofd_proto::v1::memory::Level::*;

    use super::*;

    #[test]
    fn the_event_decides_the_direction_of_an_access_and_else_its_data_source() {
        let mut builder = EventConfig::new(Builder::new(Software::CPU_CLOCK)).builder;
        builder.sample(SampleFlag::WEIGHT | SampleFlag::DATA_SRC);
        let decoded = |operation: MemOp, is_write| {
            // The instruction, thread, time, address, CPU and weight, and a data source of L2.
            let words = [0x1000, 7 << 32 | 7, 5, 0x2000, 1, 9 << 32 | 40, 2 << 33 | operation.bits()];
            let bytes = words.map(u64::to_ne_bytes).concat();
            let sample = Parser::<_, Native>::new(&bytes[..], (*builder.attrs()).into()).parse().unwrap();
            decode(&sample, is_write).map(|raw| (raw.address, raw.is_write.unwrap(), raw.latency_cycles, raw.level))
        };
        let (load, store) = (Some((0x2000, false, 40, L2)), Some((0x2000, true, 0, Unmeasured)));
        assert_eq!([Some(true), Some(false), None].map(|event| decoded(MemOp::LOAD, event)), [store, load, load]);
        assert_eq!([MemOp::STORE, MemOp::NA].map(|operation| decoded(operation, None)), [store, None]);
    }

    /// The levels and latencies are those that `perf script` shows.
    #[test]
    #[ignore = "needs perf.data.weight_struct of Google's perf_data_converter in the folder $RPROFD_PUBLIC_DATA"]
    fn samples_from_real_hardware_are_decoded() {
        let file =
            std::fs::read(Path::new(&std::env::var("RPROFD_PUBLIC_DATA").unwrap()).join("perf.data.weight_struct"))
                .unwrap();
        let word = |at: usize| u64::from_le_bytes(*file[at..].first_chunk().unwrap()) as usize;
        let mut builder = EventConfig::new(Builder::new(Software::CPU_CLOCK)).builder;
        // The file has an id in each sample too, and calls the same weight a structure.
        builder.sample(SampleFlag::ID | SampleFlag::WEIGHT | SampleFlag::DATA_SRC);
        let (mut rest, mut samples) = (&file[word(40)..][..word(48)], Vec::new());
        while !rest.is_empty() {
            let record = rest.split_off(..usize::from(u16::from_le_bytes([rest[6], rest[7]]))).unwrap();
            if record[0] == 9 {
                let mut parser = Parser::<_, Native>::new(&record[8..], (*builder.attrs()).into());
                samples.extend(decode(&parser.parse().unwrap(), None));
            }
        }
        let levels = [L1, Lfb, Lfb, Lfb, L1, L3, L2, L3, L3, Lfb, L1, Lfb, L3, L1];
        let latencies = [71, 225, 70, 96, 92, 70, 77, 240, 80, 89, 81, 249, 117, 168];
        assert_eq!(
            samples.iter().map(|sample| (sample.level, sample.latency_cycles)).collect::<Vec<_>>(),
            levels.into_iter().zip(latencies).collect::<Vec<_>>()
        );
        assert_eq!((samples[13].ip, samples[13].address), (0x561c92f3f3ed, 0x7fc3ada9f408));
    }
}
