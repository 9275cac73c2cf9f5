//! The shared memory into which an eBPF program copies the seccomp filters of one thread.

use crate::Word;

/// The most filters of one thread that are copied.
pub const MAX_FILTERS: usize = 128;
/// The most instructions that the kernel allows in one filter.
pub const MAX_FILTER_LEN: usize = 4096;
/// No further filter is copied once this many instructions have been. Docker's default filter has about 1,200.
pub const MAX_TOTAL_LEN: usize = 8192;

/// The members of the kernel's structures that lead from a task to the instructions of its filters, in the order of
/// [`FilterCopy::offsets`].
pub const MEMBERS: [(&str, &str); 7] = [
    ("task_struct", "seccomp"),
    ("seccomp", "filter"),
    ("seccomp_filter", "prev"),
    ("seccomp_filter", "prog"),
    ("bpf_prog", "orig_prog"),
    ("sock_fprog_kern", "len"),
    ("sock_fprog_kern", "filter"),
];

#[repr(C)]
pub struct FilterCopy {
    /// The id of the thread whose filters are wanted.
    pub tid: Word,
    /// The byte offset of each of [`MEMBERS`].
    pub offsets: [Word; MEMBERS.len()],
    /// The number of filters. It is set only once all of them have been copied.
    pub count: Word,
    /// The number of instructions in each filter.
    pub lens: [Word; MAX_FILTERS],
    /// The instructions of one filter after another. Each word is a `struct sock_filter`.
    pub instructions: [Word; MAX_TOTAL_LEN + MAX_FILTER_LEN],
}
