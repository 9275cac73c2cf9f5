//! What a target is, seen from outside: its identity, its relatives, and the code that it has mapped.

mod library;
mod process;

use std::collections::HashMap;

pub use self::{
    library::{CodeMapping, Library},
    process::Process,
};

/// Names, for a message, the process that a thread belongs to.
pub fn describe(tid: u32) -> String {
    let pid = Process::status_of(tid).map_or(tid, |status| status.tgid as u32);
    Process::status_of(pid).map_or(format!("process {pid}"), |status| format!("{} (process {pid})", status.name))
}

/// The whole process tree of the host, as it is now.
pub fn children_by_parent() -> HashMap<u32, Vec<u32>> {
    let mut children: HashMap<u32, Vec<u32>> = HashMap::new();
    let processes = procfs::process::all_processes().into_iter().flatten().flatten();
    for stat in processes.filter_map(|process| process.stat().ok()) {
        children.entry(stat.ppid as u32).or_default().push(stat.pid as u32);
    }
    children
}
