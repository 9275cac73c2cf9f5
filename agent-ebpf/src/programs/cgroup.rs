//! Notices the processes that enter a recorded cgroup from outside, as those of `podman exec` or of a restarted unit
//! do. Whoever starts such a process moves it into the cgroup before its exec, so the exec is the moment to take it on.

use core::ffi::c_void;

use aya_ebpf::{
    helpers::generated::{bpf_get_current_ancestor_cgroup_id, bpf_get_current_uid_gid, bpf_probe_read_kernel_str},
    macros::btf_tracepoint,
    programs::BtfTracePointContext,
};
use rprofd_shared::{
    cgroup::{CgroupControl, PATH_WORDS},
    control::Control,
    event::ProcessEntered,
    hold,
    task::Thread,
};

use super::{
    events,
    maps::{self, THREADS},
    scheduler::DAEMON_PID,
    stop,
    task::{Task, current_pid},
    waits::kernel_memory::Pointer,
};

/// A cgroup that lies deeper than this in the hierarchy is not noticed here, only by the daemon's listings.
const MAX_LEVELS: i32 = 32;

#[inline(always)]
fn is_current_task_under(id: u64) -> bool {
    for level in 0..MAX_LEVELS {
        // SAFETY: the helper takes only a number. It returns zero for a level below the task's own cgroup.
        match unsafe { bpf_get_current_ancestor_cgroup_id(level) } {
            0 => break,
            ancestor if ancestor == id => return true,
            _ => {}
        }
    }
    false
}

#[inline(always)]
fn parent_pid(cgroup: &CgroupControl) -> Option<u32> {
    let [parent, pid, ..] = &cgroup.offsets;
    Pointer(Pointer::from(Task::current().0).at(parent).load()?).at(pid).load()
}

/// Handles the exec of a process that is not in the recording.
#[inline(always)]
pub fn enter_at_exec(context: *mut c_void, control: &Control) {
    let (cgroup, pid) = (&control.cgroup, current_pid());
    let (id, caller) = (cgroup.id.get(), cgroup.uid.get() as u32);
    if id == 0 || !is_current_task_under(id) || parent_pid(cgroup) == Some(DAEMON_PID.load()) {
        return;
    }
    // SAFETY: the helper takes no arguments.
    if caller != 0 && unsafe { bpf_get_current_uid_gid() } as u32 != caller {
        return;
    }
    let joins = cgroup.joins_at_exec.get() != 0;
    let event = ProcessEntered { header: events::header::<ProcessEntered>(), has_joined: joins.into() };
    if joins && THREADS.insert(pid, Thread { pid: pid.into(), ..Thread::default() }, 0).is_err() {
        control.losses.thread_table_full.add(1);
    } else if events::send(control, &event, true) && joins {
        stop::send_thread_request(context, pid, pid, hold::FOR_EXEC, pid);
    } else if joins {
        let _ = THREADS.remove(pid);
    }
}

/// Follows the recorded cgroup when it is made anew, which gives it another id.
#[btf_tracepoint(function = "cgroup_mkdir")]
pub fn cgroup_mkdir(context: BtfTracePointContext) -> u32 {
    let Some(control) = maps::control() else { return 0 };
    let mut path = [0u64; PATH_WORDS];
    // SAFETY: the helper writes no more than the size given, and fails on a bad address.
    unsafe { bpf_probe_read_kernel_str(path.as_mut_ptr().cast(), size_of_val(&path) as u32, context.arg(1)) };
    let difference = path.iter().zip(&control.cgroup.path).fold(0, |bits, (made, wanted)| bits | (made ^ wanted.get()));
    if difference == 0
        && let Some(id) = id_in_v2(&control.cgroup, Pointer::from(context.arg::<*const u8>(0)))
    {
        control.cgroup.id.set(id);
    }
    0
}

/// The id of the kernel's `cgroup` at this address, unless it is in a hierarchy of cgroup v1.
#[inline(always)]
fn id_in_v2(control: &CgroupControl, cgroup: Pointer) -> Option<u64> {
    let [_, _, root, hierarchy, node, id] = &control.offsets;
    let is_in_v2 = Pointer(cgroup.at(root).load()?).at(hierarchy).load::<u32>()? == 0;
    if is_in_v2 { Pointer(cgroup.at(node).load()?).at(id).load() } else { None }
}
