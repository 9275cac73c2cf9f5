//! The memory collector: samples memory accesses, and names the data object that each one hit.
//!
//! Samples come from one of the [`sources`]. The [`object_resolver`] looks each address up in what is known of the
//! [`process_memory`]. It learns the bounds of heap blocks from the [`allocator_probes`], and their names from a
//! [`pointer_scan`]. In a causal recording, the objects are offered for [`speedups`].

mod allocator_probes;
mod blocks;
mod definitions;
mod headers;
mod object_resolver;
mod pointer_scan;
mod process_memory;
mod sources;
mod speedups;
mod views;

use rprofd_code::data::Shape;
use rprofd_proto::v1::{MemoryOptions, MemorySource, RecordRequest, memory_options::Array, record::Kind};
use rprofd_shared::{
    arch::STACK_POINTER,
    event::{AllocationEvent, AllocationStack, ArrayDeclaration, KokkosEvent, MemorySample, StackSnapshot},
    kokkos,
    memory::{ALLOCATED, FREED, MAX_RANK, MemoryControl},
};

pub use self::sources::choose as choose_source;
use self::{
    allocator_probes::AllocatorProbes,
    definitions::{Instruction, Object},
    object_resolver::ObjectResolver,
    process_memory::{ProcessMemory, WHOLE_RECORDING},
    sources::{Choice, rings::Rings, timer::TimerDecoder},
    speedups::{OFFERS, ObjectSpeedups},
    views::Views,
};
use crate::{
    collector::{Collector, CollectorType, Context, Event, MAX_LISTED, Next, Setup, c_string},
    error::{Error, Result},
    kernel::{ControlSection, RawEvent},
    probes::spec::MAX_LEN,
    time::{MILLISECOND, now},
    tracer::SamplingSwitch,
};

pub const TYPE: CollectorType = CollectorType { complete_request, offers: Some(&OFFERS), ..CollectorType::new(build) };

/// The time between two reads of the perf events' ring buffers.
const RING_POLL_INTERVAL_NS: u64 = 5 * MILLISECOND;
/// A record is sent early once it holds this many samples.
const MAX_SAMPLES_PER_RECORD: usize = 1 << 15;

/// A selection of an object needs this collector to find that object.
fn complete_request(request: &mut RecordRequest) -> Result<()> {
    if OFFERS.is_selected_by(request) {
        request.memory.get_or_insert(MemoryOptions { source: MemorySource::Timer.into(), ..MemoryOptions::default() });
    }
    Ok(())
}

fn build(setup: &mut Setup) -> Result<Option<Box<dyn Collector>>> {
    let Some(options) = &setup.request.memory else { return Ok(None) };
    if options.arrays.len() > MAX_LISTED || !options.arrays.iter().all(is_valid_array) {
        return Err(Error::Invalid(format!(
            "give at most {MAX_LISTED} arrays, each with a name, 1 to {MAX_RANK} dimensions, and a size that is above zero and fits"
        )));
    }
    let Choice { source, events, counters_problem } = sources::choose(options)?;
    if let Some(problem) = counters_problem {
        setup.sink.warn("counters_unusable", format!("{problem}; the timer is used, which measures no latency"));
    }
    if !matches!(source, MemorySource::Pebs | MemorySource::Ibs)
        && (options.period != 0 || options.min_latency_cycles.is_some())
    {
        setup.sink.warn(
            "option_unused",
            format!("the source is `{}`, which has no period and no latency to set", source.name()),
        );
    }
    let rings = if events.is_empty() { None } else { Some(Rings::new(setup, events)?) };
    setup.needs.hold_for_new_code = true;
    let control = setup.control::<MemoryControl>();
    control.wants_samples.set(1);
    control.wants_mappings.set(1);
    setup.require_syscall_hook();
    let mut resolver = ObjectResolver::default();
    (resolver.speedups, resolver.hides_timer_samples) = (ObjectSpeedups::new(setup)?, rings.is_some());
    Ok(Some(Box::new(MemoryCollector {
        source,
        control,
        sampling: setup.sampling_switch(),
        rings,
        timer: TimerDecoder::default(),
        allocator_probes: AllocatorProbes::new(setup.probes, options.overhead_budget)?,
        resolver,
        views: Views::default(),
        requested_arrays: options.arrays.clone(),
    })))
}

