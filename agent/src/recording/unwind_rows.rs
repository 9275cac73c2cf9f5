//! Gives the stack walk the unwind rows of each module. Making the rows of a large module takes most of a second, so
//! modules wait in a queue, behind the threads that are held.

use std::collections::{BTreeSet, VecDeque};

use super::Recording;
use crate::error::Result;

#[derive(Default)]
pub struct UnwindQueue {
    /// The ids of modules, the most urgent first. A module may be here twice.
    modules: VecDeque<u32>,
    /// The modules that have got their rows since the last batch of events. That batch's stacks were walked without them.
    pub just_loaded: BTreeSet<u32>,
}

impl UnwindQueue {
    /// Adds a module that a stack may reach later.
    pub fn push(&mut self, module: u32) {
        self.modules.push_back(module);
    }

    /// Adds a module that a stack has reached.
    pub fn push_urgent(&mut self, module: u32) {
        if self.modules.front() != Some(&module) {
            self.modules.push_front(module);
        }
    }
}

impl Recording {
    /// Loads the rows of the next module in the queue, and tells whether there was one.
    pub(super) fn load_next_unwind_rows(&mut self) -> Result<bool> {
        let mut queued = std::iter::from_fn(|| self.unwind_queue.modules.pop_front());
        let Some(module) = queued.find(|&module| !self.targets.members.can_unwind(module)) else { return Ok(false) };
        if let Some(warning) = self.targets.members.load_unwind_rows(&self.targets.modules, module)? {
            self.sink.send_warning(warning);
        }
        self.unwind_queue.just_loaded.insert(module);
        Ok(true)
    }

    /// Empties the queue, while the targets are not being sampled yet or are held.
    pub(super) fn load_all_unwind_rows(&mut self) -> Result<()> {
        let loaded_earlier = std::mem::take(&mut self.unwind_queue.just_loaded);
        while self.load_next_unwind_rows()? {}
        self.unwind_queue.just_loaded = loaded_earlier;
        Ok(())
    }
}
