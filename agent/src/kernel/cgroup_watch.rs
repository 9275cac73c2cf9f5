//! Has the eBPF programs report each exec in a cgroup of cgroup v2.

use std::{os::unix::ffi::OsStrExt, path::Path};

use rprofd_shared::cgroup::{MEMBERS, PATH_WORDS};

use super::{Kernel, load::set_offsets};
use crate::error::{Attempt, Result};

impl Kernel {
    /// Prepares the programs, which begin once they are given the cgroup's id. `path` is the cgroup's path from the root
    /// of the hierarchy, if that is known. See [`rprofd_shared::cgroup::CgroupControl`] for the other arguments.
    pub fn watch_cgroup(&mut self, path: Option<&Path>, uid: u32, joins_at_exec: bool) -> Result<()> {
        let control = &self.control.cgroup;
        set_offsets(&control.offsets, &MEMBERS)?;
        control.uid.set(uid.into());
        control.joins_at_exec.set(joins_at_exec.into());
        // The program cuts a longer path short, and a path that was cut must not match.
        let path = path.map(|path| path.as_os_str().as_bytes()).filter(|path| path.len() < 8 * PATH_WORDS - 1);
        let Some(path) = path else { return Ok(()) };
        for (word, part) in control.path.iter().zip(path.chunks(8)) {
            let mut bytes = [0; 8];
            bytes[..part.len()].copy_from_slice(part);
            word.set(u64::from_ne_bytes(bytes));
        }
        self.load_tracepoint("cgroup_mkdir")?.attach().map(drop).to("attach to a tracepoint")
    }
}
