//! Collectors turn a recording's events into records. They know neither each other nor gRPC.

mod causal;

use std::rc::Rc;

use rprofd_code::Module;
use rprofd_proto::v1::RecordRequest;
use rprofd_shared::{event::Edge, probe::Key};

use crate::{
    error::{Error, Result},
    kernel::Sample,
    recording::Context,
};

pub enum Event<'a> {
    Sample(&'a Sample),
    Edge(Edge),
    /// A program named a mark that it had not named before.
    NewKey(Key),
    /// A module, with its number, that no target had mapped before.
    Module(u32, &'a Rc<Module>),
    /// The client's launcher started this process. It has not run yet.
    Launched(u32),
    Exited(u32),
}

pub enum Next {
    /// Call again by this time.
    At(u64),
    /// The recording has its answer.
    Settled,
}

pub trait Collector {
    /// The targets are attached, and their modules have been announced.
    fn start(&mut self, context: &mut Context) -> Result<()>;
    fn handle(&mut self, context: &mut Context, event: &Event) -> Result<()>;
    /// Called after each batch of events.
    fn advance(&mut self, context: &mut Context) -> Result<Next>;
    fn finish(&mut self, context: &mut Context) -> Result<()>;
}

/// The collectors that `request` asks for. No target is attached yet.
pub fn for_request(request: &RecordRequest, context: &mut Context) -> Result<Vec<Box<dyn Collector>>> {
    let collectors: Vec<_> = [causal::for_request(request, context)?].into_iter().flatten().collect();
    if collectors.is_empty() {
        Err(Error::Invalid("the request names no collector".to_owned()))
    } else {
        Ok(collectors)
    }
}
