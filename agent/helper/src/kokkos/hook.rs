//! Puts the callbacks in place in a running program, and takes them out again once nobody listens.
//!
//! It takes no lock and allocates nothing, so it may run wherever a signal handler may.

use core::{
    mem::{MaybeUninit, transmute},
    sync::atomic::{AtomicU8, AtomicUsize, Ordering::SeqCst},
};

use super::callbacks;
use crate::{CALLBACKS, Kokkos, sys};

const OUT: u8 = 0;
const CHANGING: u8 = 1;
const IN: u8 = 2;
/// Kokkos loaded the helper by itself.
const TOOL: u8 = 3;

/// Words that Kokkos's table of callbacks has at most, and how many of them come before those for tuning.
const TABLE: (usize, usize) = (512, 32);
/// In [`PREVIOUS`]: not known for another moment. In [`USER`]: more than one.
const UNSURE: usize = usize::MAX;
/// How often a callback looks again for what it has replaced.
const PATIENCE: u32 = 1 << 24;

static STATE: AtomicU8 = AtomicU8::new(OUT);
static GET_CALLBACKS: AtomicUsize = AtomicUsize::new(0);
static SETTERS: [AtomicUsize; CALLBACKS.len()] = [const { AtomicUsize::new(0) }; _];
/// What each callback has replaced.
static PREVIOUS: [AtomicUsize; CALLBACKS.len()] = [const { AtomicUsize::new(0) }; _];
/// The thread that the callbacks run on.
static USER: AtomicUsize = AtomicUsize::new(0);

/// A copy of Kokkos's table. Its order differs between versions, so a callback is found by its value.
struct Table(MaybeUninit<[usize; TABLE.0]>);

impl Table {
    #[inline(always)]
    fn read(&mut self) -> &[usize; TABLE.1] {
        // SAFETY: the function returns the table by value, which means that it fills the memory that it is given.
        unsafe {
            transmute::<usize, extern "C" fn(*mut usize)>(GET_CALLBACKS.load(SeqCst))(self.0.as_mut_ptr().cast());
            &*self.0.as_ptr().cast()
        }
    }
}

fn set(setter: usize, callback: usize) {
    // SAFETY: the daemon took the address from the symbol of a setter.
    (unsafe { transmute::<usize, extern "C" fn(usize)>(setter) })(callback);
}

/// Notes which thread a callback runs on, and returns the callback to pass the event on to, or zero.
#[inline(never)]
pub fn previous(index: usize) -> usize {
    let thread = super::thread();
    if USER.load(SeqCst) != thread && USER.compare_exchange(0, thread, SeqCst, SeqCst).is_err() {
        USER.store(UNSURE, SeqCst);
    }
    let known = |_| PREVIOUS.get(index).map(|previous| previous.load(SeqCst)).filter(|&previous| previous != UNSURE);
    (0..PATIENCE).find_map(known).unwrap_or(0)
}

pub fn become_tool() {
    STATE.store(TOOL, SeqCst);
}

#[inline(never)]
fn install_one(index: usize, setter: usize, callback: usize) {
    let (mut before, mut after) = (Table(MaybeUninit::uninit()), Table(MaybeUninit::uninit()));
    let before = before.read();
    let (Some(kept), Some(previous)) = (SETTERS.get(index), PREVIOUS.get(index)) else { return };
    if setter == 0 || before.contains(&callback) {
        return;
    }
    kept.store(setter, SeqCst);
    previous.store(UNSURE, SeqCst);
    set(setter, callback);
    let replaced = after.read().iter().zip(before).find(|(now, _)| **now == callback);
    previous.store(replaced.map_or(0, |(_, &before)| before), SeqCst);
}

/// Tells whether the callbacks are in place.
pub fn install(kokkos: &Kokkos) -> bool {
    // SAFETY: the daemon took the address from the symbol of that function.
    let is_initialized = unsafe { transmute::<usize, extern "C" fn() -> bool>(kokkos.is_initialized) };
    // Until then Kokkos may load a tool over them.
    if !is_initialized() {
        return false;
    }
    if let Err(state) = STATE.compare_exchange(OUT, CHANGING, SeqCst, SeqCst) {
        return state != CHANGING;
    }
    GET_CALLBACKS.store(kokkos.get_callbacks, SeqCst);
    callbacks::each(&mut |index, callback| {
        install_one(index, kokkos.setters.get(index).map_or(0, |&one| one), callback)
    });
    STATE.store(IN, SeqCst);
    true
}

#[inline(never)]
fn remove_one(index: usize, callback: usize) {
    let (Some(setter), Some(previous)) = (SETTERS.get(index), PREVIOUS.get(index)) else { return };
    // Kokkos tests a callback and then reads it again to call it, so another thread must never find it cleared.
    let is_safe = previous.load(SeqCst) != 0 || USER.load(SeqCst) != UNSURE;
    if is_safe && Table(MaybeUninit::uninit()).read().contains(&callback) {
        set(setter.load(SeqCst), previous.load(SeqCst));
    }
}

/// Call at the end of a kernel, where Kokkos is not about to call any other callback.
#[inline(never)]
pub fn leave_if_unheard() {
    if sys::has_listeners() || STATE.compare_exchange(IN, CHANGING, SeqCst, SeqCst).is_err() {
        return;
    }
    // The next recording may have begun just now, and been told that all is in place.
    let leaving = !sys::has_listeners();
    if leaving {
        callbacks::each(&mut remove_one);
    }
    STATE.store(if leaving { OUT } else { IN }, SeqCst);
}
