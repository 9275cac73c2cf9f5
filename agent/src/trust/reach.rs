//! The processes that are known to be within a caller's reach, whatever sandbox the caller is in: those with a proof,
//! and those that were forked from such a process afterwards, since a sandbox is inherited and can never be left.
//!
//! Being a descendant is not enough. A process can fork a child and only then enter a sandbox, and as a subreaper it
//! can later adopt that child's offspring. A process therefore vouches for its future descendants only if it has no
//! descendant outside the set when it is added.

use std::collections::{HashMap, HashSet};

use crate::process::Process;

/// The number of entries at which those of exited processes are first removed.
const MIN_PRUNE_LEN: usize = 256;

/// A process id with the start time of the process, which tells it from a later process with the same id.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct ProcessKey {
    pid: u32,
    start_ticks: u64,
}

impl ProcessKey {
    pub fn of(process: &Process) -> Option<Self> {
        Some(Self { pid: process.pid, start_ticks: process.proc.stat().ok()?.starttime })
    }

    /// Returns the key of the process that has the id `pid` now, and the id of its parent.
    fn look_up(pid: u32) -> Option<(Self, u32)> {
        let stat = procfs::process::Process::new(pid as i32).ok()?.stat().ok()?;
        Some((Self { pid, start_ticks: stat.starttime }, stat.ppid as u32))
    }

    /// Returns the id of the parent, or `None` if the process has gone.
    fn parent_pid(self) -> Option<u32> {
        Self::look_up(self.pid).filter(|(key, _)| *key == self).map(|(_, parent)| parent)
    }

    fn parent(self) -> Option<Self> {
        let pid = self.parent_pid()?;
        let (parent, _) = Self::look_up(pid)?;
        // Had the parent exited and its id been reused meanwhile, the process would have another parent by now.
        (self.parent_pid()? == pid).then_some(parent)
    }

    /// Returns the ids of the children, or `None` if they cannot be listed, or if the process is the init of a PID
    /// namespace, which adopts orphans that do not descend from it.
    fn children(self) -> Option<Vec<u32>> {
        if Process::status_of(self.pid)?.nspid?.last() == Some(&1) {
            return None;
        }
        let mut children = Vec::new();
        for task in procfs::process::Process::new(self.pid as i32).ok()?.tasks().ok()? {
            children.extend(task.ok()?.children().ok()?);
        }
        self.parent_pid().map(|_| children)
    }
}

/// A set of processes within a caller's reach.
#[derive(Clone, Default)]
pub struct Reach {
    /// Each process in the set, and whether its descendants are in the set too.
    processes: HashMap<ProcessKey, bool>,
    len_after_pruning: usize,
}

impl Reach {
    /// Adds processes that are known to be within reach at this moment.
    pub fn add(&mut self, added: &[ProcessKey]) {
        let children: HashMap<u32, _> = added.iter().map(|key| (key.pid, key.children())).collect();
        let mut vouching: HashSet<u32> = children.keys().copied().collect();
        // Each pass removes the processes with a child that is outside the set or does not vouch for its own children.
        loop {
            let before = vouching.clone();
            vouching.retain(|pid| children[pid].as_ref().is_some_and(|all| all.iter().all(|pid| before.contains(pid))));
            if vouching.len() == before.len() {
                break;
            }
        }
        for key in added {
            *self.processes.entry(*key).or_default() |= vouching.contains(&key.pid);
        }
    }

    /// Returns whether `process` is within reach. A descendant is remembered, so it stays so when its parent exits.
    pub fn contains(&mut self, process: ProcessKey) -> bool {
        let mut ancestors = std::iter::successors(Some(process), |key| key.parent());
        if self.processes.is_empty() || !ancestors.any(|key| self.processes.get(&key) == Some(&true)) {
            return self.processes.contains_key(&process);
        }
        self.processes.insert(process, true);
        if self.processes.len() > MIN_PRUNE_LEN.max(2 * self.len_after_pruning) {
            self.processes.retain(|key, _| key.parent_pid().is_some());
            self.len_after_pruning = self.processes.len();
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use std::{
        io::{BufRead, BufReader, Write},
        process::{Child, Command, Stdio},
    };

    use super::*;

    /// Starts a shell that forks a child for each line of input. The children exit after the shell.
    fn forking_shell() -> Child {
        let script = "while read line; do (tail --pid=$$ -s 0.05 -f /dev/null) & echo $!; done";
        Command::new("sh").args(["-c", script]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap()
    }

    fn key(pid: u32) -> ProcessKey {
        ProcessKey::look_up(pid).unwrap().0
    }

    fn fork(shell: &mut Child) -> ProcessKey {
        let mut line = String::new();
        writeln!(shell.stdin.as_mut().unwrap()).unwrap();
        BufReader::new(shell.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        key(line.trim().parse().unwrap())
    }

    #[test]
    fn a_process_vouches_for_later_children_only_if_its_earlier_ones_are_in_the_set() {
        let mut shell = forking_shell();
        let (parent, earlier) = (key(shell.id()), fork(&mut shell));
        let (mut partial, mut whole) = (Reach::default(), Reach::default());
        partial.add(&[parent]);
        whole.add(&[parent, earlier]);
        let all = [parent, earlier, fork(&mut shell), key(std::process::id())];
        assert_eq!(all.map(|process| partial.contains(process)), [true, false, false, false]);
        assert_eq!(all.map(|process| whole.contains(process)), [true, true, true, false]);
        assert!(!whole.contains(ProcessKey { start_ticks: parent.start_ticks + 1, ..parent }));
        shell.wait().unwrap();
        assert!(whole.contains(all[2]), "an orphan is remembered");
    }
}
