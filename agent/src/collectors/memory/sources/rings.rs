//! Perf events that write their samples to a ring for each thread.

use std::{
    collections::HashMap,
    io,
    os::fd::{AsRawFd, OwnedFd},
    path::Path,
    sync::{
        Arc,
        mpsc::{self, Receiver},
    },
};

use perf_event::{
    Builder, Clock, Counter, SampleFlag, Sampler,
    data::{MemOp, Record, Sample},
};
use tokio::sync::OwnedSemaphorePermit;

use super::{Reading, hardware};
use crate::{collectors::SECOND, recording::Context, sys::now, trust::Account};

const RING_BYTES: usize = 256 << 10;
const KERNEL_SPACE: u64 = 1 << 63;

#[derive(Clone)]
pub struct Event {
    pub builder: Builder<'static>,
    /// Another event, which only has to be there.
    pub leader: Option<Builder<'static>>,
    pub min_latency: u32,
}

pub struct Ring {
    sampler: Sampler,
    leader: Option<Counter>,
    min_latency: u32,
    /// Its part of the user's quota.
    permit: Option<OwnedSemaphorePermit>,
}

impl Event {
    pub fn new(mut builder: Builder<'static>, period: u64) -> Self {
        let fields = SampleFlag::IP | SampleFlag::TID | SampleFlag::TIME | SampleFlag::ADDR | SampleFlag::CPU;
        builder.sample(fields).sample_period(period);
        Self { builder, leader: None, min_latency: 0 }
    }

    /// It starts switched off. Thread 0 is the calling thread.
    pub fn open(&self, tid: u32) -> io::Result<Ring> {
        let aimed =
            |builder: &Builder<'static>| builder.clone().observe_pid(tid as i32).clockid(Clock::MONOTONIC).clone();
        let mut leader = self.leader.as_ref().map(|leader| aimed(leader).build()).transpose()?;
        let counter = match &mut leader {
            Some(leader) => aimed(&self.builder).build_with_group(leader),
            None => aimed(&self.builder).build(),
        };
        Ok(Ring { sampler: counter?.sampled(RING_BYTES)?, leader, min_latency: self.min_latency, permit: None })
    }
}

/// `None` for an operation that is no load or store.
fn reading(sample: &Sample) -> Option<Reading> {
    let (source, mut writes) = (sample.data_src(), None);
    if let Some(operation) = source.map(|source| source.mem_op()) {
        writes = Some(operation.intersects(MemOp::LOAD | MemOp::STORE).then(|| operation.contains(MemOp::STORE))?);
    }
    let of_load = source.filter(|_| writes == Some(false));
    Some(Reading {
        pid: sample.pid()?,
        tid: sample.tid()?,
        cpu: sample.cpu()?,
        time: sample.time()?,
        ip: sample.ip()?,
        address: sample.addr()?,
        writes,
        // The upper half is the latency of the whole instruction.
        latency: of_load.and(sample.weight()).unwrap_or(0) as u32,
        level: of_load.map(hardware::level).unwrap_or_default(),
    })
}

impl Ring {
    fn start(mut self, gatekeeper: &OwnedFd, account: &Account) -> io::Result<Self> {
        self.permit = Some(account.buffers.take(RING_BYTES).map_err(io::Error::other)?);
        self.sampler.set_bpf(gatekeeper.as_raw_fd())?;
        self.sampler.enable()?;
        self.leader.iter_mut().try_for_each(Counter::enable).map(|()| self)
    }

    fn drain(&mut self, context: &mut Context, into: &mut Vec<Reading>) {
        let is_wanted = |one: &Reading| {
            (one.ip | one.address) < KERNEL_SPACE && (one.writes != Some(false) || one.latency >= self.min_latency)
        };
        while let Some(record) = self.sampler.next_record() {
            match record.parse_record() {
                Ok(Record::Sample(sample)) => into.extend(reading(&sample).filter(is_wanted)),
                Ok(Record::Lost(lost)) => context.sink.lose_many("memory_ring_full", lost.lost),
                Ok(Record::LostSamples(lost)) => context.sink.lose_many("memory_ring_full", lost.lost),
                Ok(Record::Throttle(_)) => {
                    context.warn("throttled", "the kernel has throttled the sampling; raise --period")
                }
                _ => {}
            }
        }
    }
}

