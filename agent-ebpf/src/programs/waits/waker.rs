//! Tells who wakes a thread: the current thread, or an interrupt that happens to run on top of it.

use core::ffi::c_void;

use rprofd_shared::{
    arch::blocking_call,
    control::Control,
    wait::{BlockingCall, Field, WakeUp, flag, waker},
};

use super::{
    files::{File, FileKind},
    kernel_memory::Pointer,
    sockets::{self, Connection},
    stack,
};
use crate::programs::{
    maps,
    task::{Task, now},
};

/// The task flags of kernel threads and of io_uring's workers, neither of which runs user code.
const PF_KTHREAD_OR_IO_WORKER: u32 = 0x20_0000 | 0x10;

/// Whether the running program is part of a syscall of the current thread, as opposed to an interrupt of that syscall.
/// The kernel serves such an interrupt on a stack of its own, and `context` lies on whichever stack is in use.
#[inline(always)]
pub fn runs_on_thread_stack(control: &Control, context: *const c_void) -> bool {
    let task = Task::current();
    let bottom = Pointer::from(task.0).read(control, Field::TaskStack).unwrap_or(u64::MAX);
    (bottom..Pointer::from(task.user_registers().0).0).contains(&Pointer::from(context).0)
}

/// Whether the current thread is in a syscall that sends on a connection within this host. Data that arrives meanwhile
/// is most likely that thread's.
#[inline(always)]
pub fn is_sending_locally(control: &Control) -> bool {
    let (task, mut connection) = (Task::current(), Connection::default());
    let user = task.user_registers();
    if user.in_syscall()
        && blocking_call(user.syscall()) == BlockingCall::Write
        && let Some(file) = File::of_descriptor(control, task, user.first_argument() as u32)
        && file.kind(control) == Some(FileKind::Socket)
    {
        sockets::describe(control, file, &mut connection);
    }
    connection.is_loopback
}

/// Fills in the wake-up that is under way. `context` is that of the running program.
#[inline(always)]
pub fn describe(control: &Control, wake_up: &mut WakeUp, context: *const c_void) {
    *wake_up = WakeUp { at: control.between.time_inside(now()), waker: waker::KERNEL, ..WakeUp::default() };
    identify_thread(control, wake_up, context);
    if wake_up.pid != 0 && maps::thread(Task::current()).is_some() {
        wake_up.stack = stack::id_of_current_stack(control, false);
    }
}

/// Puts the current thread into `wake_up`, if that thread may be the waker.
#[inline(never)]
fn identify_thread(control: &Control, wake_up: &mut WakeUp, context: *const c_void) {
    let task = Task::current();
    let user = task.user_registers();
    let task_flags = || Pointer::from(task.0).read(control, Field::TaskFlags).unwrap_or(u32::MAX);
    if task.tid() == 0 || !user.in_syscall() || task_flags() & PF_KTHREAD_OR_IO_WORKER != 0 {
        return;
    }
    let (call, mut connection) = (blocking_call(user.syscall()), Connection::default());
    if matches!(call, BlockingCall::Read | BlockingCall::Write)
        && let Some(file) = File::of_descriptor(control, task, user.first_argument() as u32)
        && file.kind(control) == Some(FileKind::Socket)
    {
        sockets::describe(control, file, &mut connection);
    }
    wake_up.waker = match runs_on_thread_stack(control, context) {
        true => waker::THREAD,
        false if connection.is_loopback => waker::LOOPBACK_SENDER,
        false => return,
    };
    (wake_up.pid, wake_up.tid) = (task.pid(), task.tid());
    if call == BlockingCall::Write && connection.object != 0 {
        wake_up.object = connection.object;
        wake_up.flags = if connection.is_server { flag::PEER_IS_SERVER } else { flag::PEER_IS_CLIENT };
    }
}
