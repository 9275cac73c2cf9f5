//! Memory: samples accesses, and names the data that they hit.

mod allocations;
mod atlas;
mod blocks;
mod headers;
mod names;
mod search;
mod sources;
mod space;

use rprofd_code::data::Shape;
use rprofd_proto::v1::{MemorySource, RecordRequest, memory_options::Array, record::Kind};
use rprofd_shared::{
    event::{self, STACK_POINTER},
    kokkos,
    memory::{ALLOCATED, FREED, MAX_RANK},
};

pub use self::sources::choose as choose_source;
use self::{
    allocations::Allocations,
    atlas::Atlas,
    names::{Instruction, Object},
    sources::{rings::Rings, timer::Timer},
    space::Space,
};
use super::{Collector, Event, MAX_LISTED, MILLISECOND, Next, text};
use crate::{
    error::{Attempt, Error, Result},
    probes::spec::MAX_LEN,
    recording::Context,
    sys::now,
};

/// The rings of perf events are looked at this often.
const RING_PERIOD: u64 = 5 * MILLISECOND;
const SAMPLES_IN_RECORD: usize = 1 << 15;

pub fn for_request(request: &RecordRequest, context: &mut Context) -> Result<Option<Box<dyn Collector>>> {
    let Some(options) = &request.memory else { return Ok(None) };
    let is_sound = |array: &Array| {
        let end = array.dimensions.iter().try_fold(array.element_bytes, |bytes, &len| bytes.checked_mul(len));
        (1..=MAX_LEN).contains(&array.name.len())
            && (1..=MAX_RANK).contains(&array.dimensions.len())
            && end.is_some_and(|bytes| bytes > 0 && array.address.checked_add(bytes).is_some())
    };
    if options.arrays.len() > MAX_LISTED || !options.arrays.iter().all(is_sound) {
        return Err(Error::Invalid(format!(
            "give at most {MAX_LISTED} arrays, each with a name, 1 to {MAX_RANK} dimensions, and a size that is above zero and fits"
        )));
    }
    let (source, events) = sources::choose(options)?;
    if !matches!(source, MemorySource::Pebs | MemorySource::Ibs)
        && (options.period != 0 || options.min_latency_cycles.is_some())
    {
        context.warn(
            "option_unused",
            format!("the source is `{}`, which has no period and no latency to set", source.name()),
        );
    }
    let rings = (!events.is_empty()).then(|| Rings::new(context, events)).transpose().to("share a program")?;
    context.kernel.control.hold_for_code.set(1);
    context.kernel.control.wants_touches.set(1);
    let (allocations, arrays) = (Allocations::new(context, options.overhead_budget)?, options.arrays.clone());
    Ok(Some(Box::new(Memory { source, rings, timer: Timer::default(), allocations, atlas: Atlas::default(), arrays })))
}

struct Memory {
    source: MemorySource,
    /// `None` for the timer.
    rings: Option<Rings>,
    timer: Timer,
    allocations: Allocations,
    atlas: Atlas,
    arrays: Vec<Array>,
}

fn array(name: String, element_bytes: u64, dimensions: Vec<u64>) -> Object {
    Object { shape: Shape { element_bytes, dimensions, ..Shape::default() }, ..Object::new("array", name) }
}

impl Memory {
    /// Takes the samples of the rings up to `time`, so that each finds memory as it was.
    fn catch_up(&mut self, context: &mut Context, time: u64) {
        while let Some(reading) = self.rings.as_mut().and_then(|rings| rings.next_until(context, time)) {
            let place = context.members.place_of(reading.pid, reading.ip);
            self.atlas.add(context, reading, Instruction { place, obstacle: "" });
        }
    }

    fn join(&mut self, pid: u32) {
        let fresh = || {
            let mut space = Space::default();
            for Array { name, address, element_bytes, dimensions } in self.arrays.iter().cloned() {
                space.declare(&mut self.atlas.names, array(name, element_bytes, dimensions), address, 0);
            }
            space
        };
        self.atlas.spaces.entry(pid).or_insert_with(fresh).forget_globals();
    }

