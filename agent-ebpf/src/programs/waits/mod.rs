//! Follows each thread off the CPU and back, and sums its waits by stack, cause and waker. The daemon's `waits` module
//! reads the sums, for whichever collector wants them.
//!
//! A wait is described when the thread leaves its CPU, gets its waker at the wake-up, and is added to the sums when the
//! thread has a CPU again. The kernel runs both tracepoints with interrupts off, so no timer sample can disturb their
//! stack walks.

pub mod cause;
mod files;
pub mod kernel_memory;
pub mod replies;
mod sockets;
pub mod stack;
mod sums;
pub mod waker;

use aya_ebpf::{
    EbpfContext,
    bindings::BPF_NOEXIST,
    btf_maps::HashMap,
    macros::{btf_map, btf_tracepoint},
    programs::BtfTracePointContext,
};
use rprofd_shared::{
    control::Control,
    selection::TimeFilter,
    task::{MAX_THREADS, Thread},
    wait::{Field, NO_SYSCALL, ThreadWait, sampling_weight},
};

use self::kernel_memory::Pointer;
use super::{
    maps::{self, NO_PREALLOC},
    selected_waits,
    stack_walk::Walk,
    task::{Task, now, random},
};

// The kernel's task states.
const TASK_UNINTERRUPTIBLE: u32 = 2;
const TASK_TRACED: u32 = 8;
const TASK_DEAD: u32 = 0x80;

/// The wait of each recorded thread that has left a CPU at least once, by the thread's id.
#[btf_map]
static THREAD_WAITS: HashMap<u32, ThreadWait, MAX_THREADS, NO_PREALLOC> = HashMap::new();

/// The current or latest wait of `task`, if the task belongs to the recording.
#[inline(always)]
pub fn wait_of(task: Task) -> Option<&'static mut ThreadWait> {
    // SAFETY: the entry outlives the program. The thread's own CPU and its waker write different fields.
    THREAD_WAITS.get_ptr_mut(task.tid()).map(|wait| unsafe { &mut *wait })
}

#[inline(always)]
fn enabled_control() -> Option<&'static Control> {
    maps::control().filter(|control| control.waits.is_enabled.get() != 0)
}

/// Gives `task` an entry, unless it has one. Tells whether the entry is new.
#[inline(never)]
fn add_thread(task: Task) -> bool {
    THREAD_WAITS.insert(task.tid(), ThreadWait::default(), BPF_NOEXIST.into()).is_ok()
}

#[btf_tracepoint(function = "sched_switch")]
pub fn waits_switch(context: BtfTracePointContext) -> u32 {
    let (previous, next) = (Task(context.arg(1)), Task(context.arg(2)));
    let task_state = previous.state_at_switch(&context);
    if let Some(wait) = wait_of(next)
        && let Some(control) = enabled_control()
    {
        sums::end_wait(control, wait, next.tid());
    }
    if task_state & TASK_DEAD != 0 {
        let _ = THREAD_WAITS.remove(previous.tid());
    } else if let Some(thread) = maps::thread(previous)
        // A ptrace stop is a pause or a hold of the profiler, and no wait of the program.
        && task_state & TASK_TRACED == 0
        && let Some(control) = enabled_control()
    {
        begin_wait(control, thread, previous, task_state);
    }
    0
}

/// Opens a wait of the current thread. `task_state` is the kernel's, and zero if the thread stays runnable.
#[inline(always)]
fn begin_wait(control: &Control, thread: &mut Thread, task: Task, task_state: u32) {
    let is_sampled = control.waits.is_sampled.get() != 0;
    // A wait for a device is no wait of the code's own: the commands that it waits for are the candidates.
    if is_sampled && (task_state == 0 || thread.is_on_device_time()) {
        return;
    }
    let (began, filter, user) = (now(), control.experiment.filter(), task.user_registers());
    let is_thinned = is_sampled && task_state & TASK_UNINTERRUPTIBLE == 0;
    let weight = if is_thinned { sampling_weight(&mut thread.wait_budget, began, random) } else { 1 };
    let may_be_selected = task_state != 0
        && !thread.is_on_device_time()
        && filter.has(TimeFilter::OWN_WAITS)
        && filter.takes_syscall(if user.in_syscall() { user.syscall() as u16 } else { NO_SYSCALL });
    if weight == 0 && !may_be_selected {
        return;
    }
    let Some(wait) = wait_of(task).or_else(|| add_thread(task).then(|| wait_of(task)).flatten()) else {
        control.waits.lost_waits.add(1);
        return;
    };
    wait.since = if weight == 0 { 0 } else { control.between.time_inside(began) };
    (wait.weight, wait.registers) = (weight, [0; 3]);
    wait.key.pid = task.pid();
    wait.key.stack = stack::id_of_current_stack(control, task_state == 0);
    if task_state == 0 {
        wait.key = wait.key.for_run_queue();
    } else {
        cause::describe(control, wait, task, task_state & TASK_UNINTERRUPTIBLE != 0, true);
    }
    if may_be_selected && let Some(walk) = Walk::on_this_cpu() {
        selected_waits::begin(control, thread, &wait.key, walk.class(), began);
    }
}

#[btf_tracepoint(function = "sched_waking")]
pub fn waits_waking(context: BtfTracePointContext) -> u32 {
    if let Some(wait) = wait_of(Task(context.arg(0)))
        && let Some(control) = enabled_control()
        // A wake-up can come before its wait has begun, which only a recording of every wait needs to know.
        && (wait.since != 0 || control.waits.is_sampled.get() == 0)
    {
        waker::describe(control, &mut wait.wake_up, context.as_ptr());
    }
    0
}

/// The context of an iterator over the host's tasks.
#[repr(C)]
pub struct TaskIteration {
    meta: *const u8,
    pub task: *const u8,
}

/// Opens a wait for each thread that is blocked when the recording begins. aya has no macro for an iterator.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
extern "C" fn waits_at_start(context: *const TaskIteration) -> u32 {
    // SAFETY: the verifier checks accesses to the program's context.
    let task = Task(unsafe { (*context).task });
    if !task.0.is_null() && maps::thread(task).is_some() {
        let _ = open_initial_wait(task);
    }
    0
}

#[inline(always)]
fn open_initial_wait(task: Task) -> Option<()> {
    let (control, address) = (enabled_control()?, Pointer::from(task.0));
    let task_state = || address.read::<u32>(control, Field::TaskState).unwrap_or(0);
    let state = task_state();
    if state == 0 || state & (TASK_TRACED | TASK_DEAD) != 0 || !add_thread(task) {
        return None;
    }
    let (wait, user) = (wait_of(task)?, task.user_registers());
    (wait.weight, wait.registers) = (1, [user.ip(), user.sp(), user.bp()]);
    (wait.key.pid, wait.key.stack) = (task.pid(), ThreadWait::initial_stack_id(task.tid()));
    cause::describe(control, wait, task, state & TASK_UNINTERRUPTIBLE != 0, false);
    // The thread may have got a CPU before it had its entry, and then nothing would end the wait.
    if task_state() != 0 {
        wait.since = control.between.time_inside(now());
    }
    Some(())
}
