//! CPU sampling: names the frames of each stack, inlined ones included, and sends each distinct stack once.

use std::{collections::HashMap, mem::take, ops::Range};

use rprofd_code::{Frame, names};
use rprofd_proto::v1::{
    RecordRequest, Samples,
    record::Kind,
    samples::{Function, Stack, Thread},
};
use rprofd_shared::{clock::SAMPLE_PERIOD, place::Place};
use rustc_hash::FxHashMap;

use super::{Collector, Event, SECOND};
use crate::{
    error::{Error, Result},
    kernel::Sample,
    recording::Context,
    target::Library,
};

/// The kernel's timer goes no faster than ten times this.
const MAX_FREQUENCY: u64 = 10_000;
/// Distinct frames in context. Past this, a new stack is cut at its last known frame.
const MAX_STACKS: usize = 1 << 22;
/// A record is due when it has this many entries.
const ENTRIES_IN_RECORD: usize = 1 << 16;

/// The range that each thread draws its sampling period from, so that none falls in step with the program.
pub fn periods(request: &RecordRequest) -> Result<Range<u64>> {
    let period = match request.sample.map_or(0, |options| u64::from(options.frequency)) {
        0 => SAMPLE_PERIOD,
        frequency @ ..=MAX_FREQUENCY => SECOND / frequency,
        _ => return Err(Error::Invalid(format!("the frequency is at most {MAX_FREQUENCY} Hz"))),
    };
    if request.causal.is_some() && period != SAMPLE_PERIOD {
        return Err(Error::Invalid(format!(
            "causal profiling samples at {} Hz; leave the frequency out",
            SECOND / SAMPLE_PERIOD
        )));
    }
    let spread = period / if request.causal.is_some() { 10 } else { 100 };
    Ok(period - spread..period + spread)
}

pub fn for_request(request: &RecordRequest, _: &mut Context) -> Result<Option<Box<dyn Collector>>> {
    Ok(request.sample.map(|_| Box::new(Sampler::default()) as _))
}

#[derive(Default)]
struct Sampler {
    /// By name, module and file.
    functions: HashMap<[String; 3], u32>,
    /// The function and line of each frame at a place, outermost first.
    places: FxHashMap<Place, Vec<(u32, u32)>>,
    /// By caller, function and line.
    stacks: FxHashMap<(u32, u32, u32), u32>,
    next: Samples,
    threads: FxHashMap<(u32, u32), Thread>,
    unsent: usize,
}

impl Sampler {
    fn function(&mut self, key: [String; 3]) -> u32 {
        let id = self.functions.len() as u32 + 1;
        *self.functions.entry(key).or_insert_with_key(|key| {
            let [name, module, file] = key.clone();
            self.unsent += (name.len() + file.len()) / 16;
            self.next.functions.push(Function { id, name, module, file });
            id
        })
    }

    fn name(&mut self, library: &Library, place: Place) -> Vec<(u32, u32)> {
        let (module, address) = (library.get(place.module()), place.address().into());
        let module_name = module.map_or("", |module| module.name());
        let Some((module, function)) = module.and_then(|module| Some((module, module.function_at(address)?))) else {
            let name = format!("[{}]", module.map_or("unknown", |_| module_name.trim_matches(['[', ']'])));
            return vec![(self.function([name, module_name.to_owned(), String::new()]), 0)];
        };
        let number = |Frame { function, arguments, file, line }| {
            let name = names::readable(&function) + &arguments.unwrap_or_default();
            (self.function([name, module_name.to_owned(), file.unwrap_or_default()]), line)
        };
        module.frames(&function, address).into_iter().rev().map(number).collect()
    }

    fn add(&mut self, context: &mut Context, sample: &Sample) {
        let (mut stack, mut is_whole) = (0, true);
        for &place in sample.frames.iter().rev() {
            if !self.places.contains_key(&place) {
                let frames = self.name(&context.library, place);
                self.places.insert(place, frames);
            }
            for &(function, line) in &self.places[&place] {
                let (key, id) = ((stack, function, line), self.stacks.len() as u32 + 1);
                is_whole &= self.stacks.len() < MAX_STACKS || self.stacks.contains_key(&key);
                if is_whole {
                    stack = *self.stacks.entry(key).or_insert_with(|| {
                        self.unsent += 1;
                        self.next.stacks.push(Stack { id, caller: stack, function, line });
                        id
                    });
                }
            }
        }
        if !is_whole {
            context.sink.lose("stack_table_full");
        }
        let thread = self.threads.entry((sample.pid, sample.tid)).or_default();
        thread.stacks.push(stack);
        thread.times_ns.push(sample.time.saturating_sub(context.started_at));
        thread.cpu_ns.push(sample.cpu_ns);
        self.unsent += 1;
        if self.unsent >= ENTRIES_IN_RECORD {
            self.send(context);
        }
    }
}

impl Collector for Sampler {
    fn start(&mut self, context: &mut Context) -> Result<()> {
        context.tracer.sample(true);
        Ok(())
    }

    fn handle(&mut self, context: &mut Context, event: &Event) -> Result<()> {
        match *event {
            Event::Sample(sample) => self.add(context, sample),
            Event::UnsoundSample => context.sink.lose("stack_in_new_code"),
            // Waiting for a stack to reach it would cost the samples up to then.
            Event::Module(number, _) => context.teach_unwinding(number)?,
            _ => {}
        }
        Ok(())
    }

    fn stop(&mut self, context: &mut Context) {
        context.tracer.sample(false);
    }

    fn send(&mut self, context: &mut Context) {
        if take(&mut self.unsent) > 0 {
            let threads = self.threads.drain().map(|((pid, tid), thread)| Thread { pid, tid, ..thread }).collect();
            context.sink.send(Kind::Samples(Samples { threads, ..take(&mut self.next) }));
        }
    }

    fn finish(&mut self, context: &mut Context) -> Result<()> {
        self.send(context);
        Ok(())
    }
}
