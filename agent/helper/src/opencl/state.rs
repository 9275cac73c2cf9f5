//! The OpenCL helper's mutable state, behind one futex lock. The state begins as zeros, in memory that is mapped once
//! and never unmapped.

use core::sync::atomic::{
    AtomicU32, AtomicUsize,
    Ordering::{Acquire, Release, SeqCst},
};

use super::{
    dependencies::Dependencies, event_types::EventTypeOverrides, pending::Pending, shadow_queues::ShadowQueues,
};
use crate::syscall;

// The values of `LOCK`.
const UNLOCKED: u32 = 0;
const LOCKED: u32 = 1;
const CONTENDED: u32 = 2;

static LOCK: AtomicU32 = AtomicU32::new(UNLOCKED);
/// The address of the [`State`], or zero until [`allocate`] has succeeded.
static ADDRESS: AtomicUsize = AtomicUsize::new(0);

#[repr(C)]
pub struct State {
    /// Whether commands are timed. Otherwise only their launches are reported.
    pub timing: bool,
    /// The number of commands so far, which is also the id of the latest.
    pub launches: u64,
    /// The number of threads that are in the middle of enqueueing a command.
    pub launching: usize,
    pub dependencies: Dependencies,
    pub shadow_queues: ShadowQueues,
    pub event_types: EventTypeOverrides,
    pub pending: Pending,
}

#[inline(never)]
fn lock() {
    if LOCK.compare_exchange(UNLOCKED, LOCKED, Acquire, Acquire).is_err() {
        while LOCK.swap(CONTENDED, Acquire) != UNLOCKED {
            syscall::futex_wait(&LOCK, CONTENDED);
        }
    }
}

#[inline(never)]
fn unlock() {
    if LOCK.swap(UNLOCKED, Release) == CONTENDED {
        syscall::futex_wake_one(&LOCK);
    }
}

/// Maps the state unless it is mapped already, and returns whether it now is. [`with`] must not be called until this
/// function has returned true.
pub fn allocate() -> bool {
    lock();
    if ADDRESS.load(SeqCst) == 0 {
        ADDRESS.store(syscall::map_zeros(size_of::<State>()).unwrap_or(0), SeqCst);
    }
    unlock();
    ADDRESS.load(SeqCst) != 0
}

/// Runs `work` on the state, with the lock held. `work` must not call a driver.
#[inline(always)]
pub fn with<T>(work: impl FnOnce(&mut State) -> T) -> T {
    lock();
    // SAFETY: `allocate` has mapped the state, zeros are a valid state, and the lock keeps other threads out.
    let result = work(unsafe { &mut *(ADDRESS.load(Acquire) as *mut State) });
    unlock();
    result
}
