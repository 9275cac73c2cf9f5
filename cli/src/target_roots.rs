//! The root folders of targets that run in containers. Each is opened while its process runs, so that source files can
//! be read there when the recording ends, even if the container has ended first.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    os::unix::fs::MetadataExt,
};

use rprofd_proto::v1;

use crate::target_files;

/// The most root folders that are kept open. Sources that are only in further containers are left out.
const MAX_ROOTS: usize = 64;

/// By the inodes of the mount namespace and of the folder.
#[derive(Default)]
pub struct TargetRoots(BTreeMap<[u64; 2], File>);

impl TargetRoots {
    /// Keeps the root folder of a process that a record announces, unless the process sees the client's own files.
    pub fn add(&mut self, announced: &v1::Process) -> Option<()> {
        let identity = |process: &str| {
            let inode = |link: &str| Some(fs::metadata(format!("/proc/{process}/{link}")).ok()?.ino());
            Some([inode("ns/mnt")?, inode("root")?])
        };
        let theirs = identity(&announced.pid.to_string())?;
        if Some(theirs) != identity("self") && self.0.len() < MAX_ROOTS && !self.0.contains_key(&theirs) {
            self.0.insert(theirs, target_files::find_announced(announced)?.open_relative("root").ok()?);
        }
        Some(())
    }

    pub fn folders(&self) -> impl Iterator<Item = &File> {
        self.0.values()
    }
}
