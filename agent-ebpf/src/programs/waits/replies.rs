//! Times each request on a connection until its reply. In an event loop, a request waits while its thread does
//! something else, so the wait shows only on the connection.
//!
//! The other end counts as a thread that takes over the sender's virtual clock, and hands it back with the reply. If the
//! experiment selects that peer, the time in between is credited.

use aya_ebpf::{
    bindings::BPF_ANY,
    btf_maps::{LruHashMap, PerCpuArray},
    macros::{btf_map, btf_tracepoint},
    programs::BtfTracePointContext,
};
use rprofd_shared::{
    control::Control,
    selection::TimeFilter,
    task::Thread,
    wait::{Field, NO_SYSCALL, WaitKey, cause, flag, sampling_weight, waker},
};

use super::{
    enabled_control,
    kernel_memory::Pointer,
    sockets::{self, Connection},
    sums,
};
use crate::programs::{
    maps, selected_waits,
    task::{Task, current_pid, current_tid, now, random},
    virtual_clock::update_clock,
};

/// Data on a socket wakes its reader within this many nanoseconds.
const WAKE_UP_LEAD: u64 = 30_000;

/// What a recorded thread has last sent on a socket.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Request {
    /// Zero once the reply has come.
    sent_at: u64,
    experiment: u64,
    local_delay: u64,
    /// The [intercept](rprofd_shared::control::Experiment::intercept) if the peer is selected, and otherwise zero.
    intercept: u64,
    /// The id of the peer's address, or zero if the peer is a client.
    peer: u64,
    pid: u32,
    /// How many requests this one stands for in the sums.
    weight: u16,
    /// Tells the socket from an earlier one at the same address.
    local_port: u16,
}

/// The reply that has last arrived on a CPU.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Reply {
    arrived_at: u64,
    pub local_delay: u64,
    pub is_from_client: u64,
}

/// By the kernel's address of the socket.
#[btf_map]
static REQUESTS: LruHashMap<u64, Request, { 1 << 12 }> = LruHashMap::new();

#[btf_map]
static LAST_REPLY: PerCpuArray<Reply, 1> = PerCpuArray::new();

/// The reply that is causing the wake-up under way, if there is one.
#[inline(always)]
pub fn take_reply(now: u64) -> Option<Reply> {
    // SAFETY: the entry belongs to this CPU.
    let reply = unsafe { &mut *LAST_REPLY.get_ptr_mut(0)? };
    (now.wrapping_sub(core::mem::take(&mut reply.arrived_at)) < WAKE_UP_LEAD).then_some(*reply)
}

#[inline(always)]
fn request_on(socket: u64) -> Option<&'static mut Request> {
    // SAFETY: the entry outlives the program; a lost race only loses one request from an estimate.
    REQUESTS.get_ptr_mut(socket).map(|request| unsafe { &mut *request }).filter(|request| request.sent_at != 0)
}

#[inline(always)]
fn local_port(control: &Control, socket: *const u8) -> u16 {
    Pointer::from(socket).read(control, Field::LocalPort).unwrap_or(0)
}

/// Marks a request as answered, and stops the credit that it has been earning.
#[inline(always)]
fn close(control: &Control, request: &mut Request) {
    request.sent_at = 0;
    if request.intercept != 0 && request.experiment == control.experiment.id.get() {
        control.experiment.leading_wait(request.experiment).compare_and_swap(request.intercept, 0);
    }
}

#[btf_tracepoint(function = "sock_send_length")]
pub fn replies_send(context: BtfTracePointContext) -> u32 {
    if let Some(thread) = maps::thread(Task::current())
        && let Some(control) = enabled_control()
        && context.arg::<i32>(1) > 0
    {
        open(control, thread, context.arg(0));
    }
    0
}

#[inline(always)]
fn open(control: &Control, thread: &mut Thread, socket: *const u8) {
    let (experiment, filter, now) = (&control.experiment, control.experiment.filter(), now());
    let weight = sampling_weight(&mut thread.request_budget, now, random) as u16;
    let passes_clock = filter.has(TimeFilter::OWN_WAITS.with(TimeFilter::REPLIES));
    if weight == 0 && !passes_clock {
        return;
    }
    let (mut connection, local_port) = (Connection::default(), local_port(control, socket));
    sockets::describe_socket(control, Pointer::from(socket), &mut connection);
    let is_open = request_on(socket as u64).is_some_and(|request| request.local_port == local_port);
    if is_open || (connection.is_server && !passes_clock) {
        return;
    }
    update_clock(control, thread, now);
    let mut request = Request {
        sent_at: now,
        experiment: thread.clock.experiment,
        local_delay: thread.clock.local_delay,
        intercept: 0,
        peer: if connection.is_server { 0 } else { connection.object },
        pid: current_pid(),
        weight,
        local_port,
    };
    if filter.has(TimeFilter::REPLIES) && request.peer == experiment.selected_peer.get() {
        request.intercept = experiment.intercept(request.local_delay, now);
        experiment.leading_wait(request.experiment).raise(request.intercept);
    }
    let _ = REQUESTS.insert(socket as u64, request, BPF_ANY.into());
}

/// A quick reply can arrive before its request is noted. Reading that reply then closes the request.
#[btf_tracepoint(function = "sock_recv_length")]
pub fn replies_receive(context: BtfTracePointContext) -> u32 {
    if let Some(request) = request_on(context.arg::<*const u8>(0) as u64)
        && let Some(control) = maps::control()
        && context.arg::<i32>(1) >= 0
    {
        close(control, request);
    }
    0
}

#[btf_tracepoint(function = "sk_data_ready")]
pub fn replies_arrive(context: BtfTracePointContext) -> u32 {
    if let Some(request) = request_on(context.arg::<*const u8>(0) as u64)
        && let Some(control) = enabled_control()
    {
        if request.local_port == local_port(control, context.arg(0)) {
            let _ = note_reply(control, request);
        }
        close(control, request);
    }
    0
}

#[inline(always)]
fn note_reply(control: &Control, request: &Request) -> Option<()> {
    let (now, is_local) = (now(), current_tid() != 0 && super::waker::is_sending_locally(control));
    // A recorded thread that replies passes on its own clock.
    if is_local && maps::thread(Task::current()).is_some() {
        return None;
    }
    let waited = now.saturating_sub(request.sent_at);
    if request.experiment == control.experiment.id.get() {
        let mut local_delay = request.local_delay;
        if request.intercept != 0 {
            local_delay += selected_waits::credit_for(control, waited);
            control.experiment.granted_delay(request.experiment).raise(local_delay);
        }
        let reply = Reply { arrived_at: now, local_delay, is_from_client: (request.peer == 0).into() };
        // SAFETY: the entry belongs to this CPU.
        unsafe { *LAST_REPLY.get_ptr_mut(0)? = reply };
    }
    if request.peer != 0 && request.weight != 0 {
        let mut key = WaitKey {
            pid: request.pid,
            object: request.peer,
            syscall: NO_SYSCALL,
            cause: cause::REPLY,
            flags: flag::PEER_IS_SERVER,
            waker: if is_local { waker::THREAD } else { waker::KERNEL },
            waker_pid: if is_local { current_pid() } else { 0 },
            ..WaitKey::default()
        };
        sums::add(control, &mut key, waited, request.weight.into());
    }
    Some(())
}
