//! OpenCL: a track of calls under each thread, and one of commands for each queue, with a flow from the one to the other.

use std::collections::BTreeMap;

use super::{OPENCL, Writer, layers, schema::*};
use crate::profile::{opencl::OpenCl, trace::Slice};

/// The commands that a queue is shown to run at once.
const MAX_LANES: usize = 64;

/// The name numbered zero has the id `first_name`.
pub fn write(writer: &mut Writer, opencl: &OpenCl, first_name: u64) {
    let begin = |name: u32| Event::begin(first_name + u64::from(name), OPENCL);
    let commands = opencl.listed();
    // By process, thread and time. A flow has the index of its command, plus one.
    let mut launches: BTreeMap<(u32, u32, u64), u64> = BTreeMap::new();
    // By queue, its tracks, each with the end of its last command.
    let mut lanes: Vec<Vec<(u64, u64)>> = vec![Vec::new(); opencl.queues.len()];
    for (flow, command) in (1..).zip(commands) {
        let (queue, lanes) = (&opencl.queues[command.queue as usize], &mut lanes[command.queue as usize]);
        launches.insert((queue.pid, command.tid, command.launch_ns), flow);
        let may_overlap = lanes.is_empty() || (queue.out_of_order && lanes.len() < MAX_LANES);
        if may_overlap && lanes.iter().all(|&(_, end)| end > command.start_ns) {
            let name = Some(format!("OpenCL queue {} on {}", queue.id + 1, queue.device));
            let parent = Some(writer.track(queue.pid, None));
            lanes.push((writer.new_track(Track { name, parent, ..Track::default() }), 0));
        }
        // The shift between the clocks is an estimate that changes, so neighbours may seem to overlap a little.
        let Some((track, end)) = lanes.iter_mut().min_by_key(|(_, end)| command.start_ns.max(*end)) else { continue };
        let start = command.start_ns.max(*end);
        *end = start.saturating_add(command.duration_ns);
        writer.event(start, Event { track: *track, ending_flows: vec![flow], ..begin(command.name) });
        writer.event(*end, Event { kind: SLICE_END, track: *track, ..Event::default() });
    }
    for (&(pid, tid), calls) in &opencl.threads {
        let parent = Some(writer.track(pid, Some(tid.into())));
        for calls in layers(calls) {
            let track = writer.new_track(Track { name: Some("OpenCL calls".into()), parent, ..Track::default() });
            writer.slices(track, calls, |Slice { span, start_ns, end_ns }| {
                let enqueues = opencl.names[span as usize].name.starts_with("clEnqueue");
                let launch = launches.range((pid, tid, start_ns)..=(pid, tid, end_ns)).next().filter(|_| enqueues);
                Event { flows: launch.map(|(_, &flow)| flow).into_iter().collect(), ..begin(span) }
            });
        }
    }
}