pub struct Rings {
    opened: Receiver<(u32, io::Result<Vec<Ring>>)>,
    by_thread: HashMap<u32, Vec<Ring>>,
    /// The latest first.
    readings: Vec<Reading>,
    drained_at: u64,
    swept_at: u64,
}

impl Rings {
    /// Every thread gets `events` before it first runs.
    pub fn new(context: &mut Context, events: Vec<Event>) -> io::Result<Self> {
        let ((outbox, opened), gatekeeper) = (mpsc::channel(), context.kernel.gatekeeper.try_clone()?);
        let account = Arc::clone(&context.caller.account);
        context.tracer.greet(Box::new(move |tid| {
            let _ =
                outbox.send((tid, events.iter().map(|event| event.open(tid)?.start(&gatekeeper, &account)).collect()));
        }));
        Ok(Self { opened, by_thread: HashMap::new(), readings: Vec::new(), drained_at: 0, swept_at: 0 })
    }

    pub fn drain(&mut self, context: &mut Context) {
        let mut ended = Vec::new();
        self.drained_at = now();
        for (tid, rings) in self.opened.try_iter() {
            match rings {
                Ok(rings) => ended.extend(self.by_thread.insert(tid, rings)),
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                Err(error) => context.note_unsampled(&error),
            }
        }
        if self.drained_at >= self.swept_at + SECOND {
            self.swept_at = self.drained_at;
            let gone = self.by_thread.extract_if(|tid, _| !Path::new(&format!("/proc/{tid}")).exists());
            ended.extend(gone.map(|(_, rings)| rings));
        }
        self.by_thread
            .values_mut()
            .chain(&mut ended)
            .flatten()
            .for_each(|ring| ring.drain(context, &mut self.readings));
        self.readings.sort_by_key(|reading| std::cmp::Reverse(reading.time));
    }

    /// The next sample, if it was taken by `time`.
    pub fn next_until(&mut self, context: &mut Context, time: u64) -> Option<Reading> {
        if self.drained_at < time.min(now()) && self.readings.last().is_none_or(|next| next.time > self.drained_at) {
            self.drain(context);
        }
        self.readings.pop_if(|reading| reading.time <= time)
    }

    pub fn stop(&mut self) {
        self.by_thread.values_mut().flatten().for_each(|ring| drop(ring.sampler.disable()));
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

    /// The levels and latencies are those that `perf script` shows.
    #[test]
    #[ignore = "needs perf.data.weight_struct of Google's perf_data_converter in the folder $RPROFD_PUBLIC_DATA"]
    fn samples_from_real_hardware_are_decoded() {
        let file =
            std::fs::read(Path::new(&std::env::var("RPROFD_PUBLIC_DATA").unwrap()).join("perf.data.weight_struct"))
                .unwrap();
        let word = |at: usize| u64::from_le_bytes(*file[at..].first_chunk().unwrap()) as usize;
        let mut builder = Event::new(Builder::new(Software::CPU_CLOCK), 1).builder;
        // The file has an id in each sample too, and calls the same weight a structure.
        builder.sample(SampleFlag::ID | SampleFlag::WEIGHT | SampleFlag::DATA_SRC);
        let (mut rest, mut readings) = (&file[word(40)..][..word(48)], Vec::new());
        while !rest.is_empty() {
            let record = rest.split_off(..usize::from(u16::from_le_bytes([rest[6], rest[7]]))).unwrap();
            if record[0] == 9 {
                let mut parser = Parser::<_, Native>::new(&record[8..], (*builder.attrs()).into());
                readings.extend(reading(&parser.parse().unwrap()));
            }
        }
        let levels = [L1, Lfb, Lfb, Lfb, L1, L3, L2, L3, L3, Lfb, L1, Lfb, L3, L1];
        let latencies = [71, 225, 70, 96, 92, 70, 77, 240, 80, 89, 81, 249, 117, 168];
        assert_eq!(
            readings.iter().map(|one| (one.level, one.latency)).collect::<Vec<_>>(),
            levels.into_iter().zip(latencies).collect::<Vec<_>>()
        );
        assert_eq!((readings[13].ip, readings[13].address), (0x561c92f3f3ed, 0x7fc3ada9f408));
    }
}
