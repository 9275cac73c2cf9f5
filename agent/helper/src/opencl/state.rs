//! All that the helper remembers, behind one lock. It begins as zeros, in memory that is mapped once and stays.

use core::sync::atomic::{
    AtomicU32, AtomicUsize,
    Ordering::{Acquire, Release, SeqCst},
};

use super::{disguises::Disguises, pending::Pending, syscall, twins::Twins};

const FREE: u32 = 0;
const HELD: u32 = 1;
const AWAITED: u32 = 2;

static LOCK: AtomicU32 = AtomicU32::new(FREE);
static ADDRESS: AtomicUsize = AtomicUsize::new(0);

#[repr(C)]
pub struct State {
    /// Whether commands are timed, or only announced.
    pub timing: bool,
    pub launches: u64,
    /// Threads that are in the middle of a launch.
    pub launching: usize,
    pub twins: Twins,
    pub disguises: Disguises,
    pub pending: Pending,
}

#[inline(never)]
fn lock() {
    if LOCK.compare_exchange(FREE, HELD, Acquire, Acquire).is_err() {
        while LOCK.swap(AWAITED, Acquire) != FREE {
            syscall::sleep_while(&LOCK, AWAITED);
        }
    }
}

#[inline(never)]
fn unlock() {
    if LOCK.swap(FREE, Release) == AWAITED {
        syscall::wake_one(&LOCK);
    }
}

/// Tells whether there is memory for it. Nothing else here may be called until there is.
pub fn prepare() -> bool {
    lock();
    if ADDRESS.load(SeqCst) == 0 {
        ADDRESS.store(syscall::map(size_of::<State>()).unwrap_or(0), SeqCst);
    }
    unlock();
    ADDRESS.load(SeqCst) != 0
}

#[inline(always)]
pub fn with<T>(work: impl FnOnce(&mut State) -> T) -> T {
    lock();
    // SAFETY: it has been mapped, zeros are a valid state, and the lock keeps other threads out.
    let result = work(unsafe { &mut *(ADDRESS.load(Acquire) as *mut State) });
    unlock();
    result
}
