//! Gives each sample its object. One whose block has no name yet waits a moment, while a search for that is made.

use std::{
    collections::{HashMap, VecDeque},
    rc::Rc,
};

use rprofd_code::system_code;
use rprofd_proto::v1::memory::Sample;
use rprofd_shared::{
    control::ANY_THREAD,
    event::{self, Snapshot},
    memory::{ALLOCATED, FREED, MAPPED},
    place::Place,
};
use rustc_hash::FxHashMap;

use super::{
    blocks::{Block, Label},
    names::{Instruction, Names, Object},
    search::Search,
    sources::Reading,
    space::{Found, Space},
};
use crate::{
    collectors::{MILLISECOND, SECOND},
    recording::Context,
    sys::now,
};

const MAX_BLOCKS: usize = 1 << 21;
const MAX_WAITING: usize = 1 << 16;
/// A sample waits for a name no longer than this.
const PATIENCE: u64 = SECOND / 2;
/// Searches follow each other at the first distance, and at the second once they have stopped finding anything.
const SEARCH_PERIOD: (u64, u64) = (10 * MILLISECOND, 250 * MILLISECOND);
/// After so many searches a block goes by its site.
const MAX_SEARCHES: u32 = 6;
/// A search may take one part in this many of the daemon's time.
const SEARCH_SHARE: u64 = 30;

struct Waiting {
    sample: Sample,
    time: u64,
    found: Found,
}

#[derive(Default)]
pub struct Atlas {
    pub names: Names,
    pub spaces: HashMap<u32, Space>,
    /// By site, how many blocks it has made.
    made: FxHashMap<Place, u64>,
    waiting: VecDeque<Waiting>,
    /// Whether frees go unseen, so that a block which is found can be trusted only until the next search.
    is_blind: bool,
    searches: u64,
    search_period: u64,
    search_at: u64,
}

impl Atlas {
    pub fn is_full(&self) -> bool {
        self.spaces.values().map(|space| space.heap.len() + space.declared.len()).sum::<usize>() > MAX_BLOCKS
    }

    /// Mappings and declared arrays are followed even when allocations no longer are, so they need a bound of their own.
    pub fn has_room(&self, context: &mut Context) -> bool {
        let has_room = !self.is_full();
        if !has_room {
            context.sink.lose("memory_blocks");
        }
        has_room
    }

    pub fn go_blind(&mut self) {
        self.is_blind = true;
        self.spaces.values_mut().for_each(|space| space.heap.retain(|block| block.is_mapped));
    }

    pub fn change(
        &mut self,
        context: &mut Context,
        &event::Block { header, what, time, address, size, site, .. }: &event::Block,
    ) {
        let is_kept = what == MAPPED && self.has_room(context);
        let Some(space) = self.spaces.get_mut(&header.pid) else { return };
        let (range, site) =
            (address..address.saturating_add(size), context.members.place_of(header.pid, site.wrapping_sub(1)));
        let is_own = || {
            context
                .library
                .get(site.module())
                .is_some_and(|module| !system_code::is_system_library(module.name()) && !module.is_allocator())
        };
        match what {
            FREED => space.free(address),
            ALLOCATED if self.is_blind => {}
            ALLOCATED => {
                *self.made.entry(site).or_default() += 1;
                space.heap.insert(Block::new(range, Some(site), time));
            }
            _ => {
                space.remap(range.clone(), time);
                // What an allocator maps is not a block, but room for blocks.
                if is_kept && is_own() {
                    space.heap.insert(Block { is_mapped: true, ..Block::new(range, Some(site), time) });
                }
            }
        }
    }

    pub fn add(&mut self, context: &Context, reading: Reading, mut instruction: Instruction) {
        let Reading { pid, tid, cpu, time, ip, address, latency, level, .. } = reading;
        let Some((space, time_ns)) = self.spaces.get_mut(&pid).zip(time.checked_sub(context.started_at)) else {
            return;
        };
        let found = if instruction.obstacle.is_empty() {
            space.find(context, &mut self.names, pid, address)
        } else {
            Found::Nowhere
        };
        if matches!(found, Found::Nowhere) && instruction.obstacle.is_empty() {
            instruction.obstacle = "its address is in no mapping";
        }
        let (code, writes) = self.names.code(&context.library, instruction);
        let mut sample = Sample {
            pid,
            tid,
            cpu,
            time_ns,
            code,
            ip,
            latency_cycles: latency,
            level: level.into(),
            ..Sample::default()
        };
        if instruction.obstacle.is_empty() {
            (sample.address, sample.writes) = (address, reading.writes.unwrap_or(writes));
        }
        self.waiting.push_back(Waiting { sample, time, found });
    }

