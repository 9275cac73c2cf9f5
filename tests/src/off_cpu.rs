//! The `off_cpu` key of the JSON report, and the workload that waits for every cause.

use std::{collections::BTreeMap, process::Command};

use serde::Deserialize;
use tempfile::TempDir;

use crate::{Running, compile, eventually, target_folder};

#[derive(Debug, Default, Deserialize)]
pub struct OffCpu {
    pub total_ns: u64,
    pub idle_ns: u64,
    pub causes: BTreeMap<String, u64>,
    pub off_timeline: u64,
    pub waits: Vec<Wait>,
}

#[derive(Debug, Deserialize)]
pub struct Wait {
    pub function: String,
    pub cause: String,
    pub syscall: Option<String>,
    pub object: Option<String>,
    pub peer_is_client: bool,
    pub waker: Option<String>,
    pub waker_kind: Option<String>,
    pub idle: bool,
    pub count: u64,
    pub total_ns: u64,
    pub unfinished_ns: u64,
    pub p50_ns: u64,
    pub p99_ns: u64,
    pub callers: Vec<String>,
}

impl OffCpu {
    /// The rows of a function with one cause, the longest first.
    pub fn rows(&self, function: &str, cause: &str) -> impl Iterator<Item = &Wait> {
        self.waits.iter().filter(move |wait| wait.function == function && wait.cause == cause)
    }

    /// The longest row of a function with one cause.
    #[track_caller]
    pub fn wait(&self, function: &str, cause: &str) -> &Wait {
        self.rows(function, cause).next().unwrap_or_else(|| panic!("no {cause} in {function} in {self:#?}"))
    }

    /// The time for which a function was off the CPU, whatever the cause.
    pub fn time_in(&self, function: &str) -> u64 {
        self.waits.iter().filter(|wait| wait.function == function).map(|wait| wait.total_ns).sum()
    }
}

/// A temporary folder on a disk. The usual place for temporary files may be in memory.
pub fn folder_on_disk() -> TempDir {
    // The guest has no disk, and can make no socket in the folder that it shares with its host.
    if crate::wait::is_guest() { tempfile::tempdir() } else { tempfile::tempdir_in(target_folder()) }.unwrap()
}

/// Starts `workloads/waits/causes.c` with its files in `folder`, and waits until all its threads are blocked.
pub fn start_causes(folder: &TempDir) -> Running {
    let target = Running::ready(Command::new(compile("waits/causes.c", "")).arg(folder.path()));
    eventually("all threads are blocked", || target.threads().iter().all(|thread| thread.state.starts_with('S')));
    target
}
