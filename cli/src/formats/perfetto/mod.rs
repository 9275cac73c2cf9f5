//! A Perfetto trace: for each process a track for each thread, with spans as slices and samples as instants, and
//! counters of its memory.

mod opencl;
mod schema;

use std::{cmp::Reverse, collections::HashMap};

use self::schema::*;
use crate::profile::{Profile, trace::Slice};

/// The tracks that one thread's slices are spread over, where they overlap without nesting.
const MAX_LAYERS: usize = 8;
/// The first three are in the order of a span's kinds.
const CATEGORIES: [&str; 5] = ["function", "loop", "kokkos", "sample", "opencl"];
const SAMPLE: u64 = 4;
const OPENCL: u64 = 5;

struct Writer {
    bytes: Vec<u8>,
    tracks: u64,
    /// The names of the processes that have no track yet.
    names: HashMap<u32, String>,
    /// By process and, unless it is the process's own, thread.
    known: HashMap<(u32, Option<u64>), u64>,
}

impl Writer {
    fn write(&mut self, packet: Packet) {
        prost::encoding::message::encode(PACKET_FIELD, &Packet { sequence: 1, ..packet }, &mut self.bytes);
    }

    fn event(&mut self, time: u64, event: Event) {
        self.write(Packet { timestamp: Some(time), event: Some(event), flags: NEEDS_STATE, ..Packet::default() });
    }

    /// They must nest. `begin` gives the event that opens one.
    fn slices(&mut self, track: u64, slices: Vec<Slice>, begin: impl Fn(Slice) -> Event) {
        let mut open: Vec<u64> = Vec::new();
        for slice in slices.into_iter().map(Some).chain([None]) {
            while let Some(end) = open.pop_if(|end| slice.is_none_or(|next| *end <= next.start_ns)) {
                self.event(end, Event { kind: SLICE_END, track, ..Event::default() });
            }
            if let Some(slice) = slice {
                self.event(slice.start_ns, Event { track, ..begin(slice) });
                open.push(slice.end_ns);
            }
        }
    }

    fn new_track(&mut self, track: Track) -> u64 {
        self.tracks += 1;
        self.write(Packet { track: Some(Track { id: self.tracks, ..track }), ..Packet::default() });
        self.tracks
    }

    fn track(&mut self, pid: u32, thread: Option<u64>) -> u64 {
        if let Some(&known) = self.known.get(&(pid, thread)) {
            return known;
        }
        let parent = thread.map(|_| self.track(pid, None));
        let track = match thread.map(|number| (number, u32::try_from(number))) {
            None => Track {
                process: Some(Process { pid, name: self.names.remove(&pid).unwrap_or_default() }),
                ..Track::default()
            },
            Some((_, Ok(tid))) => {
                let name = if tid == pid { "main" } else { "thread" }.to_owned();
                Track { thread: Some(Thread { pid, tid, name }), ..Track::default() }
            }
            Some((number, Err(_))) => Track { name: Some(format!("goroutine {number:x}")), parent, ..Track::default() },
        };
        let id = self.new_track(track);
        self.known.insert((pid, thread), id);
        id
    }
}

/// Divides slices into layers in each of which they nest, with the outer one first.
fn layers(slices: &[Slice]) -> Vec<Vec<Slice>> {
    let mut slices: Vec<Slice> = slices.iter().rev().copied().collect();
    slices.sort_by_key(|slice| (slice.start_ns, Reverse(slice.end_ns)));
    let (mut layers, mut open): ([Vec<Slice>; MAX_LAYERS], [Vec<u64>; MAX_LAYERS]) = Default::default();
    for mut slice in slices {
        let fits = |ends: &mut Vec<u64>| {
            while ends.pop_if(|end| *end <= slice.start_ns).is_some() {}
            ends.last().is_none_or(|&end| slice.end_ns <= end)
        };
        let layer = open.iter_mut().position(fits).unwrap_or(MAX_LAYERS - 1);
        slice.end_ns = slice.end_ns.min(open[layer].last().copied().unwrap_or(u64::MAX));
        open[layer].push(slice.end_ns);
        layers[layer].push(slice);
    }
    layers.into_iter().filter(|layer| !layer.is_empty()).collect()
}

pub fn render(profile: &Profile) -> Vec<u8> {
    let (samples, trace) = (&profile.samples, &profile.trace);
    let name = |process: &rprofd_proto::v1::Process| {
        let host = if process.host.is_empty() { String::new() } else { format!(" on {}", process.host) };
        (process.pid, process.rank.map_or(String::new(), |rank| format!("rank {rank}: ")) + &process.command + &host)
    };
    let names = profile.processes.iter().map(name).collect();
    let mut writer = Writer { bytes: Vec::new(), tracks: 0, names, known: HashMap::new() };

    let numbered = |(id, text): (u64, &str)| Name { id, text: text.to_owned() };
    let names =
        trace.spans.iter().map(|span| &*span.label).chain(samples.functions.iter().map(|function| &*function.name));
    let names = names.chain(profile.opencl.names.iter().map(|name| &*name.name));
    let interned = Interned {
        categories: (1..).zip(CATEGORIES).map(numbered).collect(),
        names: (1..).zip(names).map(numbered).collect(),
    };
    writer.write(Packet { interned: Some(interned), flags: STATE_CLEARED, ..Packet::default() });

    for (&(pid, thread), slices) in &trace.timelines {
        let own = writer.track(pid, Some(thread));
        for (layer, slices) in layers(slices).into_iter().enumerate() {
            let overlapping = || Track { name: Some("overlapping".into()), parent: Some(own), ..Track::default() };
            let track = if layer == 0 { own } else { writer.new_track(overlapping()) };
            writer.slices(track, slices, |Slice { span, .. }| {
                Event::begin(u64::from(span) + 1, trace.spans[span as usize].kind() as u64 + 1)
            });
        }
    }
    for (&(pid, tid), taken) in &samples.threads {
        let parent = Some(writer.track(pid, Some(tid.into())));
        let track = writer.new_track(Track { name: Some("samples".into()), parent, ..Track::default() });
        for &(time, stack) in taken {
            let name = Some(trace.spans.len() as u64 + u64::from(samples.stacks.key(stack).0) + 1);
            writer.event(time, Event { kind: INSTANT, track, name, categories: vec![SAMPLE], ..Event::default() });
        }
    }
    for ((space, pid), levels) in &trace.levels {
        let name = if space.is_empty() { "Resident memory".to_owned() } else { format!("Kokkos {space}") };
        let (parent, counter) = (Some(writer.track(*pid, None)), Some(Counter { unit: UNIT_BYTES }));
        let track = writer.new_track(Track { name: Some(name), parent, counter, ..Track::default() });
        for level in levels {
            writer.event(level.time_ns, Event { kind: COUNTER, track, value: Some(level.bytes), ..Event::default() });
        }
    }
    opencl::write(&mut writer, &profile.opencl, (trace.spans.len() + samples.functions.len()) as u64 + 1);
    writer.bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slice_that_outlasts_the_one_around_it_gets_a_layer_of_its_own() {
        let slices = [(0, 1, 2), (1, 0, 5), (2, 3, 9), (3, 5, 6)].map(|(span, start_ns, end_ns)| Slice {
            span,
            start_ns,
            end_ns,
        });
        let spans: Vec<Vec<u32>> =
            layers(&slices).iter().map(|layer| layer.iter().map(|slice| slice.span).collect()).collect();
        assert_eq!(spans, [vec![1, 0, 3], vec![2]]);
    }
}
