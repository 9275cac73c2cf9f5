//! The stack of a thread that blocks or wakes another. Each distinct stack is sent to the daemon once, with an id.

use aya_ebpf::{bindings::BPF_ANY, btf_maps::HashMap, macros::btf_map};
use rprofd_shared::{
    control::Control,
    event::{MAX_FRAMES, WaitStack},
    wait::{MAX_WAIT_STACKS, mix},
};

use super::kernel_memory::Pointer;
use crate::programs::{events, maps::NO_PREALLOC, stack_walk::Walk, task::Task};

/// The ids of the stacks that the daemon has been sent.
#[btf_map]
static WAIT_STACKS: HashMap<u64, u8, MAX_WAIT_STACKS, NO_PREALLOC> = HashMap::new();

/// Walks the user stack of the current thread, which at `sched_switch` is the thread that leaves. The walk also looks
/// the frames up in the selection table. Call this only with interrupts off, as in the scheduler's tracepoints.
#[inline(always)]
pub fn walk_current_stack() -> Option<&'static Walk> {
    let walk = Walk::on_this_cpu()?;
    walk.run(Task::current().user_registers());
    Some(walk)
}

/// The id of the current thread's stack, or zero if there is no room for it. A thread can be preempted at any
/// instruction, so such stacks may fill only half of the table.
#[inline(never)]
pub fn id_of_current_stack(control: &Control, is_preempted: bool) -> u64 {
    let Some(walk) = walk_current_stack() else { return 0 };
    let (frames, depth) = walk.frames();
    let id = (0..MAX_FRAMES).take_while(|&index| index < depth).fold(1, |hash, index| mix(hash, frames[index].0));
    if WAIT_STACKS.get_ptr(id).is_some() {
        return id;
    }
    let has_room = !is_preempted || control.waits.stack_count.get() < MAX_WAIT_STACKS as u64 / 2;
    if has_room && WAIT_STACKS.insert(id, 0, BPF_ANY.into()).is_ok() {
        let mut is_sent = false;
        events::send_in_place(control, |event: &mut WaitStack| {
            (event.header, event.id, event.depth) = (events::header::<WaitStack>(), id, walk.frames().1 as u64);
            Pointer::from(frames.as_ptr()).copy_to(&mut event.frames);
            is_sent = true;
        });
        if is_sent {
            control.waits.stack_count.add(1);
            return id;
        }
        let _ = WAIT_STACKS.remove(id);
    }
    control.waits.lost_stacks.add(1);
    0
}
