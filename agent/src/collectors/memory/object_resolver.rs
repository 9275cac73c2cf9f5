//! Finds the data object of each sample. A sample that hits a heap block with no name yet waits in a queue, while
//! [pointer scans](super::pointer_scan) look for a variable that points to the block.

use std::{
    collections::{HashMap, VecDeque},
    rc::Rc,
};

use rprofd_code::system_code::is_system_library;
use rprofd_proto::v1::memory::Sample;
use rprofd_shared::{
    address::ModuleAddress,
    event::{AllocationEvent, StackSnapshot},
    memory::{ALLOCATED, ANY_THREAD, FREED, MAPPED, MemoryControl},
};
use rustc_hash::FxHashMap;

use super::{
    blocks::{Block, ObjectRef},
    definitions::{Definitions, Instruction, Object},
    pointer_scan::PointerScan,
    process_memory::{Lookup, ProcessMemory},
    sources::RawSample,
    speedups::{ObjectSpeedups, TimedAccess},
};
use crate::{
    output::Sink,
    target::{ModuleCache, Targets},
    time::{MILLISECOND, SECOND, now},
};

/// The most blocks that are tracked, in all processes together.
const MAX_BLOCKS: usize = 1 << 21;
/// With more samples than this in the queue, the oldest stop waiting for a name.
const MAX_QUEUED_SAMPLES: usize = 1 << 16;
/// The longest that a sample waits for its block to get a name.
const NAME_TIMEOUT_NS: u64 = SECOND / 2;
/// The time between pointer scans while they find new objects.
const MIN_SCAN_INTERVAL_NS: u64 = 10 * MILLISECOND;
/// Each pointer scan that finds nothing new doubles the time between scans, up to this.
const MAX_SCAN_INTERVAL_NS: u64 = 250 * MILLISECOND;
/// A block that this many scans have failed to name is named after its allocation site.
const MAX_SCANS_PER_BLOCK: u32 = 6;
/// After a scan, the next one waits this many times its duration, which bounds the scans' share of the daemon's time.
const SCAN_COOLDOWN_FACTOR: u64 = 30;
const MAX_SCAN_COOLDOWN_NS: u64 = 10 * SECOND;

struct QueuedSample {
    sample: Sample,
    /// When the sample was taken, by [`now`].
    time: u64,
    lookup: Lookup,
    timed: Option<TimedAccess>,
}

#[derive(Default)]
pub struct ObjectResolver {
    pub definitions: Definitions,
    /// Is given each timer sample with its object, if objects are candidates of causal experiments.
    pub speedups: Option<ObjectSpeedups>,
    /// Whether timer samples serve only `speedups`, because the profile gets its samples from another source.
    pub hides_timer_samples: bool,
    /// By process id.
    pub processes: HashMap<u32, ProcessMemory>,
    /// The number of blocks that each allocation site has made.
    allocations_by_site: FxHashMap<ModuleAddress, u64>,
    queue: VecDeque<QueuedSample>,
    /// Whether the allocator probes are gone. Frees then go unseen, so a block that a scan finds is trusted only until
    /// the next scan.
    has_no_allocator_probes: bool,
    snapshots_requested: u64,
    scan_interval_ns: u64,
    next_scan_at: u64,
}

impl ObjectResolver {
    /// Whether more than [`MAX_BLOCKS`] blocks are being tracked.
    pub fn is_full(&self) -> bool {
        self.processes.values().map(|memory| memory.heap.len() + memory.declared.len()).sum::<usize>() > MAX_BLOCKS
    }

    /// Tells whether another mapping or declared array may be tracked, and counts a loss if not. These need a bound of
    /// their own, because they are still reported after the allocator probes have been dropped.
    pub fn admit_block(&self, sink: &mut Sink) -> bool {
        let has_room = !self.is_full();
        if !has_room {
            sink.count_loss("memory_blocks");
        }
        has_room
    }

