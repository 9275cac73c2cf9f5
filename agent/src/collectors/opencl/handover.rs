//! Hands the timing of calls over from the probes to the helper, which takes no trap. A process keeps its probes until
//! its helper has shown that it sees the commands, so a hook that the loader bypasses is noticed.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    output::Sink,
    probes::{Group, Probes},
    process::describe,
};

/// The helper must have seen this many commands, and missed none, before the probes leave.
const COMMANDS_BEFORE_HANDOVER: u64 = 8;

/// What is known of the helper in one process.
#[derive(Default)]
struct Coverage {
    /// When the helper last hooked a driver, or zero.
    hooked_at: u64,
    has_all_drivers: bool,
    /// Whether the process has OpenCL's entry points in several modules, whose drivers may differ.
    has_several_loaders: bool,
    commands: u64,
    has_missed_commands: bool,
    /// Whether the helper is known to miss events for another reason, which has been reported.
    has_known_gaps: bool,
}

impl Coverage {
    fn needs_probes(&self) -> bool {
        !self.has_all_drivers
            || self.has_several_loaders
            || self.has_missed_commands
            || self.commands < COMMANDS_BEFORE_HANDOVER
    }
}

pub struct Handover {
    /// The probes on the functions that the helper hooks.
    pub probes: Group,
    processes: BTreeMap<u32, Coverage>,
    /// The processes that are to have the probes.
    probed: BTreeSet<u32>,
    /// Whether any process has had a command that passed no helper.
    pub has_unseen_commands: bool,
}

fn warn_of_bypass(sink: &mut Sink, pid: u32) {
    let message = format!(
        "{} has commands that its ICD loader does not pass through the helper's hooks, so they have no device times",
        describe(pid)
    );
    sink.warn("no_helper", message);
}

impl Handover {
    pub fn new(probes: &mut Probes) -> Self {
        Self {
            probes: probes.new_group(),
            processes: BTreeMap::new(),
            probed: BTreeSet::new(),
            has_unseen_commands: false,
        }
    }

    fn change(&mut self, probes: &mut Probes, pid: u32, change: impl FnOnce(&mut Coverage)) {
        let coverage = self.processes.entry(pid).or_default();
        change(coverage);
        if if coverage.needs_probes() { self.probed.insert(pid) } else { self.probed.remove(&pid) } {
            probes.restrict(self.probes, self.probed.clone());
        }
    }

    /// Notes how many modules of a process have the entry points of OpenCL.
    pub fn set_loader_count(&mut self, probes: &mut Probes, pid: u32, count: usize) {
        if count > 0 {
            self.change(probes, pid, |coverage| coverage.has_several_loaders = count > 1);
        }
    }

    /// Notes that the helper has hooked a driver at `time`.
    pub fn note_hook(&mut self, probes: &mut Probes, pid: u32, time: u64, has_all_drivers: bool) {
        self.change(probes, pid, |coverage| (coverage.hooked_at, coverage.has_all_drivers) = (time, has_all_drivers));
    }

    pub fn note_command_of_helper(&mut self, probes: &mut Probes, pid: u32) {
        self.change(probes, pid, |coverage| coverage.commands += 1);
    }

    /// Notes that the helper's events of a process are incomplete, for a reason that has been reported.
    pub fn note_known_gap(&mut self, pid: u32) {
        self.processes.entry(pid).or_default().has_known_gaps = true;
    }

    /// Notes a command that only the probes have seen, in a call that began at `time`.
    pub fn note_missed_command(&mut self, probes: &mut Probes, sink: &mut Sink, pid: u32, time: u64) {
        let mut is_unseen = false;
        self.change(probes, pid, |coverage| {
            if !coverage.has_known_gaps {
                is_unseen = true;
                sink.count_loss("opencl_untimed");
                if (1..time).contains(&coverage.hooked_at)
                    && !std::mem::replace(&mut coverage.has_missed_commands, true)
                {
                    warn_of_bypass(sink, pid);
                }
            }
        });
        self.has_unseen_commands |= is_unseen;
    }

    /// Warns of each helper that was in place before `time` and has seen no command. It was injected as one was enqueued.
    pub fn warn_of_idle_helpers(&mut self, sink: &mut Sink, time: u64) {
        for (&pid, coverage) in &mut self.processes {
            let is_idle = coverage.commands == 0 && (1..time).contains(&coverage.hooked_at) && !coverage.has_known_gaps;
            if is_idle && !std::mem::replace(&mut coverage.has_missed_commands, true) {
                warn_of_bypass(sink, pid);
                self.has_unseen_commands = true;
            }
        }
    }

    pub fn forget_process(&mut self, pid: u32) {
        self.processes.remove(&pid);
        self.probed.remove(&pid);
    }
}
