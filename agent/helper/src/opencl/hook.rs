//! Puts the helper into a driver's table, takes each call that comes through it, and leaves once nobody listens.

use core::{
    arch::global_asm,
    mem::MaybeUninit,
    ptr::null,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
};

use super::{
    commands::COMMANDS,
    driver::*,
    enqueue::enqueue,
    events::{HOOKED, REFUSED},
    pending::{self, Poll},
    state, syscall, twins,
};
use crate::{
    OpenCl, TABLE_LEN,
    sys::{emit, has_listeners},
};

const DEVICE_PLATFORM: usize = 0x1031;
const PLATFORM_VERSION: usize = 0x0901;
/// The table of a driver for OpenCL 1.2 ends here.
const OLD_TABLE_LEN: usize = 123;

/// The calls that are watched besides the commands. They are hooked first, since the commands rely on them.
const WATCHED: [u8; 7] =
    [RETAIN_QUEUE, RELEASE_QUEUE, WAIT_FOR_EVENTS, GET_EVENT_INFO, RETAIN_EVENT, RELEASE_EVENT, FINISH];
const HOOKS: usize = WATCHED.len() + COMMANDS.len();
const THUNK_LEN: usize = 16;

/// By driver.
static IS_READ_ONLY: [AtomicBool; MAX_DRIVERS] = [const { AtomicBool::new(false) }; _];

// A thunk for each hook of each driver. It lays out the arguments as an array, reading past the last if there are few.
global_asm!(
    ".pushsection .text.thunks, \"ax\"",
    ".balign {thunk_len}; .globl rprofd_thunks; .hidden rprofd_thunks",
    "rprofd_thunks: .cfi_startproc",
    ".set .Lnumber, 0",
    ".rept {thunks}",
    "endbr64; mov r11d, offset .Lnumber; jmp 2f; .balign {thunk_len}",
    ".set .Lnumber, .Lnumber + 1",
    ".endr",
    "2: push rbp; .cfi_def_cfa_offset 16; .cfi_offset rbp, -16",
    "mov rbp, rsp; .cfi_def_cfa_register rbp",
    ".rept 8",
    "push qword ptr [rsp + 72]",
    ".endr",
    "push r9; push r8; push rcx; push rdx; push rsi; push rdi",
    "mov edi, r11d; mov rsi, rsp; call {intercept}",
    "leave; .cfi_def_cfa rsp, 8",
    "ret; .cfi_endproc",
    ".popsection",
    thunk_len = const THUNK_LEN,
    thunks = const MAX_DRIVERS * HOOKS,
    intercept = sym intercept,
);

fn thunk(driver: Driver, hook: usize) -> usize {
    let first: usize;
    // SAFETY: it only takes an address.
    unsafe { core::arch::asm!("lea {}, [rip + rprofd_thunks]", out(reg) first, options(pure, nomem, nostack)) };
    first + (driver.0 * HOOKS + hook) * THUNK_LEN
}

fn place_of(hook: usize) -> u8 {
    WATCHED.get(hook).copied().unwrap_or_else(|| COMMANDS[(hook - WATCHED.len()) % COMMANDS.len()].place)
}

/// # Safety
/// The table must be that long.
unsafe fn entry(driver: Driver, place: u8) -> &'static AtomicUsize {
    // SAFETY: the caller's promise.
    unsafe { AtomicUsize::from_ptr((driver.table() as *mut usize).add(place.into())) }
}

/// Call with the lock held. An entry that another tool has taken since is left to it.
#[inline(never)]
fn switch(driver: Driver, on: bool) -> bool {
    let (start, is_read_only) = (driver.table(), IS_READ_ONLY[driver.0 % MAX_DRIVERS].load(SeqCst));
    let known = || (0..HOOKS).filter(|&hook| driver.function(place_of(hook)).load(SeqCst) != 0);
    let end = start + 8 * known().map(|hook| usize::from(place_of(hook)) + 1).max().unwrap_or(0);
    // SAFETY: the pages get their own protection back, and only known entries are reached.
    unsafe {
        if is_read_only && !syscall::protect(start, end, syscall::READ | syscall::WRITE) {
            return false;
        }
        for hook in known() {
            let (own, ours) = (driver.function(place_of(hook)).load(SeqCst), thunk(driver, hook));
            let (from, to) = if on { (own, ours) } else { (ours, own) };
            let _ = entry(driver, place_of(hook)).compare_exchange(from, to, SeqCst, SeqCst);
        }
        if is_read_only {
            syscall::protect(start, end, syscall::READ);
        }
    }
    true
}

