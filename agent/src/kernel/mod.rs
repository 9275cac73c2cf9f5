//! The daemon's side of one recording's eBPF programs. Dropping it, or dying, detaches them all.

mod btf;
mod load;

use std::{
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::Arc,
};

use aya::{
    Ebpf,
    maps::{HashMap, MapData, RingBuf},
};
use rprofd_shared::{
    Word,
    control::Control,
    event::{self, Block, Bound, Call, Declared, Edge, Header, Hit, Kokkos, NewKey, OpenCl, Snapshot, Touch},
    place::{AddressSpace, MAX_BOUNDARIES, MAX_ROWS, Place},
    probe::{Action, KERNEL, Key, label_key, tagged_key},
    task::Thread,
};
use zerocopy::FromBytes;

pub use self::load::{load, require_host_pid_namespace};
use crate::{
    error::{Attempt, Error, Result},
    sys::{bpf::UprobeProgram, shared_memory::SharedMemory},
};

/// Events taken in one go, so that a flood cannot keep the recording from its other work.
pub const BATCH: usize = 1 << 14;

pub struct Sample {
    pub pid: u32,
    pub tid: u32,
    pub time: u64,
    /// The bits of the selected Kokkos labels that were open.
    pub labels: u64,
    pub in_syscall: bool,
    pub cpu_ns: u64,
    /// Innermost first.
    pub frames: Vec<Place>,
}

pub enum Message {
    Sample(Sample),
    Edge(Edge),
    /// This process mapped code.
    Mapped(u32),
    NewKey(Key),
    Hit(Hit),
    Kokkos(Box<Kokkos>),
    Call(Call),
    OpenCl(Box<OpenCl>),
    Bound(Bound),
    Touch(Box<Touch>),
    Snapshot(Box<Snapshot>),
    Block(Block),
    Declared(Box<Declared>),
}

/// The parts that the tracer works with.
pub struct TracerMaps {
    pub control: Arc<SharedMemory<Control>>,
    pub threads: HashMap<MapData, u32, Thread>,
    pub interrupts: RingBuf<MapData>,
    pub sampler: OwnedFd,
}

pub struct Kernel {
    pub control: Arc<SharedMemory<Control>>,
    pub probe_program: UprobeProgram,
    /// For a perf event, to drop its samples while the gate is closed.
    pub gatekeeper: OwnedFd,
    tables: SharedMemory<[Word; MAX_ROWS + MAX_BOUNDARIES]>,
    rows_used: usize,
    /// Whether a Kokkos label serves as a point or as selected code.
    pub uses_labels: bool,
    /// Whether an OpenCL kernel serves as a point.
    pub uses_kernels: bool,
    drivers: HashMap<MapData, [u64; 2], u8>,
    spaces: HashMap<MapData, u32, AddressSpace>,
    keys: HashMap<MapData, Key, u64>,
    outsiders: HashMap<MapData, u32, u64>,
    events: RingBuf<MapData>,
    flush_log: Box<dyn FnMut()>,
    _programs: Ebpf,
}

impl Kernel {
    /// Readable when [`Self::receive`] has something.
    pub fn doorbell(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }

    pub fn receive(&mut self) -> Vec<Message> {
        (self.flush_log)();
        std::iter::from_fn(|| self.events.next().map(|bytes| decode(&bytes))).take(BATCH).flatten().collect()
    }

    /// Stores a module's unwind rows and returns the index of the first, unless the table is full.
    pub fn store_rows(&mut self, rows: &[u64]) -> Option<u32> {
        let first = self.rows_used;
        let room = self.tables[..MAX_ROWS].get(first..first + rows.len())?;
        room.iter().zip(rows).for_each(|(word, &row)| word.set(row));
        self.rows_used += rows.len();
        Some(first as u32)
    }

    /// Replaces the selection table. The speedup must be zero meanwhile.
    pub fn store_selection(&self, boundaries: &[u64]) {
        self.tables[MAX_ROWS..].iter().zip(boundaries).for_each(|(word, &boundary)| word.set(boundary));
        self.control.boundaries.set(boundaries.len().min(MAX_BOUNDARIES) as u64);
    }

    pub fn store_space(&mut self, pid: u32, space: &AddressSpace) -> Result<()> {
        self.spaces.insert(pid, space, 0).to("tell the sampler where a process's code is")
    }

