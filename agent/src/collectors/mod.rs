//! Collectors turn a recording's events into records. They know neither each other nor gRPC.

mod bench;
mod causal;
mod kokkos;
mod memory;
mod opencl;
mod sample;
mod spans;
mod trace;

use std::rc::Rc;

use libc::user_regs_struct;
use rprofd_proto::v1::RecordRequest;
use rprofd_shared::{
    event::{Block, Bound, Call, Declared, Edge, Hit, Kokkos, OpenCl, Snapshot, Touch},
    probe::Key,
};

pub use self::{bench::complete, memory::choose_source as choose_memory_source, sample::periods as sampling_periods};
use crate::{
    error::{Error, Result},
    kernel::Sample,
    parser::Module,
    recording::Context,
    tracer::Held,
};

/// Entries in any one list of a request.
const MAX_LISTED: usize = 100;
const MILLISECOND: u64 = 1_000_000;
const SECOND: u64 = 1000 * MILLISECOND;

pub enum Event<'a> {
    Sample(&'a Sample),
    /// A sample was dropped because its stack could not be walked yet.
    UnsoundSample,
    Hit(&'a Hit),
    Kokkos(&'a Kokkos),
    Call(&'a Call),
    OpenCl(&'a OpenCl),
    Bound(Bound),
    Touch(&'a Touch),
    Snapshot(&'a Snapshot),
    Block(&'a Block),
    Declared(&'a Declared),
    Edge(Edge),
    /// A program named a mark that it had not named before.
    NewKey(Key),
    /// A module, with its number, that no target had mapped before.
    Module(u32, &'a Rc<Module>),
    /// The client's launcher started this process. It has not run yet.
    Launched(u32),
    /// This process has joined, or has mapped other code than before.
    Remapped(u32),
    /// The program of this process has ended, by an exit or an exec. All its events have been handled.
    Left(u32),
    Exited {
        pid: u32,
        has_failed: bool,
    },
}

pub enum Next {
    /// Call again by this time.
    At(u64),
    /// The recording has its answer.
    Settled,
}

/// What a collector does with a thread that is held.
pub enum Diversion {
    /// It goes on with these registers.
    To(Box<user_regs_struct>),
    /// The collector will release it.
    Keep,
}

pub trait Collector {
    /// The targets are attached, and their modules have been announced.
    fn start(&mut self, _: &mut Context) -> Result<()> {
        Ok(())
    }
    fn handle(&mut self, context: &mut Context, event: &Event) -> Result<()>;
    /// Called after each batch of events.
    fn advance(&mut self, _: &mut Context) -> Result<Next> {
        Ok(Next::At(u64::MAX))
    }
    /// Sends what has gathered. Called every second.
    fn send(&mut self, _: &mut Context) {}
    fn divert(&mut self, _: &mut Context, _: &Held) -> Option<Diversion> {
        None
    }
    /// The recording is over. The events that are on their way still arrive before [`Self::finish`].
    fn stop(&mut self, _: &mut Context) {}
    fn finish(&mut self, context: &mut Context) -> Result<()>;
}

/// The collectors that `request` asks for. No target is attached yet.
pub fn for_request(request: &RecordRequest, context: &mut Context) -> Result<Vec<Box<dyn Collector>>> {
    // Those that name points come before those that serve them. OpenCL takes only the threads that it has asked for,
    // and Kokkos any. The call tree is sent once the others have closed theirs.
    let all = [
        bench::for_request,
        causal::for_request,
        sample::for_request,
        trace::for_request,
        opencl::for_request,
        kokkos::for_request,
        memory::for_request,
        spans::for_request,
    ];
    let collectors = all.iter().filter_map(|make| make(request, context).transpose()).collect::<Result<Vec<_>>>()?;
    if collectors.is_empty() {
        Err(Error::Invalid("the request names no collector".to_owned()))
    } else {
        Ok(collectors)
    }
}

/// Takes, for each of several names that the user gave, why it was not found, if it was not. It is an error if none
/// was found; otherwise the rest are enough to go on with.
fn require_some(context: &mut Context, absences: Vec<Option<String>>) -> Result<()> {
    match absences.first() {
        Some(Some(first)) if absences.iter().all(Option::is_some) => Err(Error::NotFound(first.clone())),
        _ => {
            absences.into_iter().flatten().for_each(|absence| context.warn("not_found", absence));
            Ok(())
        }
    }
}

/// A text of a target, which ends at a zero.
fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}
