//! Keeps the names of generated code up to date for the collectors, and warns of a runtime whose code has none.

use rprofd_shared::address::ModuleAddress;

use super::Recording;
use crate::{collector::Event, error::Result, kernel::Sample, target::MAX_GENERATED_NAME_BYTES};

impl Recording {
    /// Reads the perf maps and jitdump files that the processes have at the start, so that their names can be selected.
    pub(super) fn read_symbol_files(&mut self) -> Result<()> {
        self.pids().into_iter().try_for_each(|pid| self.refresh_generated_code(pid, &[]))
    }

    /// Finds the names of the generated code on the stack of `sample`, before the collectors get the sample.
    pub(super) fn name_generated_code(&mut self, sample: &Sample) -> Result<()> {
        if sample.frames.iter().any(|frame| frame.generated_address().is_some()) {
            self.refresh_generated_code(sample.pid, sample.frames)?;
        }
        self.targets.members.count_sample(sample.pid, sample.frames);
        Ok(())
    }

    /// Finds the names of the generated code on the new stacks of waits.
    pub(super) fn name_generated_code_of_waits(&mut self) -> Result<()> {
        let Some((stacks, symbols)) = self.waits.as_mut().map(|waits| waits.take_unnamed_code()) else { return Ok(()) };
        for (pid, frames) in stacks {
            self.refresh_generated_code(pid, &frames)?;
            symbols.remember_generated_code(&self.targets, pid, &frames);
        }
        Ok(())
    }

    fn refresh_generated_code(&mut self, pid: u32, frames: &[ModuleAddress]) -> Result<()> {
        let (members, modules) = (&mut self.targets.members, &mut self.targets.modules);
        let changes = members.refresh_generated_code(modules, pid, frames, self.batch_count);
        if changes.is_empty() {
            return Ok(());
        }
        if members.room_for_generated_names() == 0 {
            let limit = MAX_GENERATED_NAME_BYTES >> 20;
            let message = format!("the names of generated code take over {limit} MiB; further code has no name");
            self.sink.warn("too_many_functions", message);
        }
        self.dispatch(&Event::GeneratedCodeChanged(&changes))
    }

    pub(super) fn warn_of_unnamed_runtime(&mut self, pid: u32) {
        let warnings = self.targets.members.get(pid).map(|member| member.coverage.warnings(pid, &member.generated));
        warnings.into_iter().flatten().for_each(|warning| self.sink.send_warning(warning));
    }

    pub(super) fn warn_of_unnamed_runtimes(&mut self) {
        self.pids().into_iter().for_each(|pid| self.warn_of_unnamed_runtime(pid));
    }

    fn pids(&self) -> Vec<u32> {
        self.targets.members.processes().map(|process| process.pid).collect()
    }
}
