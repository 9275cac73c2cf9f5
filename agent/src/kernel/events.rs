//! Takes the events of the eBPF programs out of their ring buffer. Whoever knows an event's type decodes it.

use std::{
    ops::Range,
    os::fd::{AsFd, BorrowedFd},
};

use aya::maps::{MapData, RingBuf};
use aya_log::EbpfLogger;
use rprofd_shared::{
    address::ModuleAddress,
    event::{FREQUENT, Header, KernelEvent, MAX_RING_BYTES, StackSample},
};
use syscalls::Sysno;
use zerocopy::{FromBytes, IntoBytes};

use super::{Kernel, load::loading_action, ring_growth::RingGrowth};
use crate::error::{Attempt, Result};

/// The most events that are taken in one go, so that a flood cannot keep the recording from its other work.
pub const BATCH: usize = 1 << 14;

pub struct EventRing {
    /// `None` if the ring has its full size.
    growth: Option<RingGrowth>,
    ring: RingBuf<MapData>,
    flush_log: Box<dyn FnMut()>,
}

impl EventRing {
    pub fn new(kernel: &mut Kernel) -> Result<Self> {
        let mut logger = EbpfLogger::init(&mut kernel.ebpf).to(loading_action())?;
        let ring: RingBuf<MapData> = kernel.take_map("EVENTS")?;
        let action = "watch the ring buffer of events";
        let bytes = MapData::from_fd(ring.as_fd().try_clone_to_owned().to(action)?)
            .and_then(|map| map.info())
            .to(action)?
            .max_entries() as usize;
        let slot = kernel.take_map("LARGER_EVENTS")?;
        let growth = (bytes < MAX_RING_BYTES).then(|| RingGrowth::watch(ring.as_fd(), bytes, slot).to(action));
        Ok(Self { growth: growth.transpose()?, ring, flush_log: Box::new(move || logger.flush()) })
    }

    /// Takes up to [`BATCH`] events.
    pub fn receive(&mut self) -> Batch {
        (self.flush_log)();
        let mut batch = Batch::default();
        let mut larger_ring = self.growth.as_ref().map(RingGrowth::larger_ring);
        batch.fill_from(&mut self.ring);
        // The events in a larger ring come after all those in the first.
        if let Some(ring) = larger_ring.as_mut().and_then(|larger| larger.take_if(|_| batch.events.len() < BATCH)) {
            self.ring = ring;
            batch.fill_from(&mut self.ring);
        }
        batch
    }
}

impl AsFd for EventRing {
    /// The descriptor is readable when the programs have sent an urgent event, or many others.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }
}

#[derive(Default)]
pub struct Batch {
    /// Copies of the events, in words so that each is aligned.
    words: Vec<u64>,
    events: Vec<Range<usize>>,
}

impl Batch {
    /// Moves events here until the ring is empty or the batch is full.
    fn fill_from(&mut self, ring: &mut RingBuf<MapData>) {
        while self.events.len() < BATCH
            && let Some(event) = ring.next()
        {
            let start = self.words.len();
            self.words.resize(start + event.len().div_ceil(8), 0);
            self.words[start..].as_mut_bytes()[..event.len()].copy_from_slice(&event);
            self.events.push(start..self.words.len());
        }
    }

    pub fn events(&self) -> impl ExactSizeIterator<Item = RawEvent<'_>> {
        self.events.iter().map(|range| RawEvent(self.words[range.clone()].as_bytes()))
    }
}

/// An event of any type in [`rprofd_shared::event`].
#[derive(Clone, Copy)]
pub struct RawEvent<'a>(&'a [u8]);

impl<'a> RawEvent<'a> {
    fn kind(self) -> u32 {
        Header::ref_from_prefix(self.0).map_or(0, |(header, _)| header.kind)
    }

    /// The process in which the event happened.
    pub fn pid(self) -> u32 {
        Header::ref_from_prefix(self.0).map_or(0, |(header, _)| header.pid)
    }

    /// Whether probes can send events of this type in floods.
    pub fn is_frequent(self) -> bool {
        self.kind() & FREQUENT != 0
    }

    /// The event, if it is a `T`.
    pub fn get<T: KernelEvent>(self) -> Option<&'a T> {
        (self.kind() == T::KIND).then(|| T::ref_from_prefix(self.0).ok()).flatten().map(|(event, _)| event)
    }

    /// The event with its frames, if it is a [`StackSample`].
    pub fn as_sample(self) -> Option<Sample<'a>> {
        let &StackSample { header, tid, syscall, is_on_device, time, open_regions, cpu_ns } = self.get()?;
        let frames = <[ModuleAddress]>::ref_from_bytes(&self.0[size_of::<StackSample>()..]).ok()?;
        let (syscall, is_on_device) = (Sysno::new(syscall.into()), is_on_device != 0);
        Some(Sample { pid: header.pid, tid, time, open_regions, syscall, is_on_device, cpu_ns, frames })
    }
}

/// A timer sample with its stack.
#[derive(Clone, Copy)]
pub struct Sample<'a> {
    pub pid: u32,
    pub tid: u32,
    pub time: u64,
    /// The bits of the tracked regions that the process was inside.
    pub open_regions: u64,
    /// The syscall that the thread was in, if any.
    pub syscall: Option<Sysno>,
    /// Whether the thread is one with which an OpenCL driver runs commands. Only a causal recording finds that out.
    pub is_on_device: bool,
    /// The CPU time that the sample stands for.
    pub cpu_ns: u64,
    /// The sampled instruction, then the last byte of each call instruction that led to it.
    pub frames: &'a [ModuleAddress],
}
