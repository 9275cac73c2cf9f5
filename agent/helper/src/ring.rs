//! Writes a helper's events to the ring that the daemon reads. Nothing here takes a lock, allocates or waits, so any
//! thread or signal handler may write.
//!
//! A child of `fork` inherits neither the ring nor what the helper knows of it, and maps a ring of its own if it is
//! being recorded. An exec removes the ring with the rest of the memory, and there is no descriptor to inherit.

use core::{
    ffi::c_char,
    mem::transmute,
    ptr::null,
    sync::atomic::{
        AtomicU64, AtomicUsize,
        Ordering::{Acquire, Relaxed, Release, SeqCst},
    },
};

use crate::{
    arch::abi::thread_pointer,
    probe::{emit, is_attached},
    ring_format::*,
    syscall::{self, CLOCK_MONOTONIC},
};

const WRITER_BITS: u32 = 11;
/// A thread's entry in [`Private::writers`] is one of this many in a row.
const WRITER_SLOTS: usize = 4;
/// The daemon is woken each time that this many words have been written.
const WAKE_UP_WORDS: u32 = CAPACITY / 8;

#[repr(C)]
struct Ring {
    head: AtomicU64,
    padding: [u8; RECORDS_OFFSET - 8],
    words: [AtomicU64; CAPACITY as usize],
}

/// What belongs to this process alone. A child of `fork` finds zeros here. The daemon knows the first two fields.
#[repr(C)]
struct Private {
    /// The address of the [`Ring`], or zero.
    ring: AtomicUsize,
    /// The address of the vDSO's `clock_gettime`, or zero.
    clock: AtomicUsize,
    /// Non-zero once this process has tried to map a ring.
    has_tried: AtomicUsize,
    /// Non-zero if the ring has been written since its memory was last freed.
    is_used: AtomicUsize,
    /// A hash table of the thread pointers that the daemon has been told of.
    writers: [AtomicUsize; 1 << WRITER_BITS],
}

/// The address of the [`Private`], or zero.
static PRIVATE: AtomicUsize = AtomicUsize::new(0);

fn private() -> Option<&'static Private> {
    // SAFETY: the memory is never unmapped, and zeros are a valid value.
    unsafe { (PRIVATE.load(Acquire) as *const Private).as_ref() }
}

/// Stores the result of `map` in `address`, unless that is set. A thread that loses a race leaves its memory untouched.
#[inline(always)]
fn map_once(address: &AtomicUsize, map: impl FnOnce() -> Option<usize>) {
    if address.load(SeqCst) == 0 {
        let _ = address.compare_exchange(0, map().unwrap_or(0), SeqCst, SeqCst);
    }
}

/// Maps the ring if need be, and returns whether there is one. The thread is held until each recording reads the ring.
/// Call this each time that a recording enters the helper, before the first [`write`].
#[inline(never)]
pub fn open() -> bool {
    map_once(&PRIVATE, || syscall::map_zeros_wiped_on_fork(size_of::<Private>()));
    let Some(private) = private() else { return false };
    map_once(&private.ring, || syscall::map_shared_not_inherited(RING_LEN));
    private.has_tried.store(1, SeqCst);
    let Some(ring) = private.ring() else { return false };
    private.writers.iter().for_each(|writer| writer.store(0, Relaxed));
    emit(OPENED, null(), ring.head.load(SeqCst), (&raw const *private).cast(), null());
    true
}

/// Gives the ring's memory back to the kernel if no recording is attached. The ring stays mapped.
#[inline(never)]
pub fn free_if_detached() {
    if !is_attached()
        && let Some(private) = private()
        && let Some(ring) = private.ring()
        && private.is_used.load(Relaxed) != 0
    {
        private.is_used.store(0, Relaxed);
        // SAFETY: the records are atomics, which may change at any time, and the helper never reads them.
        unsafe { syscall::free_shared_pages(ring.words.as_ptr() as usize, size_of_val(&ring.words)) };
    }
}