    /// Sends on, in their order, the samples that have their names or that were taken by `due`.
    pub fn settle(&mut self, context: &Context, due: u64) {
        while let Some(Waiting { sample, time, found }) = self.waiting.front() {
            let is_due = *time <= due || self.waiting.len() > MAX_WAITING;
            let charted = || self.spaces.get(&sample.pid)?.heap.at(sample.address).filter(|block| block.since <= *time);
            let block = match found {
                Found::Block(block) => Some(block),
                Found::Uncharted(_) => charted(),
                _ => None,
            };
            let label = match (block, found) {
                (Some(block), _) if block.label.get().is_some() => block.label.get().copied(),
                (Some(block), _) if is_due || block.searches.get() >= MAX_SEARCHES => {
                    let site = block.site.map(|site| self.names.site(&context.library, site)).unwrap_or_default();
                    let name = if site.is_empty() { "[heap]".to_owned() } else { format!("heap at {site}") };
                    Some(Label {
                        object: self.names.object(Object { site, ..Object::new("heap", name) }),
                        base: block.range.start,
                    })
                }
                (_, Found::Nowhere) => None,
                (_, Found::Named(label)) => Some(*label),
                (_, Found::Uncharted(label)) if is_due => Some(*label),
                _ => return,
            };
            let (object, offset) =
                label.map_or((0, 0), |label| (label.object, sample.address.saturating_sub(label.base)));
            self.names.record.samples.push(Sample { object, offset, ..*sample });
            self.waiting.pop_front();
        }
    }

    /// Asks for a stack if a search is due, and returns when to be called again. The main thread's has the names that
    /// the program's author thinks in, so it is asked for first.
    pub fn advance(&mut self, context: &Context) -> u64 {
        self.settle(context, now().saturating_sub(PATIENCE));
        let Some(pid) = self.waiting.front().map(|first| first.sample.pid).or(self.is_blind.then_some(0)) else {
            return u64::MAX;
        };
        if now() >= self.search_at {
            let wanted = if self.searches.is_multiple_of(2) && pid != 0 { pid.into() } else { ANY_THREAD };
            context.kernel.control.snapshot_wanted.set(wanted);
            self.searches += 1;
            self.search_at = now() + self.search_period.max(SEARCH_PERIOD.0);
        }
        self.search_at
    }

    pub fn search(&mut self, context: &Context, snapshot: &Snapshot) {
        let (pid, began) = (snapshot.touch.header.pid, now());
        let Some(space) = self.spaces.get_mut(&pid) else { return };
        let is_live = |block: &&Rc<Block>| space.heap.at(block.range.start).is_some_and(|live| Rc::ptr_eq(live, block));
        let mut sampled: Vec<Rc<Block>> = (self.waiting.iter().filter(|one| one.sample.pid == pid))
            .filter_map(|one| if let Found::Block(block) = &one.found { Some(block) } else { None })
            .filter(is_live)
            .cloned()
            .collect();
        sampled.sort_by_key(|block| block.range.start);
        sampled.dedup_by_key(|block| block.range.start);
        if self.is_blind {
            space.heap.retain(|block| block.is_mapped);
        }
        let (since, objects) =
            (if self.is_blind { began.saturating_sub(SEARCH_PERIOD.1) } else { 0 }, self.names.record.objects.len());
        let is_alone = |block: &Block| block.site.is_none_or(|site| self.made.get(&site) == Some(&1));
        Search { context, names: &mut self.names, space, pid, since, is_alone: &is_alone }.run(snapshot, &sampled);
        sampled.iter().for_each(|block| block.searches.set(block.searches.get() + 1));

        let has_found = self.names.record.objects.len() > objects;
        self.search_period =
            if has_found { 0 } else { (2 * self.search_period).clamp(SEARCH_PERIOD.0, SEARCH_PERIOD.1) };
        self.search_at = self.search_at.max(now() + ((now() - began) * SEARCH_SHARE).min(10 * SECOND));
    }
}
