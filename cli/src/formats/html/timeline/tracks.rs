//! Gathers the single events of all collectors into tracks: one for each OpenCL queue, and for each thread one of its
//! spans and OpenCL calls, and one of its waits.

use std::{cmp::Reverse, collections::BTreeMap};

use rprofd_proto::v1::{off_cpu::Cause, trace::span::Kind};

use super::{
    names::{Class, Names},
    rows::{self, Event},
};
use crate::{
    formats::html::{
        markup::short_name,
        trace::{describe_kind, is_kernel},
    },
    profile::{
        Profile,
        off_cpu::{OffCpu, WaitKind},
        opencl::{CommandClass, OpenCl},
        trace::{Slice, Trace},
    },
};

const MAX_TRACKS: usize = 500;
/// The numbers of the trace's threads stand for goroutines from the first of these, and for fibers from the second.
const FIRST_GOROUTINE: u64 = 1 << 32;
const FIRST_FIBER: u64 = 1 << 62;

/// What a track shows. The tracks of a process are in this order.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
enum Subject {
    Queue(u32),
    Thread { number: u64, waits: bool },
}

/// The events by process and subject.
type Events = BTreeMap<(u32, Subject), Vec<Event>>;

pub struct Track {
    pub label: String,
    pub rows: Vec<Vec<Event>>,
}

/// Adds slices to the track of a thread. `ids` translates their spans to names.
fn add_slices(events: &mut Events, (pid, number): (u32, u64), slices: &[Slice], ids: &[u32]) {
    // Slices are in the order of their ends. In reverse, an outer slice precedes an inner one with the same times.
    let slices = slices.iter().rev().map(|slice| Event::new(ids[slice.span as usize], slice.start_ns, slice.end_ns));
    events.entry((pid, Subject::Thread { number, waits: false })).or_default().extend(slices);
}

fn add_spans(events: &mut Events, trace: &Trace, names: &mut Names) {
    let ids = trace.spans.iter().map(|span| {
        let class = match span.kind() {
            Kind::Function => Class::Function,
            Kind::Loop => Class::Loop,
            Kind::Kokkos if is_kernel(span) => Class::KokkosKernel,
            Kind::Kokkos => Class::KokkosOther,
        };
        names.id(&span.label, &describe_kind(span), class)
    });
    let ids: Vec<u32> = ids.collect();
    trace.timelines.iter().for_each(|(&thread, slices)| add_slices(events, thread, slices, &ids));
}

fn add_opencl(events: &mut Events, opencl: &OpenCl, names: &mut Names) {
    let ids = opencl.names.iter().map(|entry| {
        let class = match CommandClass::of(&entry.command_type) {
            _ if entry.command_type.is_empty() => Class::Call,
            CommandClass::Compute => Class::Compute,
            CommandClass::ToDevice => Class::ToDevice,
            CommandClass::ToHost => Class::ToHost,
            CommandClass::Other => Class::OtherCommand,
        };
        names.id(&entry.name, "", class)
    });
    let ids: Vec<u32> = ids.collect();
    opencl.threads.iter().for_each(|(&(pid, tid), calls)| add_slices(events, (pid, tid.into()), calls, &ids));
    let mut by_queue = vec![Vec::new(); opencl.queues.len()];
    for command in opencl.commands_by_start() {
        let (name, start_ns, bytes) = (ids[command.name as usize], command.start_ns, command.bytes);
        let end_ns = start_ns.saturating_add(command.duration_ns);
        by_queue[command.queue as usize].push(Event { name, start_ns, end_ns, bytes });
    }
    for ((index, queue), mut commands) in (0..).zip(&opencl.queues).zip(by_queue) {
        // The offset of the device's clock is a changing estimate, so consecutive commands may seem to overlap a little.
        if !queue.out_of_order {
            rows::serialise(&mut commands);
        }
        events.insert((queue.pid, Subject::Queue(index)), commands);
    }
}

