//! A Perfetto trace. Each thread has a track, with spans as slices and samples as instant events. Each process has
//! counter tracks for its memory use.

mod off_cpu;
mod opencl;
mod schema;

use std::{cmp::Reverse, collections::HashMap};

use self::schema::*;
use super::{Format, Renderer, require_data};
use crate::profile::{Profile, Retention, trace::Slice};

pub const FORMAT: Format = Format {
    name: "perfetto",
    help: "A timeline for the viewer of Perfetto",
    retention: Retention {
        device_timeline: true,
        wait_timeline: true,
        span_timeline: true,
        sample_times: true,
        ..Retention::TOTALS
    },
    check,
    renderer: Renderer::File(|profile| Ok(render(profile))),
};

/// The most tracks for one thread's slices. Slices that overlap without nesting need separate tracks.
const MAX_LAYERS: usize = 8;
/// The event categories. A category's id is its index plus one, and the first three follow the order of `span::Kind`.
const CATEGORIES: [&str; 6] = ["function", "loop", "kokkos", "sample", "opencl", "wait"];
const SAMPLE_CATEGORY: u64 = 4;
const OPENCL_CATEGORY: u64 = 5;
const WAIT_CATEGORY: u64 = 6;

fn check(profile: &Profile) -> anyhow::Result<()> {
    let has_events = profile.has_stacks() || profile.has_collector("opencl");
    require_data(has_events, "--off-cpu, --sample, --trace, --kokkos or --opencl")
}

/// Encodes the packets of a trace, and hands out track ids.
struct Writer {
    bytes: Vec<u8>,
    track_count: u64,
    /// The names of the processes that have no track yet.
    names: HashMap<u32, String>,
    /// The id of the track of each (process, thread). A thread of `None` stands for the process's own track.
    track_ids: HashMap<(u32, Option<u64>), u64>,
}

impl Writer {
    fn write(&mut self, packet: Packet) {
        prost::encoding::message::encode(PACKET_FIELD, &Packet { sequence: 1, ..packet }, &mut self.bytes);
    }

    fn event(&mut self, time: u64, event: Event) {
        self.write(Packet { timestamp: Some(time), event: Some(event), flags: NEEDS_STATE, ..Packet::default() });
    }

    /// Writes `slices`, which must be sorted by start and must nest. `begin` returns the event that opens a slice.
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
        self.track_count += 1;
        self.write(Packet { track: Some(Track { id: self.track_count, ..track }), ..Packet::default() });
        self.track_count
    }

    /// Returns the id of the track of a thread, goroutine or process, and declares the track on first use.
    fn track(&mut self, pid: u32, thread: Option<u64>) -> u64 {
        if let Some(&track_ids) = self.track_ids.get(&(pid, thread)) {
            return track_ids;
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
        self.track_ids.insert((pid, thread), id);
        id
    }
}

/// Divides slices into layers, such that the slices of each layer nest. A layer is sorted by start, with an outer slice
/// before the slices inside it. A slice that fits no layer is shortened to fit the last.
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

fn render(profile: &Profile) -> Vec<u8> {
    let (samples, trace) = (&profile.samples, &profile.trace);
    let name = |process: &rprofd_proto::v1::Process| {
        let host = if process.host.is_empty() { String::new() } else { format!(" on {}", process.host) };
        (process.pid, process.rank.map_or(String::new(), |rank| format!("rank {rank}: ")) + &process.command + &host)
    };
    let names = profile.processes.iter().map(name).collect();
    let mut writer = Writer { bytes: Vec::new(), track_count: 0, names, track_ids: HashMap::new() };

    // Event names are numbered from one: first the spans, then the sampled functions, the OpenCL names and the waits.
    let numbered = |(id, text): (u64, &str)| Name { id, text: text.to_owned() };
    let names =
        trace.spans.iter().map(|span| &*span.label).chain(samples.functions.iter().map(|function| &*function.name));
    let names = names.chain(profile.opencl.names.iter().map(|name| &*name.name));
    let (first_wait_name, wait_names) = (names.clone().count() as u64 + 1, off_cpu::names(&profile.off_cpu));
    let names = names.chain(wait_names.iter().map(String::as_str));
    let interned = Interned {
        categories: (1..).zip(CATEGORIES).map(numbered).collect(),
        names: (1..).zip(names).map(numbered).collect(),
    };
    writer.write(Packet { interned: Some(interned), flags: STATE_CLEARED, ..Packet::default() });

    for (&(pid, thread), slices) in &trace.timelines {
        let thread_track = writer.track(pid, Some(thread));
        for (layer, slices) in layers(slices).into_iter().enumerate() {
            let overlapping =
                || Track { name: Some("overlapping".into()), parent: Some(thread_track), ..Track::default() };
            let track = if layer == 0 { thread_track } else { writer.new_track(overlapping()) };
            writer.slices(track, slices, |Slice { span, .. }| {
                Event::begin(u64::from(span) + 1, trace.spans[span as usize].kind() as u64 + 1)
            });
        }
    }
    for (&(pid, tid), thread_samples) in &samples.threads {
        let parent = Some(writer.track(pid, Some(tid.into())));
        let track = writer.new_track(Track { name: Some("samples".into()), parent, ..Track::default() });
        for &(time, stack) in thread_samples {
            let name = Some(trace.spans.len() as u64 + u64::from(samples.stacks.key(stack).0) + 1);
            writer.event(
                time,
                Event { kind: INSTANT, track, name, categories: vec![SAMPLE_CATEGORY], ..Event::default() },
            );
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
    off_cpu::write(&mut writer, &profile.off_cpu, first_wait_name);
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
