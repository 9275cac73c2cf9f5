//! The maps that several programs use, with accessors that hand out references.

use aya_ebpf::{
    bindings::{BPF_F_MMAPABLE, BPF_F_NO_PREALLOC},
    btf_maps::{Array, ArrayOfMaps, HashMap},
    macros::btf_map,
};
use rprofd_shared::{
    address::AddressSpace,
    control::Control,
    probe::{Binding, Key},
    tables::{BASE_LEN, EXTENSION_LEN, MAX_EXTENSIONS, place_in_extension},
    task::{MAX_PROCESSES, MAX_THREADS, Thread},
};

use super::task::Task;

pub const MMAPABLE: usize = BPF_F_MMAPABLE as usize;
pub const NO_PREALLOC: usize = BPF_F_NO_PREALLOC as usize;

#[btf_map]
static CONTROL: Array<Control, 1, MMAPABLE> = Array::new();
/// The first array of the [tables](rprofd_shared::tables), and the further ones that the daemon has added.
#[btf_map]
static TABLES: Array<u64, BASE_LEN, MMAPABLE> = Array::new();
#[btf_map]
static TABLE_EXTENSIONS: ArrayOfMaps<Array<u64, EXTENSION_LEN, MMAPABLE>, MAX_EXTENSIONS> = ArrayOfMaps::new();
/// The threads of the recording, by id.
#[btf_map]
pub static THREADS: HashMap<u32, Thread, MAX_THREADS, NO_PREALLOC> = HashMap::new();
/// The executable mappings of each process, by its id.
#[btf_map]
pub static ADDRESS_SPACES: HashMap<u32, AddressSpace, MAX_PROCESSES, NO_PREALLOC> = HashMap::new();
/// The [`Binding`] of each key.
#[btf_map]
pub static BINDINGS: HashMap<Key, u64, 1024> = HashMap::new();

#[inline(always)]
pub fn control() -> Option<&'static Control> {
    CONTROL.get(0)
}

/// The entry of the [tables](rprofd_shared::tables) at `index`.
#[inline(always)]
pub fn table_entry(index: u64) -> Option<u64> {
    match place_in_extension(index as usize) {
        None => TABLES.get(index as u32).copied(),
        Some((extension, position)) => TABLE_EXTENSIONS.get_value(extension as u32, &(position as u32)).copied(),
    }
}

/// The state of `task`, if the task belongs to the recording. Every program drops other tasks' events by this.
#[inline(always)]
pub fn thread(task: Task) -> Option<&'static mut Thread> {
    thread_by_id(task.tid(), task.pid())
}

#[inline(always)]
pub fn thread_by_id(tid: u32, pid: u32) -> Option<&'static mut Thread> {
    // SAFETY: the entry outlives the program. Only the thread's own CPU writes the entry while the thread runs, and
    // only the thread's waker, under the scheduler's locks, while it does not.
    let thread = unsafe { &mut *THREADS.get_ptr_mut(tid)? };
    if thread.pid != u64::from(pid) {
        // This side effect keeps a branch here. The compiler would otherwise pick the result without one, and repeat the
        // comparison later, and the verifier would not see that the two agree.
        // SAFETY: the reference is valid.
        unsafe { (&raw const thread.pid).read_volatile() };
        return None;
    }
    Some(thread)
}

/// Like [`thread`], but quicker to drop other tasks. For the programs that only run beside a persistent tracer.
#[inline(always)]
pub fn traced_thread(task: Task) -> Option<&'static mut Thread> {
    if task.is_traced() { thread(task) } else { None }
}

#[inline(always)]
pub fn address_space(pid: u32) -> Option<&'static AddressSpace> {
    // SAFETY: a replaced entry is freed only after running programs have finished.
    unsafe { ADDRESS_SPACES.get(pid) }
}

#[inline(always)]
pub fn binding(key: &Key) -> Option<Binding> {
    // SAFETY: the entry outlives the program.
    unsafe { BINDINGS.get(key) }.map(|&binding| Binding(binding))
}