fn wait_name(off_cpu: &OffCpu, kind: &WaitKind, names: &mut Names) -> u32 {
    let wait = &kind.wait;
    let class = match wait.cause() {
        Cause::RunQueue => Class::RunQueue,
        _ if wait.idle => Class::Idle,
        _ => Class::Blocked,
    };
    let waker = off_cpu.waker_name(kind).map(|waker| format!("woken by {waker}")).unwrap_or_default();
    let details: Vec<&str> = [&wait.syscall, &wait.object, &waker].map(String::as_str).into();
    let details: Vec<&str> = details.into_iter().filter(|text| !text.is_empty()).collect();
    names.id(&format!("{} in {}", wait.cause().name(), off_cpu.function_name(kind.stack)), &details.join(", "), class)
}

fn add_waits(events: &mut Events, off_cpu: &OffCpu, names: &mut Names) {
    let queued = names.id(&Cause::RunQueue.name(), "after a wake-up", Class::RunQueue);
    let mut ids = vec![None; off_cpu.kinds.len()];
    for (&(pid, tid), intervals) in &off_cpu.timelines {
        let track = events.entry((pid, Subject::Thread { number: tid.into(), waits: true })).or_default();
        for interval in intervals {
            let kind = &off_cpu.kinds[interval.kind as usize];
            let name = *ids[interval.kind as usize].get_or_insert_with(|| wait_name(off_cpu, kind, names));
            let end_ns = if kind.wait.cause() == Cause::RunQueue { interval.end_ns } else { interval.woken_ns };
            track.push(Event::new(name, interval.start_ns, end_ns));
            track.extend((end_ns < interval.end_ns).then(|| Event::new(queued, end_ns, interval.end_ns)));
        }
    }
}

fn describe(subject: Subject, opencl: &OpenCl) -> String {
    match subject {
        Subject::Queue(index) => {
            let queue = &opencl.queues[index as usize];
            let order = if queue.out_of_order { ", out of order" } else { "" };
            format!("queue {} on {}{order}", index + 1, short_name(&queue.device))
        }
        Subject::Thread { number: number @ FIRST_FIBER.., .. } => format!("fiber {:x}", number - FIRST_FIBER),
        Subject::Thread { number: number @ FIRST_GOROUTINE.., .. } => format!("goroutine {number:x}"),
        Subject::Thread { number, waits: false } => format!("thread {number}"),
        Subject::Thread { number, waits: true } => format!("thread {number}, waits"),
    }
}

/// Returns the busiest tracks in the order of the page, and the number of events that are in none of them.
pub fn collect(profile: &Profile, names: &mut Names) -> (Vec<Track>, usize) {
    let mut events = Events::new();
    add_opencl(&mut events, &profile.opencl, names);
    add_spans(&mut events, &profile.trace, names);
    add_waits(&mut events, &profile.off_cpu, names);
    let mut all: Vec<_> = events.into_iter().filter(|(_, events)| !events.is_empty()).collect();
    let count: usize = all.iter().map(|(_, events)| events.len()).sum();
    if all.len() > MAX_TRACKS {
        all.sort_by_cached_key(|(_, events)| {
            Reverse(events.iter().map(Event::duration_ns).fold(0, u64::saturating_add))
        });
        all.truncate(MAX_TRACKS);
    }
    let ranks = profile.ranks();
    all.sort_by_key(|&((pid, subject), _)| (ranks.rank_of(pid), pid, subject));
    let has_many_processes = all.windows(2).any(|pair| pair[0].0.0 != pair[1].0.0);
    let track = |((pid, subject), events)| {
        let process = match ranks.rank_of(pid) {
            Some(rank) => format!("rank {rank}, "),
            None if has_many_processes => format!("process {pid}, "),
            None => String::new(),
        };
        Track { label: process + &describe(subject, &profile.opencl), rows: rows::arrange(events) }
    };
    let tracks: Vec<Track> = all.into_iter().map(track).collect();
    let shown: usize = tracks.iter().flat_map(|track| &track.rows).map(Vec::len).sum();
    (tracks, count - shown)
}
