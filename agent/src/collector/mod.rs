//! What a collector is, and what it has to work with. The collectors themselves are in [`crate::collectors`].
//!
//! A collector is built from a [`Setup`], where it states what it needs and takes the handles that it wants. From then
//! on the recording calls it with a [`Context`].

mod offers;
mod setup;

use std::rc::Rc;

use rprofd_proto::v1::RecordRequest;

pub use self::{
    offers::{Offer, OfferKind, Offerer, Offers},
    setup::Setup,
};
use crate::{
    error::{Error, Result},
    inject::HelperEvent,
    kernel::{RawEvent, Sample},
    output::Sink,
    parser::Module,
    probes::{Probes, spec::Scheme},
    target::{CodeChange, Targets},
    tracer::Held,
    waits::WaitBatch,
};

/// The most entries in any one list of a request.
pub const MAX_LISTED: usize = 100;

/// A collector's entry in the registry. No collector may depend on its position there.
pub struct CollectorType {
    /// Adds to a request whatever this collector's options imply. All collectors do so before any is built.
    pub complete_request: fn(&mut RecordRequest) -> Result<()>,
    /// The points and selections that this collector's options name, as the user wrote them.
    pub named_code: fn(&RecordRequest) -> Vec<&str>,
    /// The prefix by which users name the events of this collector's runtime as points or selections.
    pub scheme: Option<&'static Scheme>,
    /// What the collector offers as candidates for causal experiments.
    pub offers: Option<&'static OfferKind>,
    /// Builds the collector, if the request needs it. No target is attached yet.
    pub build: Build,
}

type Build = fn(&mut Setup) -> Result<Option<Box<dyn Collector>>>;

impl CollectorType {
    /// The entry of a collector that only has to be built.
    pub const fn new(build: Build) -> Self {
        Self { complete_request: |_| Ok(()), named_code: |_| Vec::new(), scheme: None, offers: None, build }
    }
}

pub trait Collector {
    /// Called once the targets are attached, and their modules have been announced.
    fn start(&mut self, _: &mut Context) -> Result<()> {
        Ok(())
    }

    fn handle(&mut self, context: &mut Context, event: &Event) -> Result<()>;

    /// Does what is due by now. Called after each batch of events, and by the time that the last call returned.
    fn advance(&mut self, _: &mut Context) -> Result<Next> {
        Ok(Next::IDLE)
    }

    /// Called when the recording is over. The events that are on their way still arrive before [`Self::finish`].
    fn stop(&mut self, _: &mut Context) {}

    /// Closes whatever is still open, after the last event.
    fn finish(&mut self, _: &mut Context) -> Result<()> {
        Ok(())
    }

    /// Sends the data that has gathered. Called every second, and once more after every collector has finished.
    fn flush(&mut self, _: &mut Context) {}
}

pub enum Event<'a> {
    Sample(&'a Sample<'a>),
    /// A sample was dropped because its stack ran through a module that had no unwind rows yet.
    SampleDropped,
    /// The waits that have ended since the last such event, if any collector needs waits.
    Waits(&'a WaitBatch),
    /// Any other event of the eBPF programs. A collector decodes the types that it knows.
    Kernel(RawEvent<'a>),
    /// An event that a helper has written to its ring. These events and those of the probes come in the order of time.
    Helper(&'a HelperEvent),
    /// The helper with this [role](HelperEvent::role) has overwritten events that had not been read. They are counted.
    HelperEventsLost {
        pid: u32,
        role: u8,
    },
    /// A module, with its id, that no target had mapped before.
    NewModule(u32, &'a Rc<Module>),
    /// Generated code has got a name, has moved, or has been replaced.
    GeneratedCodeChanged(&'a [CodeChange]),
    /// The client's launcher has started this process, which has not run yet.
    Launched(u32),
    /// This process has joined the recording, or has mapped other code than before.
    MappingsChanged(u32),
    /// A thread is held for the injection of a helper. The collector whose role is the [reason](Held::reason) acts on
    /// it. The thread goes on when the last clone of the `Held` is dropped.
    HeldForInjection(&'a Held),
    /// The program of this process has ended, by an exit or an exec. All its events have been handled.
    ProgramEnded(u32),
    Exited {
        pid: u32,
        /// When the last thread exited.
        time: u64,
        has_failed: bool,
    },
}

pub enum Next {
    /// Call [`Collector::advance`] again by this time.
    At(u64),
    /// The recording has its answer, and is to end.
    Settled,
}

impl Next {
    /// Nothing is due at any particular time.
    pub const IDLE: Self = Self::At(u64::MAX);
}

/// What every collector has while it runs. Code that needs only one part takes only that part.
pub struct Context<'a> {
    pub targets: &'a Targets,
    pub status: &'a Status,
    pub probes: &'a mut Probes,
    pub sink: &'a mut Sink,
}

impl Context<'_> {
    /// Attaches the probes that were added. The recording does this by itself before it next waits.
    pub fn attach_probes(&mut self) {
        self.probes.attach(self.targets, self.sink);
    }
}

/// How far a recording has come. Times are by [`crate::time::now`].
pub struct Status {
    /// Whether the targets are being launched, so that a name which matches no code yet is no error.
    pub is_launching: bool,
    pub started_at: u64,
    /// Every event up to this time has been handled.
    pub handled_until: u64,
    /// The total time for which targets have been held while the recording read their code and placed probes.
    pub held_ns: u64,
    /// Whether the ring buffer has overflowed, so that some events never arrived.
    pub has_lost_events: bool,
}

/// Fails if none of several names that the user gave was found, and otherwise warns of each that was not.
/// `reasons_not_found` has an entry for each name, which is `None` if that name was found.
pub fn require_any_found(sink: &mut Sink, reasons_not_found: Vec<Option<String>>) -> Result<()> {
    if let Some(Some(first)) = reasons_not_found.first()
        && reasons_not_found.iter().all(Option::is_some)
    {
        return Err(Error::NotFound(first.clone()));
    }
    reasons_not_found.into_iter().flatten().for_each(|reason| sink.warn("not_found", reason));
    Ok(())
}

/// Decodes a C string from a target, which ends at its first zero.
pub fn c_string(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}