fn is_valid_array(array: &Array) -> bool {
    let bytes = array.dimensions.iter().try_fold(array.element_bytes, |bytes, &len| bytes.checked_mul(len));
    (1..=MAX_LEN).contains(&array.name.len())
        && (1..=MAX_RANK).contains(&array.dimensions.len())
        && bytes.is_some_and(|bytes| bytes > 0 && array.address.checked_add(bytes).is_some())
}

fn array_object(name: String, element_bytes: u64, dimensions: Vec<u64>) -> Object {
    Object { shape: Shape { element_bytes, dimensions, ..Shape::default() }, ..Object::new("array", name) }
}

struct MemoryCollector {
    source: MemorySource,
    control: ControlSection<MemoryControl>,
    sampling: SamplingSwitch,
    /// `None` if the source is the timer, whose samples arrive as eBPF events.
    rings: Option<Rings>,
    timer: TimerDecoder,
    allocator_probes: AllocatorProbes,
    resolver: ObjectResolver,
    views: Views,
    /// The arrays that the user has described in the request. They apply to every process.
    requested_arrays: Vec<Array>,
}

impl MemoryCollector {
    /// Resolves the samples that the rings took up to `time`. Called before each change to the known memory layout, so
    /// that a sample is resolved against the layout of its own time.
    fn read_rings_until(&mut self, context: &mut Context, time: u64) {
        let Some(rings) = &mut self.rings else { return };
        while let Some(sample) = rings.next_until(context.sink, time) {
            let location = context.targets.members.module_address(sample.pid, sample.ip);
            let instruction = Instruction { location, unresolved_reason: None };
            self.resolver.add_sample(context.targets, context.status.started_at, sample, instruction);
        }
    }

    /// Starts to track a process if it is new, and drops the cached globals, which may have moved.
    fn handle_mappings_changed(&mut self, pid: u32) {
        let new_process = || {
            let mut memory = ProcessMemory::new(pid);
            for Array { name, address, element_bytes, dimensions } in self.requested_arrays.iter().cloned() {
                let object = array_object(name, element_bytes, dimensions);
                memory.declare(&mut self.resolver.definitions, object, address, WHOLE_RECORDING);
            }
            memory
        };
        self.resolver.processes.entry(pid).or_insert_with(new_process).forget_globals();
    }

    /// Registers an object that the program itself has named at `time`.
    fn declare(&mut self, context: &mut Context, pid: u32, time: u64, object: Object, address: u64) {
        self.read_rings_until(context, time);
        if self.resolver.admit_block(context.sink)
            && let Some(memory) = self.resolver.processes.get_mut(&pid)
        {
            memory.declare(&mut self.resolver.definitions, object, address, time);
        }
    }

    fn handle_kernel_event(&mut self, context: &mut Context, raw: RawEvent) {
        if let Some(sample) = raw.get::<MemorySample>() {
            self.handle_timer_sample(context, sample);
        } else if let Some(event) = raw.get::<AllocationEvent>() {
            self.read_rings_until(context, event.time);
            if [ALLOCATED, FREED].contains(&event.code) {
                self.allocator_probes.charge(event);
            }
            self.resolver.handle_allocation_event(context.targets, context.sink, event);
        } else if let Some(snapshot) = raw.get::<StackSnapshot>() {
            self.resolver.scan_pointers(context.targets, snapshot);
        } else if let Some(array) = raw.get::<ArrayDeclaration>()
            && array.rank <= MAX_RANK as u64
        {
            // Mitos lists the fastest-varying dimension first, and a profile lists it last.
            let dimensions = array.dimensions[..array.rank as usize].iter().rev().copied().collect();
            let object = array_object(c_string(&array.name), array.element_bytes, dimensions);
            self.declare(context, array.header.pid, array.time, object, array.address);
        } else if let Some(event) = raw.get::<KokkosEvent>() {
            self.handle_kokkos_event(context, event);
        } else if let Some(stack) = raw.get::<AllocationStack>() {
            self.views.add_stack(context.targets, stack);
        }
    }

