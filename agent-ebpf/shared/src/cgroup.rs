//! What the eBPF programs need in order to notice a process that enters a recorded cgroup from outside.

use crate::Word;

/// The length of [`CgroupControl::path`].
pub const PATH_WORDS: usize = 48;

/// The members of the kernel's structures that the programs read, in the order of [`CgroupControl::offsets`].
pub const MEMBERS: [(&str, &str); 6] = [
    ("task_struct", "real_parent"),
    ("task_struct", "tgid"),
    ("cgroup", "root"),
    ("cgroup_root", "hierarchy_id"),
    ("cgroup", "kn"),
    ("kernfs_node", "id"),
];

#[repr(C)]
pub struct CgroupControl {
    /// The id of the recorded cgroup in the hierarchy of cgroup v2. Zero if the recording has no such cgroup.
    pub id: Word,
    /// The cgroup's path from the root of the hierarchy, padded with zeros. A new cgroup with this path takes the place
    /// of the recorded one, as when a unit restarts.
    pub path: [Word; PATH_WORDS],
    /// The id of the user who is recording. Unless that is root, other users' processes are not reported.
    pub uid: Word,
    /// Non-zero if a process joins the recording at its exec, and is held there. Otherwise the exec is only reported.
    pub joins_at_exec: Word,
    /// The byte offset of each of [`MEMBERS`].
    pub offsets: [Word; MEMBERS.len()],
}
