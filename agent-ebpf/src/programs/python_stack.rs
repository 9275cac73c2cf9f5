//! Reads the Python frames of the current thread, for the stack walk to put among the native frames.

use core::ffi::c_void;

use aya_ebpf::{btf_maps::PerCpuArray, macros::btf_map};
use rprofd_shared::{
    Word,
    arch::SYS_FUTEX,
    python::{FrameCursor, MAX_FRAMES, MAX_THREADS, PythonLayout, field},
};

use super::{
    arch::UserRegisters,
    maps,
    stack_walk::repeat,
    task::{Task, current_pid, read_user},
};

#[repr(C)]
struct Frame {
    /// The address of the bytecode instruction.
    instruction: Word,
    /// The index of the frame's [group](rprofd_shared::python).
    group: Word,
}

#[repr(C)]
pub struct PythonStack {
    /// The state of a thread, or the frame, that is read next.
    cursor: Word,
    /// The `_PyCFrame` of the group that is being read.
    call: Word,
    len: Word,
    group_count: Word,
    /// How many of the frames the stack walk has taken.
    taken: Word,
    frames: [Frame; MAX_FRAMES],
    /// For each group, an address on the native stack inside the call that runs it.
    groups: [Word; MAX_FRAMES],
}

#[btf_map]
static PYTHON_STACK: PerCpuArray<PythonStack, 1> = PerCpuArray::new();

#[inline(always)]
fn layout() -> Option<&'static PythonLayout> {
    Some(&maps::address_space(current_pid())?.python).filter(|layout| layout.main_interpreter != 0)
}

/// Whether the current thread, which has these registers, is in a wait for the GIL.
#[inline(never)]
pub fn waits_for_gil(user: UserRegisters) -> bool {
    let is_in_runtime = |layout: &PythonLayout| user.first_argument().wrapping_sub(layout.runtime) < layout.runtime_len;
    user.syscall() == SYS_FUTEX && layout().is_some_and(is_in_runtime)
}

impl PythonStack {
    #[inline(always)]
    pub fn on_this_cpu() -> Option<&'static Self> {
        PYTHON_STACK.get(0)
    }

    /// Reads the frames of the current thread. There are none unless the thread runs Python.
    #[inline(always)]
    pub fn read(&self) {
        self.len.set(0);
        self.taken.set(0);
        self.group_count.set(0);
        // A group whose end is not reached belongs after all native frames.
        self.groups[0].set(u64::MAX);
        if let Some(FrameCursor { frame, call }) = self.innermost_frame() {
            self.cursor.set(frame);
            self.call.set(call);
            repeat(MAX_FRAMES as u32, frame_step);
        }
    }

    #[inline(always)]
    fn innermost_frame(&self) -> Option<FrameCursor> {
        let layout = layout()?;
        self.cursor.set(layout.first_thread(read_user)?);
        repeat(MAX_THREADS, thread_step);
        let thread = self.cursor.get();
        is_current_thread(layout, thread)?.then(|| layout.innermost_frame(thread, read_user))?
    }

    /// Takes the next frame if it runs in a native call that lies below the stack address `limit`. Returns the address
    /// of the frame's bytecode instruction.
    #[inline(always)]
    pub fn take_frame_below(&self, limit: u64) -> Option<u64> {
        let index = self.taken.get();
        let frame = &self.frames[index as usize % MAX_FRAMES];
        if index >= self.len.get() || self.groups[frame.group.get() as usize % MAX_FRAMES].get() > limit {
            return None;
        }
        self.taken.set(index + 1);
        Some(frame.instruction.get())
    }

    #[inline(always)]
    fn end_group(&self, stack_address: u64) {
        let group = self.group_count.get();
        self.groups[group as usize % MAX_FRAMES].set(stack_address);
        if group + 1 < MAX_FRAMES as u64 {
            self.groups[(group as usize + 1) % MAX_FRAMES].set(u64::MAX);
        }
        self.group_count.set(group + 1);
    }
}

#[inline(always)]
fn is_current_thread(layout: &PythonLayout, state: u64) -> Option<bool> {
    Some(field(read_user, state, layout.thread_id)? == Task::current().thread_pointer())
}

/// Moves the cursor to the next thread's state. `None` if the cursor is at the current thread's, or at the end.
#[inline(always)]
fn next_thread() -> Option<()> {
    let (stack, layout) = (PythonStack::on_this_cpu()?, layout()?);
    if is_current_thread(layout, stack.cursor.get())? {
        return None;
    }
    stack.cursor.set(field(read_user, stack.cursor.get(), PythonLayout::NEXT_THREAD)?);
    Some(())
}

/// Records the frame at the cursor, and moves the cursor to its caller's. `None` after the outermost frame.
#[inline(always)]
fn next_frame() -> Option<()> {
    let stack = PythonStack::on_this_cpu()?;
    let (content, next) =
        layout()?.step(FrameCursor { frame: stack.cursor.get(), call: stack.call.get() }, read_user)?;
    stack.cursor.set(next.frame);
    stack.call.set(next.call);
    if let Some(instruction) = content.instruction {
        let index = stack.len.get();
        let frame = &stack.frames[index as usize % MAX_FRAMES];
        frame.instruction.set(instruction);
        frame.group.set(stack.group_count.get());
        stack.len.set(index + 1);
    }
    if let Some(address) = content.group_address {
        stack.end_group(address);
    }
    Some(())
}

extern "C" fn thread_step(_: u64, _: *mut c_void) -> i64 {
    next_thread().is_none().into()
}

extern "C" fn frame_step(_: u64, _: *mut c_void) -> i64 {
    next_frame().is_none().into()
}
