//! Calls whose entry probe has fired and whose return probe has not.

use aya_ebpf::{btf_maps::LruHashMap, macros::btf_map};
use rprofd_shared::task::MAX_THREADS;

use super::{arch::UserRegisters, task::current_tid};

/// What is kept from the entry of a call until its return.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct OpenCall {
    /// The time at which an OpenCL call began, or the size that an allocation asks for.
    pub start_or_size: u64,
    /// The real return address, which the return probe has replaced on the stack.
    pub return_address: u64,
    /// Where the call will put its status or its block, or zero.
    pub result_address: u64,
    pub allocation_site: u64,
    pub was_held: u32,
    /// Non-zero if the call began outside the `--between` interval.
    pub is_outside: u32,
}

/// By thread, and by the stack pointer with which the call will return.
#[btf_map]
static OPEN_CALLS: LruHashMap<[u64; 2], OpenCall, MAX_THREADS> = LruHashMap::new();

/// Remembers the call that the current thread is entering. `flags` are those of `bpf_map_update_elem`.
#[inline(always)]
pub fn insert(registers: UserRegisters, call: OpenCall, flags: u64) {
    let _ = OPEN_CALLS.insert([current_tid().into(), registers.sp_after_return()], call, flags);
}

/// The real return address of the current thread's call that will return with `sp`.
#[inline(always)]
pub fn return_address(sp: u64) -> Option<u64> {
    // SAFETY: the entry outlives the program.
    unsafe { OPEN_CALLS.get([current_tid().into(), sp]) }.map(|call| call.return_address)
}

/// Removes and returns the current thread's call that has returned with `sp`.
#[inline(always)]
pub fn take(sp: u64) -> Option<OpenCall> {
    let key = [current_tid().into(), sp];
    // SAFETY: the entry outlives the program.
    let call = unsafe { OPEN_CALLS.get(key) }.copied();
    let _ = OPEN_CALLS.remove(key);
    call
}
