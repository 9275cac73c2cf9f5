//! The OpenCL tracks of a Perfetto trace: calls under each thread, and commands for each queue. A flow arrow leads from
//! each enqueueing call to its command.

use std::collections::BTreeMap;

use super::{OPENCL_CATEGORY, Writer, layers, schema::*};
use crate::profile::{opencl::OpenCl, trace::Slice};

/// The most commands that an out-of-order queue is shown to run at once.
const MAX_TRACKS_PER_QUEUE: usize = 64;

/// Writes the OpenCL tracks. `first_name_id` is the id under which the trace has interned `opencl.names[0]`.
pub fn write(writer: &mut Writer, opencl: &OpenCl, first_name_id: u64) {
    let begin = |name: u32| Event::begin(first_name_id + u64::from(name), OPENCL_CATEGORY);
    let commands = opencl.commands_by_start();
    // The flow id of each command, by the process, thread and time of its enqueueing. A flow id is the command's index
    // plus one.
    let mut launches: BTreeMap<(u32, u32, u64), u64> = BTreeMap::new();
    // For each queue, the id of each of its tracks and the end of the last command on that track.
    let mut queue_tracks: Vec<Vec<(u64, u64)>> = vec![Vec::new(); opencl.queues.len()];
    for (flow, command) in (1..).zip(commands) {
        let (queue, queue_tracks) = (&opencl.queues[command.queue as usize], &mut queue_tracks[command.queue as usize]);
        launches.insert((queue.pid, command.tid, command.launch_ns), flow);
        let may_overlap = queue_tracks.is_empty() || (queue.out_of_order && queue_tracks.len() < MAX_TRACKS_PER_QUEUE);
        if may_overlap && queue_tracks.iter().all(|&(_, end)| end > command.start_ns) {
            let name = Some(format!("OpenCL queue {} on {}", queue.id + 1, queue.device));
            let parent = Some(writer.track(queue.pid, None));
            queue_tracks.push((writer.new_track(Track { name, parent, ..Track::default() }), 0));
        }
        // The offset between the device's clock and the host's is a changing estimate, so consecutive commands may seem
        // to overlap a little. The later command is then moved to the end of the earlier.
        let Some((track, end)) = queue_tracks.iter_mut().min_by_key(|(_, end)| command.start_ns.max(*end)) else {
            continue;
        };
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
