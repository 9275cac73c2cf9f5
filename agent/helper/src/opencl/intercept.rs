//! Handles and times each call that the hooks intercept.

use super::{
    commands::{COMMANDS, argument},
    dependencies::{self, FollowedCall, WaitList},
    driver::*,
    enqueue::enqueue,
    events::{CALL, NO_HANDLE, POLLS, USES_CALLBACKS},
    hook::{self, HOOK_COUNT, table_index_of},
    pending::{self, Poll},
    shadow_queues, state,
};
use crate::{probe::is_attached, ring};

/// The hooks of [`COMMANDS`] have the numbers from this one on.
const FIRST_COMMAND_HOOK: usize = HOOK_COUNT - COMMANDS.len();
const MIN_POLL_NS: u64 = 1000;

const _: () = {
    let mut index = 0;
    while index < COMMANDS.len() {
        assert!(COMMANDS[index].table_index == super::events::HOOKED_FUNCTIONS[FIRST_COMMAND_HOOK + index].0);
        index += 1;
    }
};

/// Makes a call that waits for a queue or for some events, and then polls the pending commands.
fn wait(queue: usize, list: WaitList, poll: Poll, call: impl FnOnce() -> usize) -> usize {
    let followed = dependencies::are_followed().then(|| FollowedCall::wait(queue, list));
    let result = call();
    let returned_at = followed.is_some().then(ring::now);
    pending::collect(poll);
    if let Some(followed) = followed {
        followed.end(returned_at);
    }
    result
}

/// Handles the news that a command has not finished. A program that asks in a tight loop would fill the ring with its
/// calls, and it is only waiting, so the call is made to last a little longer.
fn note_poll() {
    if dependencies::are_followed() {
        dependencies::report_unfollowed(POLLS);
    }
    let until = ring::now() + MIN_POLL_NS;
    while is_attached() && ring::now() < until {
        core::hint::spin_loop();
    }
}

/// Handles a query of an event: overrides its type, and treats the news that it is complete as the end of a wait.
fn query_event(driver: Driver, arguments: &Arguments) -> usize {
    let &[event, parameter, _, value_out, ..] = arguments;
    let result = driver.forward(GET_EVENT_INFO, arguments);
    let is_answered = |name| parameter as u32 as usize == name && result as i32 == 0 && value_out != 0;
    if is_answered(EVENT_TYPE)
        && let Some(command_type) = state::with(|state| state.event_types.command_type(event))
    {
        // SAFETY: the driver has just written a command type to this address.
        unsafe { (value_out as *mut u32).write_unaligned(command_type) };
    } else if is_answered(EVENT_STATUS) {
        // SAFETY: the driver has just written a status to this address.
        match unsafe { (value_out as *const i32).read_unaligned() } {
            0 => _ = wait(0, WaitList { len: 1, address: &raw const event as usize }, Poll::AfterWait, || 0),
            1.. => note_poll(),
            _ => {}
        }
    }
    result
}

/// Handles a call that enqueues no command.
fn observe(driver: Driver, table_index: u8, arguments: &Arguments) -> usize {
    let (forward, &[first, second, third, fourth, ..]) = (|| driver.forward(table_index, arguments), arguments);
    // References are counted before the call, because once an object is released a new object may get its address.
    match table_index {
        FINISH => return wait(first, WaitList { len: 0, address: 0 }, Poll::AfterFinish, forward),
        WAIT_FOR_EVENTS => return wait(0, WaitList { len: first, address: second }, Poll::AfterWait, forward),
        GET_EVENT_INFO => return query_event(driver, arguments),
        RETAIN_QUEUE | RELEASE_QUEUE => {
            shadow_queues::change_references(first, if table_index == RETAIN_QUEUE { 1 } else { -1 });
        }
        RETAIN_EVENT | RELEASE_EVENT => {
            let change = if table_index == RETAIN_EVENT { 1 } else { -1 };
            state::with(|state| state.event_types.change_references(first, change));
        }
        SET_EVENT_CALLBACK | SET_USER_EVENT_STATUS if dependencies::are_followed() => {
            dependencies::report_unfollowed(USES_CALLBACKS);
        }
        _ => {}
    }
    let result = forward();
    match table_index {
        RELEASE_QUEUE => pending::collect(Poll::AfterWait),
        ENQUEUE_MARKER | ENQUEUE_BARRIER if result as i32 == 0 && fourth != 0 && dependencies::are_followed() => {
            // SAFETY: the driver has just written an event to this address.
            let event = unsafe { (fourth as *const usize).read_unaligned() };
            dependencies::add_marker(event, first, WaitList { len: second, address: third });
        }
        _ => {}
    }
    result
}

/// Handles every hooked call. `number` is that of the thunk, which tells the driver and the hook.
pub extern "C" fn intercept(number: u32, arguments: &mut Arguments) -> usize {
    let (driver, hook, began) = (Driver(number as usize / HOOK_COUNT), number as usize % HOOK_COUNT, ring::now());
    let begin_launch = |state: &mut state::State| {
        let is_recording = is_attached();
        state.launching += usize::from(is_recording);
        is_recording
    };
    let command = hook.checked_sub(FIRST_COMMAND_HOOK).and_then(|index| COMMANDS.get(index));
    let result = match command {
        None => observe(driver, table_index_of(hook), arguments),
        Some(command) if state::with(begin_launch) => {
            let result = enqueue(driver, command, arguments);
            state::with(|state| state.launching -= 1);
            result
        }
        Some(command) => driver.forward(command.table_index, arguments),
    };
    let status = match command.filter(|command| command.is_map()) {
        None => result as i32,
        Some(_) if result != 0 => 0,
        Some(command) => {
            let status_out = *argument(arguments, command.status_argument()) as *const i32;
            // SAFETY: the program gave this address for the status.
            unsafe { status_out.as_ref() }.copied().filter(|&status| status != 0).unwrap_or(NO_HANDLE)
        }
    };
    // SAFETY: there are no texts.
    unsafe { ring::write(CALL, [hook as u64, began, status as u64], []) };
    if !is_attached() {
        hook::uninstall();
    }
    result
}
