//! CPU sampling: names the frames of each stack, inlined ones included, and sends each distinct stack once.

mod kernel_symbols;

use std::{
    collections::BTreeMap,
    mem::take,
    ops::Range,
    thread::{self, JoinHandle},
};

use rprofd_code::names;
use rprofd_proto::v1::{
    Samples,
    record::Kind,
    samples::{Function, Stack, Thread},
};
use rprofd_shared::{address::ModuleAddress, clock::SAMPLE_PERIOD, event::KernelStack, sample::SampleControl};
use rustc_hash::{FxBuildHasher, FxHashMap};

use self::kernel_symbols::KernelSymbols;
use crate::{
    collector::{Collector, CollectorType, Context, Event, Setup},
    error::{Error, Result},
    interner::Interner,
    kernel::{ControlSection, Sample},
    target::NamedFrame,
    time::SECOND,
    tracer::SamplingSwitch,
};

pub const TYPE: CollectorType = CollectorType::new(build);

/// The highest sampling frequency in hertz. The kernel's timer goes no faster than ten times this.
const MAX_FREQUENCY: u64 = 10_000;
/// The most entries in the table of stacks, each a frame under its callers. Past this, a new stack is cut at its last
/// known frame.
const MAX_STACKS: usize = 1 << 22;
/// A record is due when it has this many entries.
const ENTRIES_IN_RECORD: usize = 1 << 16;
/// This many bytes of a function's name and file count as one entry of a record.
const NAME_BYTES_PER_ENTRY: usize = 16;
/// What reports give as the module of the kernel's functions.
const KERNEL_MODULE: &str = "[kernel]";

fn build(setup: &mut Setup) -> Result<Option<Box<dyn Collector>>> {
    let Some(options) = setup.request.sample else { return Ok(None) };
    let period_ns = match u64::from(options.frequency) {
        0 => SAMPLE_PERIOD,
        frequency @ ..=MAX_FREQUENCY => SECOND / frequency,
        _ => return Err(Error::Invalid(format!("the frequency is at most {MAX_FREQUENCY} Hz"))),
    };
    if setup.request.causal.is_some() && period_ns != SAMPLE_PERIOD {
        return Err(Error::Invalid(format!(
            "causal profiling samples at {} Hz; leave the frequency out",
            SECOND / SAMPLE_PERIOD
        )));
    }
    let read_kernel_symbols = || thread::Builder::new().spawn(KernelSymbols::read).ok();
    let kernel_symbol_reader = kernel_symbols::may_be_read_by(setup.caller_uid).then(read_kernel_symbols).flatten();
    setup.needs.stacks = true;
    setup.needs.unwind_rows_early = true;
    setup.needs.system_source_lines = true;
    setup.needs.sample_period_ns = period_ns;
    Ok(Some(Box::new(SampleCollector {
        sampling: setup.sampling_switch(),
        functions: Interner::default(),
        control: setup.control(),
        frames_at: BTreeMap::new(),
        kernel_symbol_reader,
        kernel_symbols: KernelSymbols::default(),
        kernel_functions: FxHashMap::default(),
        kernel_stacks: FxHashMap::default(),
        stacks: Interner::with_limit(MAX_STACKS),
        next_record: Samples::default(),
        threads: FxHashMap::default(),
        unsent_entries: 0,
    })))
}

struct SampleCollector {
    sampling: SamplingSwitch,
    control: ControlSection<SampleControl>,
    /// By name, module and file.
    functions: Interner<[String; 3]>,
    /// The function id and line of each frame at an address, outermost first. There are several where code is inlined.
    frames_at: BTreeMap<ModuleAddress, Vec<(u32, u32)>>,
    /// The thread that reads the kernel's symbols while the recording is being set up.
    kernel_symbol_reader: Option<JoinHandle<KernelSymbols>>,
    kernel_symbols: KernelSymbols,
    /// The function id of each address in the kernel.
    kernel_functions: FxHashMap<u64, u32>,
    /// By thread, the kernel's frames of a sample that has yet to arrive.
    kernel_stacks: FxHashMap<u64, KernelStack>,
    /// By the stack of the caller, the function and the line.
    stacks: Interner<(u32, u32, u32), FxBuildHasher>,
    /// The definitions of functions and stacks that have not been sent yet.
    next_record: Samples,
    /// The samples that have not been sent yet, by process and thread.
    threads: FxHashMap<(u32, u32), Thread>,
    unsent_entries: usize,
}

impl SampleCollector {
    /// Returns the id of a frame's function, and the frame's line.
    fn intern_frame(&mut self, NamedFrame { function, module, file, line }: NamedFrame) -> (u32, u32) {
        let id = self.functions.intern([function, module, file], |id, key| {
            let [name, module, file] = key.clone();
            self.unsent_entries += (name.len() + file.len()) / NAME_BYTES_PER_ENTRY;
            self.next_record.functions.push(Function { id, name, module, file });
        });
        (id, line)
    }

