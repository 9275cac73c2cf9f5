//! All that a collector has to work with: the targets, the kernel's programs, and the stream of records.

use std::sync::Arc;

use rprofd_proto::v1::Warning;

use super::{Handle, Members, runs::Runs, sink::Sink};
use crate::{
    error::{Error, Result},
    kernel::Kernel,
    probes::Probes,
    spans::Spans,
    target::Library,
    tracer::Tracer,
    trust::Caller,
};

/// The fields are dropped in this order: probes first, then the hold on the targets, then the programs.
pub struct Context {
    pub probes: Probes,
    pub tracer: Tracer,
    pub kernel: Kernel,
    pub library: Library,
    pub members: Members,
    pub sink: Sink,
    /// The call tree that functions, loops and Kokkos share.
    pub spans: Spans,
    pub runs: Runs,
    /// How long targets have waited for the recording to read their code and place probes.
    pub held_ns: u64,
    pub caller: Arc<Caller>,
    pub handle: Arc<Handle>,
    /// It ends the recording: some probes are missing, and counts without them would be wrong.
    pub failure: Option<Error>,
    /// When the recording began, by [`crate::sys::now`].
    pub started_at: u64,
    /// Every event up to this time has been handled.
    pub heard_until: u64,
    /// Whether code is still to come, so that a name which matches nothing yet is no error.
    pub launching: bool,
}

impl Context {
    pub fn warn(&mut self, kind: &str, message: impl Into<String>) {
        self.sink.warn(Warning::new(kind, message));
    }

    pub fn note_unsampled(&mut self, error: &std::io::Error) {
        self.sink.lose("threads_unsampled");
        self.warn("threads_unsampled", format!("some threads cannot be sampled: {error}"));
    }

    /// Brings the probes in place up to date. The recording does this by itself before it next waits.
    pub fn attach_probes(&mut self) {
        match self.probes.attach(&self.kernel, &self.library, &self.members, &self.caller.account) {
            Ok(warnings) => warnings.into_iter().for_each(|warning| self.sink.warn(warning)),
            Err(error) => self.failure = Some(error),
        }
    }

    /// Gives the sampler the unwind rows of a module.
    pub fn teach_unwinding(&mut self, module: u32) -> Result<()> {
        let warning = self.members.teach_unwinding(&mut self.kernel, &self.library, module)?;
        warning.into_iter().for_each(|warning| self.sink.warn(warning));
        Ok(())
    }

    /// Sends what has gone wrong since the last call.
    pub fn report_trouble(&mut self) {
        self.library.take_warnings().into_iter().for_each(|warning| self.sink.warn(warning));
        let counters = &self.kernel.control.counters;
        self.sink.report_losses([
            ("ring_full", counters.ring_full.get()),
            ("thread_table_full", counters.threads_full.get()),
        ]);
    }
}