    pub fn forget_space(&mut self, pid: u32) {
        let _ = self.spaces.remove(&pid);
    }

    pub fn bind_key(&mut self, key: &Key, action: Action) -> Result<()> {
        self.keys.insert(key, u64::from(action.0), 0).to("add a mark")
    }

    /// Makes the start of a Kokkos label do `action`, and marks the samples inside it with `bit`. Either may be zero.
    pub fn bind_label(&mut self, label: &str, action: Action, bit: u32) -> Result<()> {
        let key = label_key(label.as_bytes());
        let bound = self.keys.get(&key, 0).unwrap_or(0);
        if action.0 != 0 && bound as u16 != 0 {
            return Err(Error::Limit(format!("kokkos:{label} can serve as a point only once in a recording")));
        }
        self.uses_labels = true;
        self.control.watched_labels.set(self.control.watched_labels.get() | u64::from(bit));
        self.keys.insert(key, bound | u64::from(bit) << 32 | u64::from(action.0), 0).to("add a label")
    }

    /// Makes each launch of an OpenCL kernel do `action`.
    pub fn bind_kernel(&mut self, name: &str, action: Action) -> Result<()> {
        let key = tagged_key(KERNEL, name.as_bytes());
        if self.keys.get(&key, 0).is_ok() {
            return Err(Error::Limit(format!("opencl:{name} can serve as a point only once in a recording")));
        }
        self.uses_kernels = true;
        self.bind_key(&key, action)
    }

    /// Threads are no longer stopped for the OpenCL driver that has this dispatch table.
    pub fn note_driver(&mut self, pid: u32, table: u64) {
        let _ = self.drivers.insert([pid.into(), table], 1, 0);
    }

    pub fn knows_driver(&self, pid: u32, table: u64) -> bool {
        self.drivers.get(&[pid.into(), table], 0).is_ok()
    }

    pub fn forget_drivers(&mut self, pid: u32) {
        let own: Vec<_> = self.drivers.keys().flatten().filter(|key| key[0] == u64::from(pid)).collect();
        own.iter().for_each(|key| drop(self.drivers.remove(key)));
    }

    /// By process outside the recording, how long our threads have waited for it since the last call.
    pub fn take_outsiders(&mut self) -> Vec<(u32, u64)> {
        let waits: Vec<(u32, u64)> = self.outsiders.iter().flatten().collect();
        waits.iter().for_each(|(pid, _)| drop(self.outsiders.remove(pid)));
        waits
    }
}

fn decode(bytes: &[u8]) -> Option<Message> {
    let (header, rest) = Header::read_from_prefix(bytes).ok()?;
    Some(match header.kind {
        event::SAMPLE => {
            let mut words = rest.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word));
            Message::Sample(Sample {
                pid: header.pid,
                tid: words.next()? as u32,
                time: words.next()?,
                labels: words.next()?,
                in_syscall: words.next()? != 0,
                cpu_ns: words.next()?,
                frames: words.map(Place).collect(),
            })
        }
        event::HIT => Message::Hit(Hit::read_from_bytes(bytes).ok()?),
        event::KOKKOS => Message::Kokkos(Box::new(Kokkos::read_from_bytes(bytes).ok()?)),
        event::CALL => Message::Call(Call::read_from_bytes(bytes).ok()?),
        event::OPENCL => Message::OpenCl(Box::new(OpenCl::read_from_bytes(bytes).ok()?)),
        event::BOUND => Message::Bound(Bound::read_from_bytes(bytes).ok()?),
        event::TOUCH => Message::Touch(Box::new(Touch::read_from_bytes(bytes).ok()?)),
        event::SNAPSHOT => Message::Snapshot(Box::new(Snapshot::read_from_bytes(bytes).ok()?)),
        event::BLOCK => Message::Block(Block::read_from_bytes(bytes).ok()?),
        event::DECLARED => Message::Declared(Box::new(Declared::read_from_bytes(bytes).ok()?)),
        event::EDGE => Message::Edge(Edge::read_from_bytes(bytes).ok()?),
        event::MAPPED => Message::Mapped(header.pid),
        event::NEW_KEY => Message::NewKey(NewKey::read_from_bytes(bytes).ok()?.key),
        _ => return None,
    })
}
