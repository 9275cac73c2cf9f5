//! Installs the helper's callbacks in a running Kokkos program, and uninstalls them once no recording is attached.
//!
//! This code takes no lock and allocates nothing, so it may run wherever a signal handler may.

use core::{
    mem::{MaybeUninit, transmute},
    sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering::SeqCst},
};

use super::{callbacks, fences, span_events};
use crate::{KOKKOS_CALLBACKS, KokkosArguments, arch::abi, probe};

// The values of `STATE`.
const UNINSTALLED: u8 = 0;
/// A thread is installing or uninstalling the callbacks.
const CHANGING: u8 = 1;
const INSTALLED: u8 = 2;
/// Kokkos has loaded the helper as its tool, so there is nothing to install or uninstall.
const LOADED_AS_TOOL: u8 = 3;

/// The most words that Kokkos's table of callbacks has in any version.
const MAX_TABLE_WORDS: usize = 512;
/// The words at the start of Kokkos's table that hold profiling callbacks. The callbacks for tuning come after them.
const PROFILING_WORDS: usize = 32;
// Indices into `KOKKOS_CALLBACKS`.
const END_SCAN: usize = 2;
const POP_REGION: usize = 3;
const PUSH_REGION: usize = 12;
/// In [`PREVIOUS`]: the helper's callback is being installed, and what it replaces will be known in a moment.
const NOT_YET_KNOWN: usize = usize::MAX;
/// In [`CALLING_THREAD`]: the callbacks have run on more than one thread.
const SEVERAL_THREADS: usize = usize::MAX;
/// How often a callback reads [`PREVIOUS`] while that is [`NOT_YET_KNOWN`], before it gives up on passing the event on.
const MAX_SPINS: u32 = 1 << 24;

static STATE: AtomicU8 = AtomicU8::new(UNINSTALLED);
/// Whether the callbacks of regions have been left out.
static LACKS_REGIONS: AtomicBool = AtomicBool::new(false);
static GET_CALLBACKS: AtomicUsize = AtomicUsize::new(0);
static SETTERS: [AtomicUsize; KOKKOS_CALLBACKS.len()] = [const { AtomicUsize::new(0) }; _];
/// The callback that each of the helper's callbacks has replaced, or zero if there was none.
static PREVIOUS: [AtomicUsize; KOKKOS_CALLBACKS.len()] = [const { AtomicUsize::new(0) }; _];
/// The thread pointer of the one thread that has run the callbacks, zero before the first call, or [`SEVERAL_THREADS`].
static CALLING_THREAD: AtomicUsize = AtomicUsize::new(0);

/// A copy of Kokkos's table of callbacks. The order of the table differs between versions, so a callback is found by
/// its address.
struct CallbackTable(MaybeUninit<[usize; MAX_TABLE_WORDS]>);

impl CallbackTable {
    /// Copies the table from Kokkos, and returns its profiling callbacks.
    #[inline(always)]
    fn read(&mut self) -> &[usize; PROFILING_WORDS] {
        // SAFETY: Kokkos's `get_callbacks` returns the table by value. The buffer is large enough for it, and the call
        // initialises the words that are read.
        unsafe {
            abi::call_returning_struct(GET_CALLBACKS.load(SeqCst), self.0.as_mut_ptr().cast());
            &*self.0.as_ptr().cast()
        }
    }
}

/// Whether Kokkos has no callback at all.
#[inline(never)]
fn is_table_empty() -> bool {
    CallbackTable(MaybeUninit::uninit()).read().iter().all(|&callback| callback == 0)
}

/// Whether Kokkos has callbacks for the start and the end of a region. In every version, those two follow `end_scan`,
/// the callback for the end of a scan.
#[inline(never)]
fn has_region_callbacks(end_scan: usize) -> bool {
    let mut table = CallbackTable(MaybeUninit::uninit());
    table
        .read()
        .windows(3)
        .any(|words| matches!(*words, [scan, push, pop] if scan == end_scan && push != 0 && pop != 0))
}

fn call_setter(setter: usize, callback: usize) {
    // SAFETY: the daemon took the address from the symbol of a setter.
    (unsafe { transmute::<usize, extern "C" fn(usize)>(setter) })(callback);
}

