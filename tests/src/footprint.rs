//! Measures the memory that a daemon takes. Its resident set would leave out most eBPF maps, and count a ring twice.

use std::{collections::BTreeMap, fs};

use procfs::process::Process;

use crate::Service;

/// In megabytes of 2^20 bytes.
#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    /// The heap and the stacks of the daemon.
    pub daemon: f64,
    /// The same for its parsers and watchdogs.
    pub children: f64,
    /// The eBPF maps that the daemon has open. Before Linux 6.4, the kernel counts each hash map as if it were full.
    pub maps: f64,
}

impl Footprint {
    pub fn total(self) -> f64 {
        self.daemon + self.children + self.maps
    }
}

fn anonymous_megabytes(processes: &[Process]) -> f64 {
    processes.iter().filter_map(|process| process.status().ok()?.rssanon).sum::<u64>() as f64 / 1024.0
}

impl Service {
    /// The processes that the daemon has started.
    pub fn children(&self) -> Vec<Process> {
        let is_child = |process: &Process| process.stat().is_ok_and(|stat| stat.ppid as u32 == self.daemon.pid());
        procfs::process::all_processes().unwrap().flatten().filter(is_child).collect()
    }

    /// The bytes of each eBPF map that the daemon has open.
    pub fn map_sizes(&self) -> Vec<u64> {
        let id_and_size = |info: String| {
            let field = |name| info.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<u64>().ok());
            field("map_id:").zip(field("memlock:"))
        };
        let files = fs::read_dir(format!("/proc/{}/fdinfo", self.daemon.pid())).unwrap().flatten();
        let sizes = files.filter_map(|file| id_and_size(fs::read_to_string(file.path()).ok()?));
        sizes.collect::<BTreeMap<_, _>>().into_values().collect()
    }

    pub fn footprint(&self) -> Footprint {
        Footprint {
            daemon: anonymous_megabytes(&[self.daemon.process()]),
            children: anonymous_megabytes(&self.children()),
            maps: self.map_sizes().iter().sum::<u64>() as f64 / f64::from(1 << 20),
        }
    }
}