    /// Returns the function id and line of each frame of a sample in user space, outermost first.
    fn user_frames(&mut self, context: &Context, sample: &Sample) -> Vec<(u32, u32)> {
        let mut all = Vec::new();
        for &address in sample.frames.iter().rev() {
            if let Some(known) = self.frames_at.get(&address) {
                all.extend(known);
                continue;
            }
            let named = context.targets.named_frames(sample.pid, address);
            // Any number can turn up as the address of unknown code, so those are not worth keeping.
            let is_known = address.generated_address().is_none() || named.iter().any(|frame| !frame.module.is_empty());
            let frames: Vec<_> = named.into_iter().map(|frame| self.intern_frame(frame)).collect();
            all.extend(&frames);
            if is_known {
                self.frames_at.insert(address, frames);
            }
        }
        all
    }

    /// Returns the function id of each frame of a sample in the kernel, outermost first.
    fn kernel_frames(&mut self, sample: &Sample) -> Vec<u32> {
        let stack = self.kernel_stacks.remove(&sample.tid.into()).filter(|stack| stack.time == sample.time);
        let Some(KernelStack { frames, .. }) = stack else { return Vec::new() };
        let addresses = frames.into_iter().enumerate().filter(|&(_, address)| address != 0).rev();
        // A return address can be the first byte of the next function, so the byte before it is looked up.
        addresses.map(|(depth, address)| self.kernel_function(address - u64::from(depth > 0))).collect()
    }

    fn kernel_function(&mut self, address: u64) -> u32 {
        if let Some(&id) = self.kernel_functions.get(&address) {
            return id;
        }
        let name = self.kernel_symbols.name_at(address).map_or(KERNEL_MODULE.to_owned(), names::readable);
        let (id, _) = self.intern_frame(NamedFrame::plain(&name, KERNEL_MODULE));
        self.kernel_functions.insert(address, id);
        id
    }

    /// Forgets the names of generated code that has changed.
    fn forget(&mut self, addresses: &Range<ModuleAddress>) {
        self.frames_at.extract_if(addresses.clone(), |_, _| true).for_each(drop);
    }

    fn add_sample(&mut self, context: &mut Context, sample: &Sample) {
        let (user, kernel) = (self.user_frames(context, sample), self.kernel_frames(sample));
        let mut stack = 0;
        for (function, line) in user.into_iter().chain(kernel.into_iter().map(|function| (function, 0))) {
            let key = (stack, function, line);
            if self.stacks.is_full() && self.stacks.get(&key).is_none() {
                context.sink.count_loss("stack_table_full");
                break;
            }
            stack = self.stacks.intern(key, |id, &(caller, function, line)| {
                self.unsent_entries += 1;
                self.next_record.stacks.push(Stack { id, caller, function, line });
            });
        }
        *self.next_record.cut_stacks.get_or_insert(0) += u64::from(sample.frames.last() == Some(&ModuleAddress::CUT));
        let thread = self.threads.entry((sample.pid, sample.tid)).or_default();
        thread.stacks.push(stack);
        thread.times_ns.push(sample.time.saturating_sub(context.status.started_at));
        thread.cpu_ns.push(sample.cpu_ns);
        self.unsent_entries += 1;
        if self.unsent_entries >= ENTRIES_IN_RECORD {
            self.flush(context);
        }
    }
}

impl Collector for SampleCollector {
    fn start(&mut self, context: &mut Context) -> Result<()> {
        if let Some(reader) = self.kernel_symbol_reader.take() {
            self.kernel_symbols = reader.join().unwrap_or_default();
            if self.kernel_symbols.is_empty() {
                let message = "stacks have no kernel frames, because rprofd needs CAP_SYSLOG to read /proc/kallsyms";
                context.sink.warn("no_kernel_symbols", message);
            }
        }
        self.control.wants_kernel_stacks.set((!self.kernel_symbols.is_empty()).into());
        self.sampling.set(true);
        Ok(())
    }

    fn handle(&mut self, context: &mut Context, event: &Event) -> Result<()> {
        match *event {
            Event::Sample(sample) => self.add_sample(context, sample),
            Event::Kernel(raw) => self.kernel_stacks.extend(raw.get::<KernelStack>().map(|stack| (stack.tid, *stack))),
            Event::GeneratedCodeChanged(changes) => changes.iter().for_each(|change| self.forget(&change.addresses)),
            Event::ProgramEnded(pid) => {
                self.kernel_stacks.retain(|_, stack| stack.header.pid != pid);
                context
                    .targets
                    .members
                    .get(pid)
                    .into_iter()
                    .for_each(|member| self.forget(&member.generated.addresses()));
            }
            Event::SampleDropped => context.sink.count_loss("stack_in_new_code"),
            _ => {}
        }
        Ok(())
    }

    fn stop(&mut self, _: &mut Context) {
        self.sampling.set(false);
    }

    fn flush(&mut self, context: &mut Context) {
        if take(&mut self.unsent_entries) > 0 {
            let threads = self.threads.drain().map(|((pid, tid), thread)| Thread { pid, tid, ..thread }).collect();
            context.sink.send(Kind::Samples(Samples { threads, ..take(&mut self.next_record) }));
        }
    }
}