/// Returns the callback that the helper's callback `index` must pass its event on to, or zero if there is none. Also
/// notes which thread is calling.
#[inline(never)]
pub fn previous_callback(index: usize) -> usize {
    let thread = abi::thread_pointer();
    if CALLING_THREAD.load(SeqCst) != thread && CALLING_THREAD.compare_exchange(0, thread, SeqCst, SeqCst).is_err() {
        CALLING_THREAD.store(SEVERAL_THREADS, SeqCst);
    }
    let known =
        |_| PREVIOUS.get(index).map(|previous| previous.load(SeqCst)).filter(|&previous| previous != NOT_YET_KNOWN);
    (0..MAX_SPINS).find_map(known).unwrap_or(0)
}

pub fn set_loaded_as_tool() {
    STATE.store(LOADED_AS_TOOL, SeqCst);
}

/// Installs one callback. What it has replaced is found by comparing Kokkos's table before and after.
#[inline(never)]
fn install_one(index: usize, setter: usize, callback: usize) {
    let (mut before, mut after) = (CallbackTable(MaybeUninit::uninit()), CallbackTable(MaybeUninit::uninit()));
    let before = before.read();
    let (Some(saved_setter), Some(previous)) = (SETTERS.get(index), PREVIOUS.get(index)) else { return };
    if setter == 0 || before.contains(&callback) {
        return;
    }
    saved_setter.store(setter, SeqCst);
    previous.store(NOT_YET_KNOWN, SeqCst);
    call_setter(setter, callback);
    let replaced = after.read().iter().zip(before).find(|(now, _)| **now == callback);
    previous.store(replaced.map_or(0, |(_, &before)| before), SeqCst);
}

/// Installs the callbacks, and returns whether those of regions are among them. Returns `None` if none can be installed
/// at this moment.
pub fn install(kokkos: &KokkosArguments) -> Option<bool> {
    // SAFETY: the daemon took the address from the symbol of `Kokkos::is_initialized`.
    let is_initialized = unsafe { transmute::<usize, extern "C" fn() -> bool>(kokkos.is_initialized) };
    // Until Kokkos is initialised, it may still load a tool, whose callbacks would overwrite the helper's.
    if !is_initialized() {
        return None;
    }
    if kokkos.uses_ring != 0 {
        span_events::use_ring();
    }
    if let Err(state) = STATE.compare_exchange(UNINSTALLED, CHANGING, SeqCst, SeqCst) {
        return (state != CHANGING).then(|| !LACKS_REGIONS.load(SeqCst));
    }
    GET_CALLBACKS.store(kokkos.get_callbacks, SeqCst);
    if is_table_empty() {
        fences::take_over(kokkos);
    }
    let mut has_regions = true;
    callbacks::for_each_private(&mut |index, callback| {
        if has_regions || !matches!(index, POP_REGION | PUSH_REGION) {
            install_one(index, kokkos.setters.get(index).map_or(0, |&setter| setter), callback);
        }
        // The helper must add no fence to a region, where it might deadlock.
        if index == END_SCAN && fences::are_left_to_kokkos(kokkos) {
            has_regions = has_region_callbacks(callback);
        }
    });
    LACKS_REGIONS.store(!has_regions, SeqCst);
    STATE.store(INSTALLED, SeqCst);
    Some(has_regions)
}

/// Puts back what one callback has replaced, unless another tool has replaced the callback since, or that is not safe.
#[inline(never)]
fn uninstall_one(index: usize, callback: usize) {
    let (Some(setter), Some(previous)) = (SETTERS.get(index), PREVIOUS.get(index)) else { return };
    // Kokkos tests a callback for null and then reads it again to call it. So a callback may be cleared only if no
    // other thread calls Kokkos.
    let is_safe = previous.load(SeqCst) != 0 || CALLING_THREAD.load(SeqCst) != SEVERAL_THREADS;
    if is_safe && CallbackTable(MaybeUninit::uninit()).read().contains(&callback) {
        call_setter(setter.load(SeqCst), previous.load(SeqCst));
    }
}

/// Uninstalls the callbacks if no recording is attached. Call this function only at the end of a kernel, where Kokkos
/// is not about to call any other callback.
#[inline(never)]
pub fn uninstall_if_detached() {
    if probe::is_attached() || STATE.compare_exchange(INSTALLED, CHANGING, SeqCst, SeqCst).is_err() {
        return;
    }
    // A new recording may have attached since the check above, and been told that the callbacks are installed.
    let is_detached = !probe::is_attached();
    if is_detached {
        callbacks::for_each_private(&mut uninstall_one);
        if is_table_empty() {
            fences::hand_back();
        }
    }
    STATE.store(if is_detached { UNINSTALLED } else { INSTALLED }, SeqCst);
}