/// Returns the time of the monotonic clock in nanoseconds. That takes no syscall, unless the host's clock needs one.
#[inline(never)]
pub fn now() -> u64 {
    let mut time = [0u64; 2];
    match private().map_or(0, |private| private.clock.load(Relaxed)) {
        0 => syscall::read_monotonic_clock(&mut time),
        // SAFETY: the daemon has found this function in the vDSO. The function leaves `errno` alone.
        clock => unsafe { transmute::<usize, extern "C" fn(usize, &mut [u64; 2])>(clock)(CLOCK_MONOTONIC, &mut time) },
    }
    time[0].wrapping_mul(1_000_000_000).wrapping_add(time[1])
}

impl Private {
    fn ring(&self) -> Option<&'static Ring> {
        // SAFETY: the ring is never unmapped, and a child of `fork`, which lacks it, finds no address here.
        unsafe { (self.ring.load(Acquire) as *const Ring).as_ref() }
    }

    /// Tells the daemon which thread has this thread pointer, unless it has been told.
    fn introduce(&self, thread: usize) {
        let first = thread.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - WRITER_BITS);
        let slot = |offset: usize| &self.writers[(first + offset) % self.writers.len()];
        let found = (0..WRITER_SLOTS).map(slot).find(|slot| [0, thread].contains(&slot.load(Relaxed)));
        let slot = found.unwrap_or(slot(0));
        if slot.load(Relaxed) != thread {
            emit(NEW_WRITER, null(), thread as u64, null(), null());
            slot.store(thread, Relaxed);
            self.is_used.store(1, Relaxed);
        }
    }
}

/// Returns the length of a C string, up to [`MAX_TEXT_LEN`]. A null pointer counts as the empty string.
///
/// # Safety
/// `text` must be null or a C string.
unsafe fn text_len(text: *const c_char) -> usize {
    // SAFETY: no byte after the string's end is read. The reads are volatile, or they would become a call of `strlen`.
    (0..MAX_TEXT_LEN).take_while(|&index| !text.is_null() && unsafe { text.add(index).read_volatile() } != 0).count()
}

/// Reports an event with the present time, which reaches the collectors as a `HelperEvent`. Does nothing if no recording
/// is attached.
///
/// # Safety
/// Each of `texts` must be null or a C string.
#[inline(always)]
pub unsafe fn write<const N: usize, const T: usize>(code: u16, numbers: [u64; N], texts: [*const c_char; T]) {
    const { assert!(N <= MAX_NUMBERS && T <= MAX_TEXTS) };
    // SAFETY: the caller promises the same.
    unsafe { write_record(code, &numbers, &texts) }
}

/// # Safety
/// As for [`write`], which also checks the lengths.
#[inline(never)]
unsafe fn write_record(code: u16, numbers: &[u64], texts: &[*const c_char]) {
    if !is_attached() {
        return free_if_detached();
    }
    let Some(private) = private() else { return };
    if private.has_tried.load(Relaxed) == 0 {
        open();
    }
    let Some(ring) = private.ring() else { return };
    let thread = thread_pointer();
    private.introduce(thread);
    let time = now();

    let (mut lens, mut words) = ([0; MAX_TEXTS], FIXED_WORDS + numbers.len());
    for (len, &text) in lens.iter_mut().zip(texts) {
        // SAFETY: the caller promises a C string.
        *len = unsafe { text_len(text) };
        words += *len / 8 + 1;
    }
    let header = RecordHeader::new(code, numbers.len(), words);
    let start = ring.head.fetch_add(ONE_RECORD + words as u64, SeqCst) as u32;
    let (mut position, mut checksum) = (start, Checksum::new(start, header));
    let mut append = |word: u64| {
        (position, checksum) = (position.wrapping_add(1), checksum.with(word));
        ring.words[(position % CAPACITY) as usize].store(word, Relaxed);
    };
    append(time);
    append(thread as u64);
    numbers.iter().for_each(|&number| append(number));
    for (&len, &text) in lens.iter().zip(texts) {
        // SAFETY: the string has `len` bytes.
        unsafe {
            (0..len / 8).for_each(|index| append(text.cast::<u64>().add(index).read_unaligned()));
            append((len / 8 * 8..len).rfold(0, |word, index| word << 8 | u64::from(text.add(index).read() as u8)));
        }
    }
    ring.words[(start % CAPACITY) as usize].store(checksum.seal(header), Release);
    if start % WAKE_UP_WORDS + words as u32 >= WAKE_UP_WORDS {
        emit(FILLING, null(), 0, null(), null());
    }
}
