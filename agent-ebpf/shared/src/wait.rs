//! How the eBPF programs sum the time for which threads are off the CPU. Times are in nanoseconds.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::{
    Word,
    control::{CollectorControl, Control},
};

/// The most distinct [`WaitKey`]s between two reads by the daemon.
pub const MAX_WAIT_KEYS: usize = 1 << 16;
/// The most distinct stacks of waits and wake-ups in one recording.
pub const MAX_WAIT_STACKS: usize = 1 << 16;
/// The most distinct files and socket addresses in one recording.
pub const MAX_WAIT_OBJECTS: usize = 1 << 14;
/// A wait that is at least this long may use [`WaitControl::timeline_reserve`].
pub const LONG_WAIT: u64 = 1_000_000;
/// The value of [`WaitKey::syscall`] outside a syscall.
pub const NO_SYSCALL: u16 = u16::MAX;

/// A syscall starts its timer at most this long before its thread leaves the CPU.
const TIMER_LEAD: u64 = 20_000;

/// The values of [`WaitKey::cause`].
pub mod cause {
    pub const OTHER: u8 = 0;
    pub const LOCK: u8 = 1;
    pub const DISK: u8 = 2;
    pub const SOCKET: u8 = 3;
    pub const PIPE: u8 = 4;
    pub const SLEEP: u8 = 5;
    pub const POLL: u8 = 6;
    pub const CHILD: u8 = 7;
    pub const PAGE_FAULT: u8 = 8;
    pub const RUN_QUEUE: u8 = 9;
    /// No wait of a thread, but the time from a request on a connection until its reply.
    pub const REPLY: u8 = 10;
}

/// The values of [`WaitKey::waker`] and [`WakeUp::waker`].
pub mod waker {
    /// No wake-up was seen.
    pub const NONE: u8 = 0;
    /// A thread of any process, in a syscall.
    pub const THREAD: u8 = 1;
    /// An interrupt or a kernel thread.
    pub const KERNEL: u8 = 2;
    /// The wait's own deadline.
    pub const DEADLINE: u8 = 3;
    /// An interrupt on top of a thread that is in a syscall on a loopback connection. Loopback packets are delivered
    /// that way, so the thread is the waker of a wait for a socket. Only a [`super::WakeUp`] has this value.
    pub const LOOPBACK_SENDER: u8 = 4;
}

/// The bits of [`WaitKey::flags`].
pub mod flag {
    /// The syscall was given a timeout.
    pub const HAS_DEADLINE: u8 = 1;
    /// The thread has also waited much further out on its stack, so this wait is not that of its main loop.
    pub const NESTED: u8 = 2;
    /// The syscall reads from its descriptor, or accepts a connection.
    pub const READS: u8 = 4;
    pub const STANDARD_INPUT: u8 = 8;
    /// The other end of the socket has connected to this end.
    pub const PEER_IS_CLIENT: u8 = 16;
    /// This end of the socket has connected to the other end.
    pub const PEER_IS_SERVER: u8 = 32;
    /// The syscall does nothing but wait for a signal.
    pub const AWAITS_SIGNAL: u8 = 64;
}

/// What the waits that are summed together have in common.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Eq, FromBytes, Hash, Immutable, IntoBytes, KnownLayout, PartialEq)]
pub struct WaitKey {
    /// The id of a [`crate::event::WaitStack`], or zero.
    pub stack: u64,
    /// The id of a [`crate::event::WaitObject`], or zero.
    pub object: u64,
    pub waker_stack: u64,
    pub pid: u32,
    pub waker_pid: u32,
    pub syscall: u16,
    /// The [bucket](crate::histogram::bucket_of) of the duration.
    pub bucket: u16,
    pub cause: u8,
    pub waker: u8,
    pub flags: u8,
    pub padding: u8,
}

impl WaitKey {
    /// The key of the time for which the same thread, at the same stack, waits for a CPU.
    #[inline(always)]
    pub fn for_run_queue(&self) -> Self {
        Self { pid: self.pid, stack: self.stack, syscall: NO_SYSCALL, cause: cause::RUN_QUEUE, ..Self::default() }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes)]
pub struct WaitSum {
    pub count: u64,
    pub total_ns: u64,
}

/// What a waker leaves for the thread that it wakes.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes)]
pub struct WakeUp {
    /// Zero until the thread is woken.
    pub at: u64,
    pub stack: u64,
    /// The socket that the waker wrote to, if any. `flags` then tell the waker's role, as the sleeper sees it.
    pub object: u64,
    pub pid: u32,
    pub tid: u32,
    pub waker: u8,
    pub flags: u8,
    pub padding: [u8; 6],
}

