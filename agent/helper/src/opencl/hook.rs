//! Installs the helper's hooks in a driver's dispatch table, handles each call that they intercept, and uninstalls them
//! once no recording is attached.

use core::{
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
    shadow_queues, state,
};
use crate::{
    DISPATCH_TABLE_LEN, OpenClArguments,
    arch::thunks,
    probe::{emit, is_attached},
    syscall,
};

const DEVICE_PLATFORM: usize = 0x1031;
const PLATFORM_VERSION: usize = 0x0901;
/// The length of the dispatch table of a driver for OpenCL 1.2.
const OPENCL_1_2_TABLE_LEN: usize = 123;

/// The functions that are hooked although they enqueue no command. They are hooked first, since the hooks of the
/// commands rely on them.
const OBSERVED: [u8; 7] =
    [RETAIN_QUEUE, RELEASE_QUEUE, WAIT_FOR_EVENTS, GET_EVENT_INFO, RETAIN_EVENT, RELEASE_EVENT, FINISH];
/// The hooks of one driver are numbered from zero: first [`OBSERVED`], then [`COMMANDS`].
const HOOK_COUNT: usize = OBSERVED.len() + COMMANDS.len();

/// For each driver, whether its dispatch table is in read-only memory.
static IS_READ_ONLY: [AtomicBool; MAX_DRIVERS] = [const { AtomicBool::new(false) }; _];

// One thunk for each hook of each driver.
thunks::define_thunks!(MAX_DRIVERS * HOOK_COUNT, intercept);

/// Returns the address that the dispatch table of `driver` holds for `hook` while the hook is installed.
fn thunk(driver: Driver, hook: usize) -> usize {
    thunks::address(driver.0 * HOOK_COUNT + hook)
}

fn table_index_of(hook: usize) -> u8 {
    OBSERVED.get(hook).copied().unwrap_or_else(|| COMMANDS[(hook - OBSERVED.len()) % COMMANDS.len()].table_index)
}

/// Returns an entry of the driver's live dispatch table.
///
/// # Safety
///
/// The table must have an entry at `table_index`.
unsafe fn entry(driver: Driver, table_index: u8) -> &'static AtomicUsize {
    // SAFETY: the caller promises that the entry exists.
    unsafe { AtomicUsize::from_ptr((driver.table() as *mut usize).add(table_index.into())) }
}

/// Installs or uninstalls the hooks of one driver, and returns whether its table could be written. An entry that
/// another tool has replaced in the meantime is left alone. Call this function only with the state's lock held.
#[inline(never)]
fn set_hooks(driver: Driver, installed: bool) -> bool {
    let start = driver.table();
    let is_read_only = IS_READ_ONLY[driver.0 % MAX_DRIVERS].load(SeqCst);
    let available_hooks = || (0..HOOK_COUNT).filter(|&hook| driver.original(table_index_of(hook)).load(SeqCst) != 0);
    let end = start
        + size_of::<usize>() * available_hooks().map(|hook| usize::from(table_index_of(hook)) + 1).max().unwrap_or(0);
    // SAFETY: the pages get their original protection back, and only entries that have been read before are written.
    unsafe {
        if is_read_only && !syscall::protect(start, end, syscall::PROT_READ | syscall::PROT_WRITE) {
            return false;
        }
        for hook in available_hooks() {
            let (original, hooked) = (driver.original(table_index_of(hook)).load(SeqCst), thunk(driver, hook));
            let (from, to) = if installed { (original, hooked) } else { (hooked, original) };
            let _ = entry(driver, table_index_of(hook)).compare_exchange(from, to, SeqCst, SeqCst);
        }
        if is_read_only {
            syscall::protect(start, end, syscall::PROT_READ);
        }
    }
    true
}

/// Saves the driver's original entries at `table_indices`, unless they have been saved before.
fn save_originals(driver: Driver, table_indices: core::ops::Range<usize>) {
    for table_index in table_indices.map(|table_index| table_index as u8) {
        // SAFETY: the caller chooses indices that the driver's OpenCL version has.
        let function = unsafe { entry(driver, table_index) }.load(SeqCst);
        let _ = driver.original(table_index).compare_exchange(0, function, SeqCst, SeqCst);
    }
}