    /// Forgets the blocks whose release only the allocator probes would report, and ignores further allocations.
    pub fn stop_tracking_allocations(&mut self) {
        self.has_no_allocator_probes = true;
        for memory in self.processes.values_mut() {
            memory.heap.retain(|block| block.is_own_mapping);
        }
    }

    /// Updates a process's blocks after an allocation, a free, or a change to its mappings.
    pub fn handle_allocation_event(&mut self, targets: &Targets, sink: &mut Sink, event: &AllocationEvent) {
        let &AllocationEvent { header, code, time, address, size, site: return_address, .. } = event;
        let is_admitted_mapping = code == MAPPED && self.admit_block(sink);
        let Some(memory) = self.processes.get_mut(&header.pid) else { return };
        let range = address..address.saturating_add(size);
        let site = targets.members.module_address(header.pid, return_address.wrapping_sub(1));
        let is_called_by_program = || {
            let module = targets.modules.get(site.module());
            module.is_some_and(|module| !is_system_library(module.name()) && !module.is_allocator())
        };
        match code {
            FREED => memory.free(address),
            ALLOCATED if self.has_no_allocator_probes => {}
            ALLOCATED => {
                *self.allocations_by_site.entry(site).or_default() += 1;
                memory.heap.insert(Block::new(range, Some(site), time));
            }
            _ => {
                memory.note_mapping_change(range.clone(), time);
                // A mapping that an allocator makes is not a block, but room for blocks.
                if is_admitted_mapping && is_called_by_program() {
                    memory.heap.insert(Block { is_own_mapping: true, ..Block::new(range, Some(site), time) });
                }
            }
        }
    }

    /// Looks up a sample's address, and queues the sample. One from before the recording `started_at` is dropped.
    pub fn add_sample(&mut self, targets: &Targets, started_at: u64, raw: RawSample, mut instruction: Instruction) {
        let RawSample { pid, tid, cpu, time, ip, address, is_write, latency_cycles, level, in_page_fault, timed } = raw;
        let Some(memory) = self.processes.get_mut(&pid) else { return };
        let Some(time_ns) = time.checked_sub(started_at) else { return };
        let lookup = match instruction.unresolved_reason {
            None => memory.look_up(targets, &mut self.definitions, address),
            Some(_) => Lookup::NotFound,
        };
        if matches!(lookup, Lookup::NotFound) {
            instruction.unresolved_reason.get_or_insert("its address is in no mapping");
        }
        let (code, instruction_writes) = self.definitions.intern_instruction(&targets.modules, instruction);
        let mut sample =
            Sample { pid, tid, cpu, time_ns, code, ip, latency_cycles, level: level.into(), ..Sample::default() };
        if instruction.unresolved_reason.is_none() {
            sample.address = address;
            sample.in_page_fault = in_page_fault;
            sample.writes = is_write.unwrap_or(instruction_writes);
        }
        self.queue.push_back(QueuedSample { sample, time, lookup, timed });
    }

    /// Moves samples from the queue to the record, in order, until one must still wait for a name. A sample that was
    /// taken by `expired_until` waits no longer, and is named after its allocation site or its mapping.
    pub fn emit_resolved(&mut self, modules: &ModuleCache, expired_until: u64) {
        while let Some(QueuedSample { sample, time, lookup, timed }) = self.queue.front() {
            let has_expired = *time <= expired_until || self.queue.len() > MAX_QUEUED_SAMPLES;
            let block = match lookup {
                Lookup::UnnamedBlock(block) => Some(block),
                // A scan may have found a block here since the sample was queued.
                Lookup::PossibleHeap(_) => (self.processes.get(&sample.pid))
                    .and_then(|memory| memory.heap.at(sample.address))
                    .filter(|block| block.live_since <= *time),
                Lookup::Named(_) | Lookup::NotFound => None,
            };
            let object = match (block, lookup) {
                (Some(block), _) if block.object.get().is_some() => block.object.get().copied(),
                (Some(block), _) if has_expired || block.failed_scans.get() >= MAX_SCANS_PER_BLOCK => {
                    let site = self.definitions.describe_site(modules, block.site);
                    let name = if site.is_empty() { "[heap]".to_owned() } else { format!("heap at {site}") };
                    let id = self.definitions.intern_object(Object { site, ..Object::new("heap", name) });
                    Some(ObjectRef { id, base: block.range.start })
                }
                (_, Lookup::NotFound) => None,
                (_, Lookup::Named(object)) => Some(*object),
                (_, Lookup::PossibleHeap(mapping)) if has_expired => Some(*mapping),
                _ => return,
            };
            if let (Some(speedups), Some(timed), Some(object)) = (&mut self.speedups, timed, object) {
                speedups.add_sample(timed, self.definitions.object(object.id), object.base, sample.address);
            }
            let (object, offset) =
                object.map_or((0, 0), |object| (object.id, sample.address.saturating_sub(object.base)));
            if timed.is_none() || !self.hides_timer_samples {
                self.definitions.record.samples.push(Sample { object, offset, ..*sample });
            }
            self.queue.pop_front();
        }
    }