/// The current or latest wait of one thread.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes)]
pub struct ThreadWait {
    /// All but the waker and the bucket, which are known only at the end.
    pub key: WaitKey,
    /// When the thread left its CPU, by [`crate::control::Between::time_inside`]. Zero while no wait is open.
    pub since: u64,
    /// The syscall's timeout, or zero if its length is not known.
    pub timeout_ns: u64,
    /// How many waits this one stands for.
    pub weight: u64,
    /// The highest stack pointer at which the thread has waited for a lock, a socket, a pipe or a poll.
    pub outermost_sp: u64,
    /// For a wait that began before the recording: the instruction, stack and frame pointers. Otherwise zeros.
    pub registers: [u64; 3],
    /// Another CPU can write this while the thread is still leaving its own, so the thread only ever clears it.
    pub wake_up: WakeUp,
}

impl ThreadWait {
    /// The stack id of a wait that began before the recording. The daemon walks that stack. All other ids are odd.
    #[inline(always)]
    pub fn initial_stack_id(tid: u32) -> u64 {
        u64::from(tid) << 1
    }

    /// How long the thread has been blocked by the time `now`, and how long in the run queue after that.
    #[inline(always)]
    pub fn durations(&self, now: u64) -> (u64, u64) {
        let woken_at = match self.wake_up.at {
            _ if self.key.cause == cause::RUN_QUEUE => self.since,
            0 => now,
            at => at.max(self.since),
        };
        (woken_at.saturating_sub(self.since), now.saturating_sub(woken_at))
    }

    /// The key of the wait, with whatever has ended it after `blocked_ns`.
    #[inline(always)]
    pub fn key_with_waker(&self, blocked_ns: u64) -> WaitKey {
        let (mut key, wake_up) = (self.key, &self.wake_up);
        if wake_up.at == 0 || key.cause == cause::RUN_QUEUE {
            return key;
        }
        let is_due = key.flags & flag::HAS_DEADLINE != 0 && blocked_ns + TIMER_LEAD >= self.timeout_ns;
        let takes_packets = key.cause == cause::SOCKET || key.cause == cause::POLL;
        key.waker = match wake_up.waker {
            waker::THREAD => waker::THREAD,
            _ if is_due => waker::DEADLINE,
            waker::LOOPBACK_SENDER if takes_packets => waker::THREAD,
            _ => waker::KERNEL,
        };
        if key.waker == waker::THREAD {
            (key.waker_pid, key.waker_stack) = (wake_up.pid, wake_up.stack);
            if key.cause == cause::POLL && key.object == 0 {
                (key.object, key.flags) = (wake_up.object, key.flags | wake_up.flags);
            }
        }
        key
    }
}

#[repr(C)]
pub struct WaitControl {
    /// Waits are followed only while this is non-zero.
    pub is_enabled: Word,
    /// Non-zero if waits for a CPU are left out, and others are [sampled](sampling_weight).
    pub is_sampled: Word,
    /// Which of the two tables of sums the programs add to, while the daemon empties the other.
    pub table: Word,
    /// How many more waits may be sent one by one. Long waits go on until the count is at minus the reserve.
    pub timeline_room: Word,
    pub timeline_reserve: Word,
    pub stack_count: Word,
    /// The waits that are missing from the sums.
    pub lost_waits: Word,
    /// The waits and wake-ups that lack their stack, and those that lack their file or address.
    pub lost_stacks: Word,
    pub lost_objects: Word,
    /// By [`Field`]: its offset in the running kernel.
    pub offsets: [Word; Field::COUNT],
}

impl CollectorControl for WaitControl {
    fn within(control: &Control) -> &Self {
        &control.waits
    }
}

macro_rules! kernel_fields {
    ($($name:ident = $structure:ident.$member:ident,)*) => {
        /// The members of the kernel's structures that are read to describe a wait.
        #[derive(Clone, Copy)]
        pub enum Field {
            $($name,)*
        }

        impl Field {
            /// The structure and the member of each field, in the order of the variants.
            pub const NAMES: &[(&str, &str)] = &[$((stringify!($structure), stringify!($member)),)*];
            pub const COUNT: usize = Self::NAMES.len();
        }
    };
}

kernel_fields! {
    TaskState = task_struct.__state,
    TaskFlags = task_struct.flags,
    TaskStack = task_struct.stack,
    TaskFiles = task_struct.files,
    FilesTable = files_struct.fdt,
    TableLength = fdtable.max_fds,
    TableFiles = fdtable.fd,
    FileInode = file.f_inode,
    FilePath = file.f_path,
    FileData = file.private_data,
    InodeMode = inode.i_mode,
    PathMount = path.mnt,
    PathEntry = path.dentry,
    EntryParent = dentry.d_parent,
    EntryName = dentry.d_name,
    NameHash = qstr.hash_len,
    NameText = qstr.name,
    MountRoot = vfsmount.mnt_root,
    MountPublicPart = mount.mnt,
    MountParent = mount.mnt_parent,
    MountPoint = mount.mnt_mountpoint,
    SocketState = socket.sk,
    Family = sock_common.skc_family,
    LocalPort = sock_common.skc_num,
    RemotePort = sock_common.skc_dport,
    LocalAddress = sock_common.skc_rcv_saddr,
    RemoteAddress = sock_common.skc_daddr,
    LocalAddress6 = sock_common.skc_v6_rcv_saddr,
    RemoteAddress6 = sock_common.skc_v6_daddr,
    ListenBacklog = sock.sk_max_ack_backlog,
    UnixAddress = unix_sock.addr,
    UnixPeer = unix_sock.peer,
    UnixAddressLength = unix_address.len,
    UnixAddressName = unix_address.name,
}

