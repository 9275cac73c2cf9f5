//! The [rings](rprofd_shared::helper_ring) of a recording's helpers: opens each that a helper announces, and merges
//! their records into one stream in the order of time.

use std::{
    collections::{BTreeMap, VecDeque},
    fs::File,
    ops::Deref,
    os::{fd::AsRawFd, unix::fs::FileExt},
};

use procfs::process::MMPermissions;
use rprofd_shared::{
    event::RingNotice,
    helper_ring::{NEW_THREAD, NEW_WRITER, RING_LEN},
};
use rustc_hash::FxHashMap;
use rustix::fs::{AtFlags, MemfdFlags, StatxFlags, memfd_create, statx};
use zerocopy::IntoBytes;

use super::{
    ring_reader::{Record, RingReader},
    target_clock,
};
use crate::{process::Process, target::Targets, time::now};

/// No further ring is read while this many events wait to be handled.
const MAX_WAITING_EVENTS: usize = 1 << 19;
/// The most thread pointers that are remembered for one ring.
const MAX_WRITERS: usize = 1 << 16;

/// An event that a helper has written to its ring. Its code, numbers and texts are those of the [`Record`], and are
/// whatever the target has put there.
pub struct HelperEvent {
    /// The [role](rprofd_shared::probe::Action) of the helper's probe, which tells the helper.
    pub role: u8,
    pub pid: u32,
    /// Zero if the thread is not known.
    pub tid: u32,
    /// By the daemon's clock.
    pub time: u64,
    /// Whether the program was outside the `--between` interval.
    pub is_outside: bool,
    record: Record,
}

impl Deref for HelperEvent {
    type Target = Record;

    fn deref(&self) -> &Record {
        &self.record
    }
}

/// A ring's process and the role of its helper.
pub type RingKey = (u32, u8);

struct Ring {
    reader: RingReader,
    /// How far the target's monotonic clock is ahead of the daemon's.
    clock_offset: i64,
    /// The id of each thread that writes, by its thread pointer.
    writers: FxHashMap<u64, u32>,
}

#[derive(Default)]
pub struct Rings {
    rings: BTreeMap<RingKey, Ring>,
    /// The ring with which the next reading begins.
    next: RingKey,
    /// The events that have been read, in the order of time.
    waiting: VecDeque<HelperEvent>,
    /// The rings that have lost events, each with the number.
    pub losses: Vec<(RingKey, u64)>,
    /// Whether the program is outside the `--between` interval, as of the events that have been handled.
    pub is_outside: bool,
}

/// Opens the ring at `address` for reading. Fails unless that is anonymous shared memory, which no read can block on.
fn open_ring_file(process: &Process, address: u64) -> Option<File> {
    let end = address.checked_add(RING_LEN as u64)?;
    let is_shared = MMPermissions::READ | MMPermissions::WRITE | MMPermissions::SHARED;
    process.maps()?.iter().find(|map| map.address == (address, end) && map.perms.contains(is_shared))?;
    let (link, example) = (process.mapped_file(&(address..end))?, memfd_create("example", MemfdFlags::CLOEXEC).ok()?);
    let [device, wanted] = [&link, &example].map(|file| {
        let status = statx(file, "", AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC, StatxFlags::empty()).ok()?;
        Some((status.stx_dev_major, status.stx_dev_minor))
    });
    (device? == wanted?).then(|| File::open(format!("/proc/self/fd/{}", link.as_raw_fd())).ok())?
}