    fn handle_timer_sample(&mut self, context: &Context, sample: &MemorySample) {
        if let Some(memory) = self.resolver.processes.get_mut(&sample.header.pid) {
            memory.note_stack_pointer(context.targets, sample.registers[STACK_POINTER]);
        }
        if self.rings.is_none() || self.resolver.speedups.is_some() {
            let (sample, instruction) = self.timer.decode(context.targets, sample);
            if self.rings.is_some() && sample.timed.is_none() {
                return;
            }
            self.resolver.add_sample(context.targets, context.status.started_at, sample, instruction);
        }
    }

    /// Tracks the allocation and the release of Kokkos Views.
    fn handle_kokkos_event(&mut self, context: &mut Context, event: &KokkosEvent) {
        let &KokkosEvent { header, time, .. } = event;
        if event.code == kokkos::ALLOCATE {
            let (view, address) = self.views.allocate(context.targets, event);
            self.declare(context, header.pid, time, view, address);
        } else if event.code == kokkos::FREE {
            let address = self.views.data_address(event);
            self.read_rings_until(context, time);
            if let Some(memory) = self.resolver.processes.get_mut(&header.pid) {
                memory.declared.remove_overlapping(address..address.saturating_add(1));
            }
        }
    }
}

impl Collector for MemoryCollector {
    fn start(&mut self, _: &mut Context) -> Result<()> {
        // Every source needs timer samples, to learn where the stacks are and which variables are on them.
        self.sampling.set(true);
        Ok(())
    }

    fn handle(&mut self, context: &mut Context, event: &Event) -> Result<()> {
        match *event {
            Event::Kernel(raw) => self.handle_kernel_event(context, raw),
            Event::NewModule(id, module) => self.allocator_probes.add_module(context.probes, id, module),
            Event::MappingsChanged(pid) => self.handle_mappings_changed(pid),
            Event::ProgramEnded(pid) => {
                self.read_rings_until(context, now());
                self.resolver.emit_resolved(&context.targets.modules, now());
                self.resolver.processes.remove(&pid);
                self.resolver.speedups.iter_mut().for_each(|speedups| speedups.forget_process(pid));
                self.views.forget_process(pid);
            }
            _ => {}
        }
        Ok(())
    }

    fn advance(&mut self, context: &mut Context) -> Result<Next> {
        if let Some(rings) = &mut self.rings {
            rings.drain(context.sink);
        }
        self.read_rings_until(context, context.status.handled_until);
        // A lost event may have been a free, so after any loss the known blocks can no longer be trusted.
        let cannot_keep_up = self.resolver.is_full() || context.status.has_lost_events;
        if self.allocator_probes.drop_if_overloaded(context, cannot_keep_up) {
            self.resolver.stop_tracking_allocations();
        }
        let next_scan_at = self.resolver.advance(&context.targets.modules, &self.control);
        if self.resolver.definitions.record.samples.len() >= MAX_SAMPLES_PER_RECORD {
            self.flush(context);
        }
        let next_poll_at = if self.rings.is_some() { now() + RING_POLL_INTERVAL_NS } else { u64::MAX };
        Ok(Next::At(next_scan_at.min(next_poll_at)))
    }

    fn stop(&mut self, _: &mut Context) {
        self.sampling.set(false);
        if let Some(rings) = &mut self.rings {
            rings.stop();
        }
    }

    fn finish(&mut self, context: &mut Context) -> Result<()> {
        self.read_rings_until(context, now());
        self.resolver.emit_resolved(&context.targets.modules, u64::MAX);
        self.resolver.speedups.iter().for_each(|speedups| speedups.warn_of_missed_accesses(context.sink));
        Ok(())
    }

    fn flush(&mut self, context: &mut Context) {
        let mut record = std::mem::take(&mut self.resolver.definitions.record);
        record.set_source(self.source);
        context.sink.send(Kind::Memory(record));
    }
}