fn learn(driver: Driver, places: core::ops::Range<usize>) {
    for place in places.map(|place| place as u8) {
        // SAFETY: the caller goes by the driver's version.
        let _ =
            driver.function(place).compare_exchange(0, unsafe { entry(driver, place) }.load(SeqCst), SeqCst, SeqCst);
    }
}

fn install(request: &OpenCl) -> Option<()> {
    let driver = Driver::of_table(request.table)?;
    learn(driver, 0..usize::from(GET_QUEUE_INFO) + 1);
    let device = driver.ask(GET_QUEUE_INFO, request.queue, QUEUE_DEVICE)?;
    let (platform, mut room) =
        (driver.ask(GET_DEVICE_INFO, device, DEVICE_PLATFORM)?, MaybeUninit::<[u8; 1024]>::uninit());
    let text = driver.ask_text(GET_PLATFORM_INFO, platform, PLATFORM_VERSION, &mut room) as *const [u8; 10];
    // SAFETY: the text begins with "OpenCL M.N".
    match unsafe { text.as_ref() }? {
        [.., b'2'..=b'9', b'.', _] => learn(driver, 0..TABLE_LEN),
        [.., b'1', b'.', b'2'] => learn(driver, 0..OLD_TABLE_LEN),
        _ => return None,
    }
    IS_READ_ONLY[driver.0 % MAX_DRIVERS].store(request.is_read_only != 0, SeqCst);
    let switch_on = |state: &mut state::State| {
        state.timing = request.timing != 0;
        switch(driver, true)
    };
    (state::prepare() && state::with(switch_on)).then_some(())
}

/// The entry point. The thread is about to enqueue a command, so it may call the driver.
#[unsafe(no_mangle)]
extern "C" fn rprofd_hook_opencl(request: &OpenCl) {
    emit(if install(request).is_some() { HOOKED } else { REFUSED }, null(), 0, request.table as _, null());
}

/// The hooks stay for as long as the program holds an event that needs its disguise.
fn leave(driver: Driver) {
    pending::collect(Poll::Abandon);
    twins::retire_all();
    state::with(|state| {
        if state.launching == 0 && state.disguises.len == 0 && state.pending.is_empty() && !has_listeners() {
            switch(driver, false);
        }
    });
}

fn watch(driver: Driver, place: u8, arguments: &Arguments) -> usize {
    let &[object, question, _, answer, ..] = arguments;
    // Once it is released, another may get its address.
    match place {
        RETAIN_QUEUE | RELEASE_QUEUE => twins::count(object, if place == RETAIN_QUEUE { 1 } else { -1 }),
        RETAIN_EVENT | RELEASE_EVENT => {
            state::with(|state| state.disguises.count(object, if place == RETAIN_EVENT { 1 } else { -1 }));
        }
        _ => {}
    }
    let result = driver.forward(place, arguments);
    let is_answered =
        |name| place == GET_EVENT_INFO && question as u32 as usize == name && result as i32 == 0 && answer != 0;
    if is_answered(EVENT_TYPE)
        && let Some(kind) = state::with(|state| state.disguises.kind(object))
    {
        // SAFETY: the driver has just written a number there.
        unsafe { (answer as *mut u32).write_unaligned(kind) };
    }
    // SAFETY: as above.
    let is_complete = is_answered(EVENT_STATUS) && unsafe { (answer as *const i32).read_unaligned() } == 0;
    if is_complete || matches!(place, FINISH | WAIT_FOR_EVENTS | RELEASE_QUEUE) {
        pending::collect(if place == FINISH { Poll::AfterFinish } else { Poll::AfterWait });
    }
    result
}

extern "C" fn intercept(number: u32, arguments: &mut Arguments) -> usize {
    let (driver, hook) = (Driver(number as usize / HOOKS), number as usize % HOOKS);
    let admit = |state: &mut state::State| has_listeners().then(|| state.launching += 1).is_some();
    let result = match hook.checked_sub(WATCHED.len()).and_then(|index| COMMANDS.get(index)) {
        None => watch(driver, place_of(hook), arguments),
        Some(command) if state::with(admit) => {
            let result = enqueue(driver, command, arguments);
            state::with(|state| state.launching -= 1);
            result
        }
        Some(command) => driver.forward(command.place, arguments),
    };
    if !has_listeners() {
        leave(driver);
    }
    result
}