impl Rings {
    /// Begins to read the ring that `notice` announces, and gives its helper a clock. Returns `None` if that fails.
    pub fn open(&mut self, targets: &Targets, notice: &RingNotice) -> Option<()> {
        let key = (notice.header.pid, notice.role as u8);
        if self.rings.contains_key(&key) {
            return Some(());
        }
        let process = &targets.members.get(key.0)?.process;
        // The descriptor stays with the memory that the process has now, and so does not reach a program that the process
        // execs later. The ring's address shows that the process has not exec'd since the notice.
        let (memory, mut address) = (process.memory().ok()?, 0u64);
        memory.read_exact_at(address.as_mut_bytes(), notice.address).ok()?;
        let file = open_ring_file(process, address)?;
        targets.caller.authorise(process).ok()?;
        if let Some(clock) = target_clock::clock_function(process) {
            let _ = memory.write_all_at(clock.as_bytes(), notice.address.checked_add(8)?);
        }
        let (reader, clock_offset) = (RingReader::new(file, notice.number), target_clock::offset(process));
        self.rings.insert(key, Ring { reader, clock_offset, writers: FxHashMap::default() });
        self.read();
        Some(())
    }

    /// Notes which thread a thread pointer stands for from now on, if `notice` tells that.
    pub fn note_thread(&mut self, notice: &RingNotice) {
        let pid = notice.header.pid;
        for (&(_, role), Ring { writers, .. }) in self.rings.range_mut((pid, 0)..=(pid, u8::MAX)) {
            let is_new = notice.code == NEW_WRITER && notice.role == role.into() && writers.len() < MAX_WRITERS;
            if is_new || (matches!(notice.code, NEW_WRITER | NEW_THREAD) && writers.contains_key(&notice.number)) {
                writers.insert(notice.number, notice.tid);
            }
        }
    }

    fn read_ring(&mut self, key: RingKey) {
        let Some(Ring { reader, clock_offset, .. }) = self.rings.get_mut(&key) else { return };
        let ((pid, role), first) = (key, self.waiting.len());
        let lost = reader.read(|record| {
            let time = record.time().wrapping_add_signed(clock_offset.wrapping_neg());
            self.waiting.push_back(HelperEvent { role, pid, tid: 0, time, is_outside: false, record });
        });
        // An event from the future would never be handled.
        let latest = now();
        self.waiting.range_mut(first..).for_each(|event| event.time = event.time.min(latest));
        if lost > 0 {
            self.losses.push((key, lost));
        }
    }

    fn sort(&mut self) {
        self.waiting.make_contiguous().sort_by_key(|event| event.time);
    }

    /// Reads what the rings hold, and tells whether there was room for all of it.
    pub fn read(&mut self) -> bool {
        let in_turn = self.rings.range(self.next..).chain(self.rings.range(..self.next));
        let mut keys = in_turn.map(|(&key, _)| key).collect::<Vec<_>>().into_iter();
        while self.waiting.len() < MAX_WAITING_EVENTS
            && let Some(key) = keys.next()
        {
            self.read_ring(key);
        }
        self.sort();
        keys.next().map(|key| self.next = key).is_none()
    }

    fn complete(&self, event: HelperEvent) -> HelperEvent {
        let tid = self.rings.get(&(event.pid, event.role)).and_then(|ring| ring.writers.get(&event.thread_pointer()));
        HelperEvent { tid: tid.copied().unwrap_or(0), is_outside: self.is_outside, ..event }
    }

    pub fn has_events(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Takes the earliest event that has been read, unless it is later than `time`.
    pub fn pop_until(&mut self, time: u64) -> Option<HelperEvent> {
        self.waiting.pop_front_if(|event| event.time <= time).map(|event| self.complete(event))
    }

    /// Closes the rings of a process whose program has ended, and returns their last events.
    pub fn close(&mut self, pid: u32) -> Vec<HelperEvent> {
        let keys: Vec<RingKey> = self.rings.range((pid, 0)..=(pid, u8::MAX)).map(|(&key, _)| key).collect();
        if keys.is_empty() {
            return Vec::new();
        }
        keys.iter().for_each(|&key| self.read_ring(key));
        self.sort();
        let (own, others): (Vec<_>, Vec<_>) = self.waiting.drain(..).partition(|event| event.pid == pid);
        self.waiting = others.into();
        let events = own.into_iter().map(|event| self.complete(event)).collect();
        self.rings.retain(|key, _| key.0 != pid);
        events
    }
}
