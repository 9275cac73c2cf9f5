//! CPU sampling: names the frames of each stack, inlined ones included, and sends each distinct stack once.

use std::mem::take;

use rprofd_code::{Frame, names};
use rprofd_proto::v1::{
    Samples,
    record::Kind,
    samples::{Function, Stack, Thread},
};
use rprofd_shared::{address::ModuleAddress, clock::SAMPLE_PERIOD};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::{
    collector::{Collector, CollectorType, Context, Event, Setup},
    error::{Error, Result},
    interner::Interner,
    kernel::Sample,
    target::ModuleCache,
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
    setup.needs.stacks = true;
    setup.needs.unwind_rows_early = true;
    setup.needs.sample_period_ns = period_ns;
    Ok(Some(Box::new(SampleCollector {
        sampling: setup.sampling_switch(),
        functions: Interner::default(),
        frames_at: FxHashMap::default(),
        stacks: Interner::with_limit(MAX_STACKS),
        next_record: Samples::default(),
        threads: FxHashMap::default(),
        unsent_entries: 0,
    })))
}

struct SampleCollector {
    sampling: SamplingSwitch,
    /// By name, module and file.
    functions: Interner<[String; 3]>,
    /// The function id and line of each frame at an address, outermost first. There are several where code is inlined.
    frames_at: FxHashMap<ModuleAddress, Vec<(u32, u32)>>,
    /// By the stack of the caller, the function and the line.
    stacks: Interner<(u32, u32, u32), FxBuildHasher>,
    /// The definitions of functions and stacks that have not been sent yet.
    next_record: Samples,
    /// The samples that have not been sent yet, by process and thread.
    threads: FxHashMap<(u32, u32), Thread>,
    unsent_entries: usize,
}

impl SampleCollector {
    /// Returns the id of the function with this name, module and file.
    fn intern_function(&mut self, key: [String; 3]) -> u32 {
        self.functions.intern(key, |id, key| {
            let [name, module, file] = key.clone();
            self.unsent_entries += (name.len() + file.len()) / NAME_BYTES_PER_ENTRY;
            self.next_record.functions.push(Function { id, name, module, file });
        })
    }

    /// Returns the function id and line of each frame at an address, outermost first. Code without a symbol is named
    /// after its module.
    fn symbolise(&mut self, modules: &ModuleCache, location: ModuleAddress) -> Vec<(u32, u32)> {
        let (module, address) = (modules.get(location.module()), location.address().into());
        let module_name = module.map_or("", |module| module.name());
        let Some((module, function)) = module.and_then(|module| Some((module, module.function_at(address)?))) else {
            let name = format!("[{}]", module.map_or("unknown", |_| module_name.trim_matches(['[', ']'])));
            return vec![(self.intern_function([name, module_name.to_owned(), String::new()]), 0)];
        };
        let intern_frame = |Frame { function, arguments, file, line }| {
            let name = names::readable(&function) + &arguments.unwrap_or_default();
            (self.intern_function([name, module_name.to_owned(), file.unwrap_or_default()]), line)
        };
        module.frames(&function, address).into_iter().rev().map(intern_frame).collect()
    }

    fn add_sample(&mut self, context: &mut Context, sample: &Sample) {
        let mut stack = 0;
        let mut is_whole = true;
        for &address in sample.frames.iter().rev() {
            if !self.frames_at.contains_key(&address) {
                let frames = self.symbolise(&context.targets.modules, address);
                self.frames_at.insert(address, frames);
            }
            for &(function, line) in &self.frames_at[&address] {
                let key = (stack, function, line);
                is_whole &= !self.stacks.is_full() || self.stacks.get(&key).is_some();
                if is_whole {
                    stack = self.stacks.intern(key, |id, &(caller, function, line)| {
                        self.unsent_entries += 1;
                        self.next_record.stacks.push(Stack { id, caller, function, line });
                    });
                }
            }
        }
        if !is_whole {
            context.sink.count_loss("stack_table_full");
        }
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
    fn start(&mut self, _: &mut Context) -> Result<()> {
        self.sampling.set(true);
        Ok(())
    }

    fn handle(&mut self, context: &mut Context, event: &Event) -> Result<()> {
        match *event {
            Event::Sample(sample) => self.add_sample(context, sample),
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
