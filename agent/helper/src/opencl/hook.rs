//! Installs the helper's hooks in a driver's dispatch table, and uninstalls them once no recording is attached.

use core::{
    mem::{MaybeUninit, transmute},
    ptr::null,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
};

use super::{
    driver::*,
    events::{HOOKED, HOOKED_FUNCTIONS, ICD2_TAG, OTHER_DRIVER, REFUSED},
    intercept::intercept,
    pending::{self, Poll},
    shadow_queues, state,
};
use crate::{
    DISPATCH_TABLE_LEN, OpenClArguments,
    arch::thunks,
    probe::{emit, is_attached},
    ring, syscall,
};

const DEVICE_PLATFORM: usize = 0x1031;
const PLATFORM_VERSION: usize = 0x0901;
/// The length of the dispatch table of a driver for OpenCL 1.2.
const OPENCL_1_2_TABLE_LEN: usize = 123;

/// The hooks of one driver are numbered from zero, in the order of [`HOOKED_FUNCTIONS`].
pub const HOOK_COUNT: usize = HOOKED_FUNCTIONS.len();

/// The index of each hook in a dispatch table. The list of functions itself would need relocations for their names.
static TABLE_INDICES: [u8; HOOK_COUNT] = {
    let (mut indices, mut hook) = ([0; HOOK_COUNT], 0);
    while hook < HOOK_COUNT {
        indices[hook] = HOOKED_FUNCTIONS[hook].0;
        hook += 1;
    }
    indices
};

/// For each driver, whether its dispatch table is in read-only memory.
static IS_READ_ONLY: [AtomicBool; MAX_DRIVERS] = [const { AtomicBool::new(false) }; _];
/// For each driver, whether its hooks are installed.
static IS_HOOKED: [AtomicBool; MAX_DRIVERS] = [const { AtomicBool::new(false) }; _];

// One thunk for each hook of each driver.
thunks::define_thunks!(MAX_DRIVERS * HOOK_COUNT, intercept);

/// Returns the address that the dispatch table of `driver` holds for `hook` while the hook is installed.
fn thunk(driver: Driver, hook: usize) -> usize {
    thunks::address(driver.0 * HOOK_COUNT + hook)
}

pub fn table_index_of(hook: usize) -> u8 {
    TABLE_INDICES[hook % HOOK_COUNT]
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
    IS_HOOKED[driver.0 % MAX_DRIVERS].store(installed, SeqCst);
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
    let platform = match request.platform {
        0 => driver.query(
            GET_DEVICE_INFO,
            driver.query(GET_QUEUE_INFO, request.queue, QUEUE_DEVICE)?,
            DEVICE_PLATFORM,
        )?,
        platform => platform,
    };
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
        state.dependencies.begin(request.follows_dependencies != 0);
        set_hooks(driver, true)
    };
    (ring::open() && state::allocate() && state::with(install_hooks)).then_some(())
}

/// Returns the address of the table through which the loader calls the driver of `object`.
///
/// # Safety
/// `object` must be an OpenCL object that the loader has handed out.
unsafe fn dispatch_table_of(object: *const *const u64) -> usize {
    // SAFETY: an object begins with the address of its driver's table, and has a second word if that table has the tag.
    unsafe {
        let has_loaders_table = **object == ICD2_TAG && !(*object.add(1)).is_null();
        *object.add(has_loaders_table.into()) as usize
    }
}

/// Reports the drivers that the loader knows besides that of `request`, and returns whether those are all.
fn report_other_drivers(request: &OpenClArguments) -> bool {
    type ListPlatforms = Option<extern "C" fn(u32, &mut [usize; MAX_DRIVERS], &mut u32) -> i32>;
    let (mut platforms, mut count) = ([0; MAX_DRIVERS], 0);
    // SAFETY: the daemon took the address from the symbol of `clGetPlatformIDs`, or has passed zero.
    let list_platforms = unsafe { transmute::<usize, ListPlatforms>(request.list_platforms) };
    if list_platforms.is_none_or(|list| list(MAX_DRIVERS as u32, &mut platforms, &mut count) != 0) {
        return false;
    }
    for platform in platforms.into_iter().filter(|&platform| platform != 0) {
        // SAFETY: the loader has just handed the platform out.
        let table = unsafe { dispatch_table_of(platform as _) };
        if table != request.table {
            emit(OTHER_DRIVER, null(), platform as u64, table as _, null());
        }
    }
    count as usize <= MAX_DRIVERS
}

/// The entry point of the injected helper. The thread that runs it was about to enqueue a command, so it may call the
/// loader and the drivers.
#[unsafe(no_mangle)]
extern "C" fn rprofd_hook_opencl(request: &OpenClArguments) {
    match install(request) {
        Some(()) => emit(HOOKED, null(), report_other_drivers(request).into(), request.table as _, null()),
        None => emit(REFUSED, null(), 0, request.table as _, null()),
    }
}

/// Releases what the helper holds, and uninstalls the hooks of every driver if nothing needs them any more. The hooks
/// stay for as long as the program holds an event whose type is overridden.
pub fn uninstall() {
    pending::collect(Poll::ReleaseAll);
    shadow_queues::retire_all();
    state::with(|state| {
        if state.launching == 0 && state.event_types.len == 0 && state.pending.is_empty() && !is_attached() {
            for driver in (0..MAX_DRIVERS).map(Driver) {
                if IS_HOOKED[driver.0].load(SeqCst) {
                    set_hooks(driver, false);
                }
            }
        }
    });
}