    /// Emits the samples that are ready, and requests a stack snapshot if a pointer scan is due. Returns when to be
    /// called again.
    pub fn advance(&mut self, modules: &ModuleCache, control: &MemoryControl) -> u64 {
        self.emit_resolved(modules, now().saturating_sub(NAME_TIMEOUT_NS));
        let waiting_pid = self.queue.front().map(|first| first.sample.pid);
        if waiting_pid.is_none() && !self.has_no_allocator_probes {
            return u64::MAX;
        }
        if now() >= self.next_scan_at {
            // The main thread's stack has the names that the program's author thinks in, so the first request and every
            // second one after it are for that thread.
            let main_tid = waiting_pid.filter(|_| self.snapshots_requested.is_multiple_of(2));
            control.snapshot_tid.set(main_tid.map_or(ANY_THREAD, u64::from));
            self.snapshots_requested += 1;
            self.next_scan_at = now() + self.scan_interval_ns.max(MIN_SCAN_INTERVAL_NS);
        }
        self.next_scan_at
    }

    /// Runs a pointer scan on a stack snapshot, and schedules the next scan.
    pub fn scan_pointers(&mut self, targets: &Targets, snapshot: &StackSnapshot) {
        let pid = snapshot.sample.header.pid;
        let began_at = now();
        let Some(memory) = self.processes.get_mut(&pid) else { return };
        let is_live =
            |block: &&Rc<Block>| memory.heap.at(block.range.start).is_some_and(|live| Rc::ptr_eq(live, block));
        let mut unnamed: Vec<Rc<Block>> = (self.queue.iter().filter(|queued| queued.sample.pid == pid))
            .filter_map(|queued| if let Lookup::UnnamedBlock(block) = &queued.lookup { Some(block) } else { None })
            .filter(is_live)
            .cloned()
            .collect();
        unnamed.sort_by_key(|block| block.range.start);
        unnamed.dedup_by_key(|block| block.range.start);
        let mut live_since = 0;
        if self.has_no_allocator_probes {
            memory.heap.retain(|block| block.is_own_mapping);
            live_since = began_at.saturating_sub(MAX_SCAN_INTERVAL_NS);
        }

        let objects_before = self.definitions.record.objects.len();
        let allocations_by_site = &self.allocations_by_site;
        PointerScan { targets, definitions: &mut self.definitions, memory, pid, live_since, allocations_by_site }
            .run(snapshot, &unnamed);
        for block in &unnamed {
            block.failed_scans.set(block.failed_scans.get() + 1);
        }

        let has_found_objects = self.definitions.record.objects.len() > objects_before;
        self.scan_interval_ns = if has_found_objects {
            0
        } else {
            (2 * self.scan_interval_ns).clamp(MIN_SCAN_INTERVAL_NS, MAX_SCAN_INTERVAL_NS)
        };
        let cooldown_ns = ((now() - began_at) * SCAN_COOLDOWN_FACTOR).min(MAX_SCAN_COOLDOWN_NS);
        self.next_scan_at = self.next_scan_at.max(now() + cooldown_ns);
    }
}
