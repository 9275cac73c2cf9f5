//! Tells why a thread blocks, from its syscall and from the file that the syscall works on.

use rprofd_shared::{
    arch::{blocking_call, timeout_of},
    control::Control,
    wait::{BlockingCall, NO_SYSCALL, ThreadWait, Timeout, cause, flag},
};

use super::{
    files::{File, FileKind},
    sockets::{self, Connection},
};
use crate::programs::{
    arch::UserRegisters,
    task::{Task, read_user},
};

/// A wait is [nested](flag::NESTED) if it is this many bytes further down the stack than the thread's outermost wait.
/// The frames of a library's own wait functions take less.
const NESTING_BYTES: u64 = 512;

/// Fills in the syscall, cause, object, flags and timeout of the wait that `task` is in. User memory can be read only
/// if the task `is_current`.
#[inline(always)]
pub fn describe(control: &Control, wait: &mut ThreadWait, task: Task, is_uninterruptible: bool, is_current: bool) {
    let user = task.user_registers();
    let is_restart = blocking_call(user.syscall()) == BlockingCall::Restart;
    if is_restart && wait.key.flags & flag::HAS_DEADLINE != 0 {
        // The thread goes on with its last wait, for whatever remains of the timeout.
        wait.timeout_ns = 0;
        return;
    }
    (wait.key.object, wait.key.flags, wait.timeout_ns) = (0, 0, 0);
    if !user.in_syscall() {
        wait.key.syscall = NO_SYSCALL;
        wait.key.cause = if is_uninterruptible { cause::PAGE_FAULT } else { cause::OTHER };
        return;
    }
    if is_restart && wait.key.cause == cause::POLL {
        return;
    }
    wait.key.syscall = user.syscall() as u16;
    describe_call(control, wait, task, is_uninterruptible, is_current);
    describe_timeout(wait, user, is_current);
    if matches!(wait.key.cause, cause::LOCK | cause::SOCKET | cause::PIPE | cause::POLL) {
        wait.outermost_sp = wait.outermost_sp.max(user.sp());
        if wait.outermost_sp - user.sp() > NESTING_BYTES {
            wait.key.flags |= flag::NESTED;
        }
    }
}

#[inline(never)]
fn describe_call(control: &Control, wait: &mut ThreadWait, task: Task, is_uninterruptible: bool, is_current: bool) {
    let user = task.user_registers();
    let (call, first, second) = (blocking_call(user.syscall()), user.first_argument() as u32, user.second_argument());
    wait.key.cause = match call {
        BlockingCall::Lock => cause::LOCK,
        BlockingCall::OnPath if is_uninterruptible => cause::DISK,
        BlockingCall::AsyncDisk => cause::DISK,
        BlockingCall::Sleep => cause::SLEEP,
        BlockingCall::AwaitSignal => {
            wait.key.flags = flag::AWAITS_SIGNAL;
            cause::SLEEP
        }
        BlockingCall::Select if first == 0 => cause::SLEEP,
        BlockingCall::Poll if second as u32 == 0 => cause::SLEEP,
        BlockingCall::Poll if second as u32 == 1 && is_current => {
            // A `pollfd` begins with its descriptor.
            if let Some(descriptor) = read_user(user.first_argument()) {
                describe_file(control, wait, task, descriptor);
            }
            cause::POLL
        }
        BlockingCall::Select | BlockingCall::Poll | BlockingCall::EventQueue => cause::POLL,
        BlockingCall::Child => cause::CHILD,
        BlockingCall::OnPath | BlockingCall::Restart | BlockingCall::Other => cause::OTHER,
        BlockingCall::FileLock | BlockingCall::Read | BlockingCall::Write | BlockingCall::OnDescriptor => {
            if call == BlockingCall::Read {
                wait.key.flags = if first == 0 { flag::READS | flag::STANDARD_INPUT } else { flag::READS };
            }
            let by_file = describe_file(control, wait, task, first).unwrap_or(cause::OTHER);
            if call == BlockingCall::FileLock { cause::LOCK } else { by_file }
        }
    };
}

/// Names the file or the peer behind a descriptor, and returns the cause of a wait for it.
#[inline(always)]
fn describe_file(control: &Control, wait: &mut ThreadWait, task: Task, descriptor: u32) -> Option<u8> {
    let file = File::of_descriptor(control, task, descriptor)?;
    let cause = match file.kind(control)? {
        FileKind::Socket => {
            let mut connection = Connection::default();
            sockets::describe(control, file, &mut connection);
            wait.key.object = connection.object;
            if connection.object != 0 {
                wait.key.flags |= if connection.is_server { flag::PEER_IS_CLIENT } else { flag::PEER_IS_SERVER };
            }
            return Some(cause::SOCKET);
        }
        FileKind::Pipe => return Some(cause::PIPE),
        FileKind::Event => return Some(cause::POLL),
        FileKind::Stored => cause::DISK,
        FileKind::Other => cause::OTHER,
    };
    wait.key.object = file.path_id(control);
    Some(cause)
}

#[inline(never)]
fn describe_timeout(wait: &mut ThreadWait, user: UserRegisters, is_current: bool) {
    let (third, fourth, fifth) = (user.third_argument(), user.fourth_syscall_argument(), user.fifth_argument());
    let argument = |position: u8| match position {
        3 => third,
        4 => fourth,
        _ => fifth,
    };
    let read_time = |address: u64, unit_ns: u64| {
        let [seconds, fraction] = (address != 0 && is_current).then(|| read_user::<[u64; 2]>(address)).flatten()?;
        Some(seconds.min(u32::MAX.into()).wrapping_mul(1_000_000_000).wrapping_add(fraction.wrapping_mul(unit_ns)))
    };
    let (has_deadline, timeout_ns) = match timeout_of(user.syscall()) {
        Timeout::None => (false, None),
        Timeout::Always => (true, None),
        Timeout::Pointer(position) => (argument(position) != 0, None),
        Timeout::Timespec(position) => (argument(position) != 0, read_time(argument(position), 1)),
        Timeout::Timeval(position) => (argument(position) != 0, read_time(argument(position), 1000)),
        Timeout::Milliseconds(position) => {
            let milliseconds = argument(position) as i32;
            (milliseconds >= 0, is_current.then_some(u64::from(milliseconds as u32) * 1_000_000))
        }
    };
    if has_deadline {
        wait.key.flags |= flag::HAS_DEADLINE;
        wait.timeout_ns = timeout_ns.unwrap_or(0);
    }
}
