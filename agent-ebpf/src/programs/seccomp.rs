//! Copies the seccomp filters of one thread for the daemon. ptrace gives them only to a tracer that has `CAP_SYS_ADMIN`
//! and no filter of its own, and a daemon under systemd is neither.

use aya_ebpf::{btf_maps::Array, helpers::generated::bpf_probe_read_kernel, macros::btf_map};
use rprofd_shared::seccomp::{FilterCopy, MAX_FILTER_LEN, MAX_TOTAL_LEN};

use super::{
    maps::MMAPABLE,
    task::Task,
    waits::{TaskIteration, kernel_memory::Pointer},
};

#[btf_map]
static SECCOMP_FILTERS: Array<FilterCopy, 1, MMAPABLE> = Array::new();

/// An iterator over the host's tasks, which skips all but the wanted thread.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
extern "C" fn copy_seccomp_filters(context: *const TaskIteration) -> u32 {
    // SAFETY: the verifier checks accesses to the program's context.
    let task = Task(unsafe { (*context).task });
    if !task.0.is_null()
        && let Some(copy) = SECCOMP_FILTERS.get(0)
        && u64::from(task.tid()) == copy.tid.get()
    {
        let _ = copy_filters(copy, task);
    }
    0
}

#[inline(always)]
fn copy_filters(copy: &FilterCopy, task: Task) -> Option<()> {
    let [seccomp, newest, previous, program, original, len, instructions] = &copy.offsets;
    let mut filter = Pointer(Pointer::from(task.0).at(seccomp).at(newest).load()?);
    let mut used = 0;
    for (count, copied_len) in copy.lens.iter().enumerate() {
        if filter.0 == 0 {
            copy.count.set(count as u64);
            break;
        }
        // The kernel keeps a filter as the process has given it, beside the translation that it runs.
        let source = Pointer(Pointer(filter.at(program).load()?).at(original).load()?);
        copied_len.set(source.at(len).load::<u16>()?.into());
        // The length is read back as a whole word, so that the verifier sees the test and the use in one register.
        let (from, len) = (source.at(instructions).load::<u64>()?, copied_len.get() as usize);
        if len > MAX_FILTER_LEN || used >= MAX_TOTAL_LEN {
            return None;
        }
        // The verifier of Linux 6.1 forgets that test once `used` is on the stack, so the remainder bounds it again.
        // SAFETY: the variable is valid. The volatile read keeps the compiler from dropping the remainder.
        let start = unsafe { (&raw const used).read_volatile() } % MAX_TOTAL_LEN;
        let into = (&raw const copy.instructions[start]).cast_mut();
        // SAFETY: the words may change at any time, and those from `used` on have room for the longest filter.
        if unsafe { bpf_probe_read_kernel(into.cast(), 8 * len as u32, from as _) } != 0 {
            return None;
        }
        used += len;
        filter = Pointer(filter.at(previous).load()?);
    }
    Some(())
}
