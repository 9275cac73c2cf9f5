//! The inlined calls in the JavaScript that samples have run through in one process. The parser reads them from the
//! process's memory, once for each piece of code.

use std::ops::Range;

use rprofd_code::generated::{CodeEvent, GeneratedFunction, v8::Release};

use crate::{process::Process, target::ModuleCache};

/// The most pieces of code that are looked up for one batch of events. The others wait for a later sample.
const MAX_LOOKUPS: usize = 64;

pub struct V8Code {
    release: Release,
    batch: u64,
    lookups_in_batch: usize,
}

impl V8Code {
    pub fn new(release: Release) -> Self {
        Self { release, batch: 0, lookups_in_batch: 0 }
    }

    /// The stretches into which inlined calls divide the code of `function`, which are none if it has no such calls.
    /// `None` if the look-up is put off.
    pub fn divide(
        &mut self,
        process: &Process,
        modules: &mut ModuleCache,
        (addresses, function): (Range<u64>, &GeneratedFunction),
        batch: u64,
    ) -> Option<Vec<CodeEvent>> {
        if std::mem::replace(&mut self.batch, batch) != batch {
            self.lookups_in_batch = 0;
        }
        let is_javascript = function.frame.defined_at.is_some();
        self.lookups_in_batch += usize::from(is_javascript);
        if self.lookups_in_batch > MAX_LOOKUPS {
            return None;
        }
        let open_memory = || process.memory().ok().filter(|_| modules.caller().authorise(process).is_ok());
        let Some(memory) = is_javascript.then(open_memory).flatten() else { return Some(Vec::new()) };
        Some(modules.parser().read_inlined_calls(&memory, self.release, addresses, function).unwrap_or_else(|reason| {
            modules.report_problem(format!("a JavaScript function of process {}: {reason}", process.pid));
            Vec::new()
        }))
    }
}
