//! The waits in a Perfetto trace: a track under each thread, on which a wait is followed by its time in the run queue.
//! A flow arrow leads from each wake-up by a recorded thread to the woken thread.

use std::collections::BTreeMap;

use rprofd_proto::v1::off_cpu::Cause;

use super::{WAIT_CATEGORY, Writer, schema::*};
use crate::profile::off_cpu::OffCpu;

/// Flow ids of wake-ups count from here, above those of OpenCL.
const FIRST_FLOW: u64 = 1 << 40;

/// Returns the event names: for each kind of wait, its own and that of its wake-up. The run queue's name is the last.
pub fn names(off_cpu: &OffCpu) -> Vec<String> {
    let of_kinds = off_cpu.kinds.iter().flat_map(|kind| {
        let (idle, cause) = (if kind.wait.idle { "idle " } else { "" }, kind.wait.cause().name());
        let waker = off_cpu.waker_name(kind).unwrap_or_default();
        [format!("{idle}{cause} in {}", off_cpu.function_name(kind.stack)), format!("wake-up by {waker}")]
    });
    of_kinds.chain((!off_cpu.kinds.is_empty()).then(|| Cause::RunQueue.name())).collect()
}

/// Writes the tracks. `first_name_id` is the id under which the trace has interned the first of [`names`].
pub fn write(writer: &mut Writer, off_cpu: &OffCpu, first_name_id: u64) {
    let name_id = |kind: u32| first_name_id + 2 * u64::from(kind);
    let mut tracks: BTreeMap<(&str, u32, u32), u64> = BTreeMap::new();
    let mut track_of = |writer: &mut Writer, name: &'static str, (pid, tid): (u32, u32)| {
        *tracks.entry((name, pid, tid)).or_insert_with(|| {
            let parent = Some(writer.track(pid, Some(tid.into())));
            writer.new_track(Track { name: Some(name.into()), parent, ..Track::default() })
        })
    };
    let (mut flow, title) = (FIRST_FLOW, if off_cpu.off_timeline() == 0 { "waits" } else { "waits (not all)" });
    for (&thread, intervals) in &off_cpu.timelines {
        let (track, mut previous_end) = (track_of(writer, title, thread), 0);
        let mut slice = |writer: &mut Writer, start: u64, end: u64, begin: Event| {
            // With `--between`, a wait is drawn without its time outside the interval, and may seem to overlap the last.
            let start = start.max(previous_end);
            previous_end = end.max(start);
            writer.event(start, Event { track, ..begin });
            writer.event(previous_end, Event { kind: SLICE_END, track, ..Event::default() });
        };
        for interval in intervals {
            let begin = Event::begin(name_id(interval.kind), WAIT_CATEGORY);
            if off_cpu.kinds[interval.kind as usize].wait.cause() == Cause::RunQueue {
                slice(writer, interval.start_ns, interval.end_ns, begin);
                continue;
            }
            slice(writer, interval.start_ns, interval.woken_ns, begin);
            let mut queued = Event::begin(name_id(off_cpu.kinds.len() as u32), WAIT_CATEGORY);
            if let Some(waker) = interval.waker {
                flow += 1;
                let (track, wake_up) =
                    (track_of(writer, "wake-ups", waker), Event::begin(name_id(interval.kind) + 1, WAIT_CATEGORY));
                writer.event(interval.woken_ns, Event { kind: INSTANT, track, flows: vec![flow], ..wake_up });
                queued.ending_flows.push(flow);
            }
            if interval.end_ns > interval.woken_ns || interval.waker.is_some() {
                slice(writer, interval.woken_ns, interval.end_ns, queued);
            }
        }
    }
}