/// Hooks a driver. Returns `None` if that fails, as it does for a driver older than OpenCL 1.2.
fn install(request: &OpenClArguments) -> Option<()> {
    let driver = Driver::of_table(request.table)?;
    save_originals(driver, 0..usize::from(GET_QUEUE_INFO) + 1);
    let device = driver.query(GET_QUEUE_INFO, request.queue, QUEUE_DEVICE)?;
    let platform = driver.query(GET_DEVICE_INFO, device, DEVICE_PLATFORM)?;
    let mut buffer = MaybeUninit::<[u8; 1024]>::uninit();
    let version = driver.query_string(GET_PLATFORM_INFO, platform, PLATFORM_VERSION, &mut buffer) as *const [u8; 10];
    // SAFETY: a platform's version string begins with the ten bytes "OpenCL M.N".
    match unsafe { version.as_ref() }? {
        [.., b'2'..=b'9', b'.', _] => save_originals(driver, 0..DISPATCH_TABLE_LEN),
        [.., b'1', b'.', b'2'] => save_originals(driver, 0..OPENCL_1_2_TABLE_LEN),
        _ => return None,
    }
    IS_READ_ONLY[driver.0 % MAX_DRIVERS].store(request.is_read_only != 0, SeqCst);
    let install_hooks = |state: &mut state::State| {
        state.timing = request.timing != 0;
        set_hooks(driver, true)
    };
    (state::allocate() && state::with(install_hooks)).then_some(())
}

/// The entry point of the injected helper. The thread that runs it was about to enqueue a command, so it may call the
/// driver.
#[unsafe(no_mangle)]
extern "C" fn rprofd_hook_opencl(request: &OpenClArguments) {
    emit(if install(request).is_some() { HOOKED } else { REFUSED }, null(), 0, request.table as _, null());
}

/// Releases what the helper holds, and uninstalls the driver's hooks if nothing needs them any more. The hooks stay for
/// as long as the program holds an event whose type is overridden.
fn uninstall(driver: Driver) {
    pending::collect(Poll::ReleaseAll);
    shadow_queues::retire_all();
    state::with(|state| {
        if state.launching == 0 && state.event_types.len == 0 && state.pending.is_empty() && !is_attached() {
            set_hooks(driver, false);
        }
    });
}

/// Handles a call of one of the [`OBSERVED`] functions: follows reference counts, overrides event types, and polls the
/// pending commands after a wait.
fn observe(driver: Driver, table_index: u8, arguments: &Arguments) -> usize {
    let &[object, parameter, _, value_out, ..] = arguments;
    // References are counted before the call, because once an object is released a new object may get its address.
    match table_index {
        RETAIN_QUEUE | RELEASE_QUEUE => {
            shadow_queues::change_references(object, if table_index == RETAIN_QUEUE { 1 } else { -1 })
        }
        RETAIN_EVENT | RELEASE_EVENT => {
            state::with(|state| {
                state.event_types.change_references(object, if table_index == RETAIN_EVENT { 1 } else { -1 })
            });
        }
        _ => {}
    }
    let result = driver.forward(table_index, arguments);
    let is_answered = |name| {
        table_index == GET_EVENT_INFO && parameter as u32 as usize == name && result as i32 == 0 && value_out != 0
    };
    if is_answered(EVENT_TYPE)
        && let Some(command_type) = state::with(|state| state.event_types.command_type(object))
    {
        // SAFETY: the driver has just written a command type to this address.
        unsafe { (value_out as *mut u32).write_unaligned(command_type) };
    }
    // SAFETY: the driver has just written a status to this address.
    let is_complete = is_answered(EVENT_STATUS) && unsafe { (value_out as *const i32).read_unaligned() } == 0;
    if is_complete || matches!(table_index, FINISH | WAIT_FOR_EVENTS | RELEASE_QUEUE) {
        pending::collect(if table_index == FINISH { Poll::AfterFinish } else { Poll::AfterWait });
    }
    result
}

/// Handles every hooked call. `number` is that of the thunk, which tells the driver and the hook.
extern "C" fn intercept(number: u32, arguments: &mut Arguments) -> usize {
    let (driver, hook) = (Driver(number as usize / HOOK_COUNT), number as usize % HOOK_COUNT);
    let begin_launch = |state: &mut state::State| {
        let is_recording = is_attached();
        if is_recording {
            state.launching += 1;
        }
        is_recording
    };
    let result = match hook.checked_sub(OBSERVED.len()).and_then(|index| COMMANDS.get(index)) {
        None => observe(driver, table_index_of(hook), arguments),
        Some(command) if state::with(begin_launch) => {
            let result = enqueue(driver, command, arguments);
            state::with(|state| state.launching -= 1);
            result
        }
        Some(command) => driver.forward(command.table_index, arguments),
    };
    if !is_attached() {
        uninstall(driver);
    }
    result
}
