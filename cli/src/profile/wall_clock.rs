//! The wall-clock profile: the stacks of the CPU samples and those of the waits, with their time in one unit.

use rprofd_proto::v1::off_cpu::Cause;

use super::{Profile, off_cpu::WaitKind};

/// The frame above the stacks of all idle waits, which keeps them apart.
const IDLE_FRAME: &str = "[idle]";

#[derive(Clone, Copy, Default)]
pub struct Frame<'a> {
    pub name: &'a str,
    pub module: &'a str,
    pub file: &'a str,
    pub line: u32,
}

/// The samples or the waits of one process at one stack.
pub struct WeightedStack<'a> {
    pub pid: u32,
    /// Innermost first. The innermost frame of a wait is its cause in brackets.
    pub frames: Vec<Frame<'a>>,
    pub count: u64,
    pub ns: u64,
    /// `None` for time on the CPU.
    pub wait: Option<&'a WaitKind>,
}

fn cause_frame(cause: Cause) -> Frame<'static> {
    let name = match cause {
        Cause::Other => "[other]",
        Cause::Lock => "[lock]",
        Cause::Disk => "[disk]",
        Cause::Socket => "[socket]",
        Cause::Pipe => "[pipe]",
        Cause::Sleep => "[sleep]",
        Cause::Poll => "[poll]",
        Cause::Child => "[child]",
        Cause::PageFault => "[page_fault]",
        Cause::RunQueue => "[run_queue]",
    };
    Frame { name, ..Frame::default() }
}

impl Profile {
    pub fn wall_clock_stacks(&self) -> impl Iterator<Item = WeightedStack<'_>> {
        let (samples, off_cpu) = (&self.samples, &self.off_cpu);
        let on_cpu = samples.weights.iter().map(move |(&(pid, stack), weight)| {
            let frame = |node: u32| {
                let function = samples.function(node);
                Frame {
                    name: &function.name,
                    module: &function.module,
                    file: &function.file,
                    line: samples.stacks.key(node).1,
                }
            };
            let frames = samples.stacks.path(Some(stack)).map(frame).collect();
            WeightedStack { pid, frames, count: weight.count, ns: weight.cpu_ns, wait: None }
        });
        let waiting = off_cpu.sums.iter().map(move |(&(kind, pid), sum)| {
            let frame = |node: u32| {
                let (function, line) = off_cpu.stacks.key(node);
                let function = &off_cpu.functions[function as usize];
                Frame { name: &function.name, module: &function.module, file: &function.file, line }
            };
            let kind = &off_cpu.kinds[kind as usize];
            let root = kind.wait.idle.then_some(Frame { name: IDLE_FRAME, ..Frame::default() });
            let frames = [cause_frame(kind.wait.cause())].into_iter().chain(off_cpu.stacks.path(kind.stack).map(frame));
            let frames = frames.chain(root).collect();
            WeightedStack { pid, frames, count: sum.count, ns: sum.total_ns, wait: Some(kind) }
        });
        on_cpu.chain(waiting)
    }
}