impl Field {
    /// The offset of a field that this kernel lacks.
    pub const MISSING: u64 = u64::MAX;
}

/// How a syscall can block.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum BlockingCall {
    Lock,
    /// The first argument of these four is a descriptor.
    FileLock,
    Read,
    Write,
    OnDescriptor,
    /// The syscall works on a path or on a whole file system.
    OnPath,
    AsyncDisk,
    Sleep,
    AwaitSignal,
    /// Waits for as many descriptors as the first argument says.
    Select,
    /// Waits for as many descriptors as the second argument says.
    Poll,
    EventQueue,
    Child,
    /// Resumes the syscall that a stop has interrupted.
    Restart,
    Other,
}

/// How a syscall is given its timeout. Each number is the position of an argument, counted from one.
#[derive(Clone, Copy)]
pub enum Timeout {
    None,
    Always,
    Milliseconds(u8),
    Timespec(u8),
    Timeval(u8),
    /// A pointer that is null for no timeout, to a time that may be absolute.
    Pointer(u8),
}

/// Each thread earns one wait that is sure to be followed in this time, and can save up [`SAVED_WAITS`] of them.
const SAMPLING_INTERVAL: u64 = 2_000_000;
const SAVED_WAITS: u64 = 16;
/// Of a thread's further waits, one in this many is followed.
const THINNING: u32 = 64;

/// How many waits the one that begins at `now` is to stand for: zero if it is to be left out. `budget` belongs to the
/// thread. The choice does not depend on the wait itself, so weighted sums have no bias.
#[inline(always)]
pub fn sampling_weight(budget: &mut u64, now: u64, random: impl FnOnce() -> u32) -> u64 {
    if *budget <= now + SAVED_WAITS * SAMPLING_INTERVAL {
        *budget = (*budget).max(now) + SAMPLING_INTERVAL;
        return 1;
    }
    if random().is_multiple_of(THINNING) { THINNING.into() } else { 0 }
}

/// Mixes one more word into a hash. The result is odd, and so never zero.
#[inline(always)]
pub fn mix(hash: u64, word: u64) -> u64 {
    let product = (hash.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (product ^ product >> 32) | 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sampling_keeps_rare_waits_and_the_total_of_frequent_ones() {
        let followed_and_total = |gap: u64| {
            let (mut budget, mut random) = (0, 1);
            let weights = (0..100_000).map(|wait| {
                sampling_weight(&mut budget, wait * gap, || {
                    random = mix(random, 7);
                    (random >> 32) as u32
                })
            });
            weights.fold((0, 0), |(followed, total), weight| (followed + weight.min(1), total + weight))
        };
        assert_eq!(followed_and_total(SAMPLING_INTERVAL), (100_000, 100_000));
        let (followed, total) = followed_and_total(SAMPLING_INTERVAL / 100);
        assert!(followed < 3000 && total.abs_diff(100_000) < 10_000, "{followed} {total}");
    }

    #[test]
    fn an_interrupt_is_the_deadline_once_that_is_due_and_a_sender_only_for_a_socket() {
        let waker_of = |cause, waker, blocked_ns| {
            let key = WaitKey { cause, flags: flag::HAS_DEADLINE, ..WaitKey::default() };
            let wake_up = WakeUp { at: 1, pid: 7, waker, ..WakeUp::default() };
            let key =
                ThreadWait { key, wake_up, timeout_ns: 5_000_000, ..ThreadWait::default() }.key_with_waker(blocked_ns);
            (key.waker, key.waker_pid)
        };
        assert_eq!(waker_of(cause::POLL, waker::KERNEL, 5_000_000), (waker::DEADLINE, 0));
        assert_eq!(waker_of(cause::POLL, waker::KERNEL, 4_000_000), (waker::KERNEL, 0));
        assert_eq!(waker_of(cause::POLL, waker::THREAD, 5_000_000), (waker::THREAD, 7));
        assert_eq!(waker_of(cause::POLL, waker::LOOPBACK_SENDER, 4_000_000), (waker::THREAD, 7));
        assert_eq!(waker_of(cause::DISK, waker::LOOPBACK_SENDER, 4_000_000), (waker::KERNEL, 0));
    }

    #[test]
    fn a_wake_up_that_comes_before_the_switch_leaves_only_time_in_the_run_queue() {
        let woken_at =
            |at| ThreadWait { since: 100, wake_up: WakeUp { at, ..WakeUp::default() }, ..ThreadWait::default() };
        assert_eq!([0, 90, 130].map(|at| woken_at(at).durations(150)), [(50, 0), (0, 50), (30, 20)]);
    }
}