    fn declare(&mut self, context: &mut Context, (pid, time): (u32, u64), object: Object, address: u64) {
        self.catch_up(context, time);
        if self.atlas.has_room(context)
            && let Some(space) = self.atlas.spaces.get_mut(&pid)
        {
            space.declare(&mut self.atlas.names, object, address, time);
        }
    }

    fn take_kokkos(&mut self, context: &mut Context, event: &event::Kokkos) {
        let (pid, time, address) = (event.header.pid, event.time, event.address);
        if event.what == kokkos::ALLOCATE {
            self.declare(
                context,
                (pid, time),
                Object { bytes: event.size, ..Object::new("view", text(&event.label)) },
                address,
            );
        } else if event.what == kokkos::FREE {
            self.catch_up(context, time);
            self.atlas
                .spaces
                .get_mut(&pid)
                .into_iter()
                .for_each(|space| space.declared.clear(address..address.saturating_add(1)));
        }
    }
}

impl Collector for Memory {
    fn start(&mut self, context: &mut Context) -> Result<()> {
        // The other sources need the timer too, to learn where the stacks are and what is on them.
        context.tracer.sample(true);
        Ok(())
    }

    fn handle(&mut self, context: &mut Context, event: &Event) -> Result<()> {
        match *event {
            Event::Touch(touch) => {
                let (pid, sp) = (touch.header.pid, touch.registers[STACK_POINTER]);
                self.atlas.spaces.get_mut(&pid).into_iter().for_each(|space| space.note_stack(context, pid, sp));
                if self.rings.is_none() {
                    let (reading, instruction) = self.timer.read(context, touch);
                    self.atlas.add(context, reading, instruction);
                }
            }
            Event::Block(block) => {
                self.catch_up(context, block.time);
                if [ALLOCATED, FREED].contains(&block.what) {
                    self.allocations.charge(block);
                }
                self.atlas.change(context, block);
            }
            Event::Snapshot(snapshot) => self.atlas.search(context, snapshot),
            Event::Declared(declared) if declared.rank <= MAX_RANK as u64 => {
                // Mitos has the fastest dimension first.
                let dimensions = declared.dimensions[..declared.rank as usize].iter().rev().copied().collect();
                let object = array(text(&declared.name), declared.element_bytes, dimensions);
                self.declare(context, (declared.header.pid, declared.time), object, declared.address);
            }
            Event::Kokkos(event) => self.take_kokkos(context, event),
            Event::Module(number, module) => self.allocations.add_module(context, number, module),
            Event::Remapped(pid) => self.join(pid),
            Event::Left(pid) => {
                self.catch_up(context, now());
                self.atlas.settle(context, now());
                self.atlas.spaces.remove(&pid);
            }
            _ => {}
        }
        Ok(())
    }

    fn advance(&mut self, context: &mut Context) -> Result<Next> {
        self.rings.iter_mut().for_each(|rings| rings.drain(context));
        self.catch_up(context, context.heard_until);
        // An event that was lost may have been a free.
        if self
            .allocations
            .enforce(context, self.atlas.is_full() || context.kernel.control.counters.ring_full.get() > 0)
        {
            self.atlas.go_blind();
        }
        let search_at = self.atlas.advance(context);
        if self.atlas.names.record.samples.len() >= SAMPLES_IN_RECORD {
            self.send(context);
        }
        Ok(Next::At(if self.rings.is_some() { search_at.min(now() + RING_PERIOD) } else { search_at }))
    }

    fn stop(&mut self, context: &mut Context) {
        context.tracer.sample(false);
        self.rings.iter_mut().for_each(Rings::stop);
    }

    fn send(&mut self, context: &mut Context) {
        self.atlas.names.record.set_source(self.source);
        context.sink.send(Kind::Memory(std::mem::take(&mut self.atlas.names.record)));
    }

    fn finish(&mut self, context: &mut Context) -> Result<()> {
        self.catch_up(context, now());
        self.atlas.settle(context, u64::MAX);
        self.send(context);
        Ok(())
    }
}
