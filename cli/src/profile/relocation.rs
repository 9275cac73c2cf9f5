//! Moves the records of one host out of the way of the others', and onto their clock.

use rprofd_proto::v1::record::Kind;

/// No kernel gives a process a number this high.
const PIDS_OF_A_HOST: u32 = 1 << 22;
pub const MAX_HOSTS: u32 = 1000;

#[derive(Default)]
pub struct Relocation {
    /// Empty if there is no other.
    pub host: String,
    /// Among the hosts.
    pub index: u32,
    /// An id is multiplied by the first, and the second is added.
    pub ids: (u32, u32),
    pub shift_ns: u64,
}

impl Relocation {
    /// Zero stays, since it stands for none.
    fn ids<'a>(&self, ids: impl IntoIterator<Item = &'a mut u32>) {
        ids.into_iter()
            .filter(|id| **id != 0)
            .for_each(|id| *id = id.wrapping_mul(self.ids.0).wrapping_add(self.ids.1));
    }

    fn pids<'a>(&self, pids: impl IntoIterator<Item = &'a mut u32>) {
        pids.into_iter().for_each(|pid| *pid = pid.wrapping_add(self.index.wrapping_mul(PIDS_OF_A_HOST)));
    }

    fn times<'a>(&self, times: impl IntoIterator<Item = &'a mut u64>) {
        times.into_iter().for_each(|time| *time = time.saturating_add(self.shift_ns));
    }

    pub fn apply(&self, record: &mut Kind) {
        match record {
            _ if self.host.is_empty() => {}
            Kind::Finished(finished) => self.times([&mut finished.elapsed_ns]),
            Kind::Warning(warning) => warning.message = format!("{}: {}", self.host, warning.message),
            Kind::Process(process) => {
                self.pids([&mut process.pid]);
                process.host =
                    if process.host.is_empty() { self.host.clone() } else { std::mem::take(&mut process.host) };
            }
            Kind::Samples(samples) => {
                self.ids(samples.functions.iter_mut().map(|function| &mut function.id));
                self.ids(
                    samples.stacks.iter_mut().flat_map(|stack| [&mut stack.id, &mut stack.caller, &mut stack.function]),
                );
                for thread in &mut samples.threads {
                    self.pids([&mut thread.pid, &mut thread.tid]);
                    self.ids(&mut thread.stacks);
                    self.times(&mut thread.times_ns);
                }
            }
            Kind::Trace(trace) => {
                self.ids(trace.spans.iter_mut().map(|span| &mut span.id).chain(&mut trace.dropped));
                self.ids(trace.nodes.iter_mut().flat_map(|node| [&mut node.id, &mut node.parent, &mut node.span]));
                self.ids(trace.tallies.iter_mut().map(|tally| &mut tally.node));
                self.pids(trace.tallies.iter_mut().map(|tally| &mut tally.pid));
                self.pids(trace.levels.iter_mut().map(|level| &mut level.pid));
                self.times(trace.levels.iter_mut().map(|level| &mut level.time_ns));
                for timeline in &mut trace.timelines {
                    timeline.thread = timeline.thread.wrapping_add(u64::from(self.index) * u64::from(PIDS_OF_A_HOST));
                    self.pids([&mut timeline.pid]);
                    self.ids(&mut timeline.spans);
                    self.times(&mut timeline.starts_ns);
                }
            }
            Kind::Opencl(opencl) => {
                self.ids(opencl.names.iter_mut().map(|name| &mut name.id));
                self.ids(
                    opencl
                        .queues
                        .iter_mut()
                        .map(|queue| &mut queue.id)
                        .chain(opencl.calls.iter_mut().map(|calls| &mut calls.name)),
                );
                self.pids(opencl.queues.iter_mut().map(|queue| &mut queue.pid));
                for thread in &mut opencl.threads {
                    self.pids([&mut thread.pid, &mut thread.tid]);
                    self.ids(&mut thread.names);
                    self.times(&mut thread.starts_ns);
                }
                for commands in &mut opencl.commands {
                    self.pids(&mut commands.tids);
                    self.ids(commands.names.iter_mut().chain([&mut commands.queue]));
                    self.times(commands.launches_ns.iter_mut().chain(&mut commands.starts_ns));
                }
            }
            Kind::Memory(memory) => {
                self.ids(
                    memory
                        .objects
                        .iter_mut()
                        .map(|object| &mut object.id)
                        .chain(memory.codes.iter_mut().map(|code| &mut code.id)),
                );
                for sample in &mut memory.samples {
                    self.pids([&mut sample.pid, &mut sample.tid]);
                    self.ids([&mut sample.code, &mut sample.object]);
                    self.times([&mut sample.time_ns]);
                }
            }
            _ => {}
        }
    }
}
