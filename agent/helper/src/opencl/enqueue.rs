//! Enqueues an intercepted command in such a way that it has an event with profiling times.
//!
//! If the program's queue has no profiling, the command goes to the shadow queue, between two markers on the program's
//! queue. The command waits for the first marker, and the second marker waits for the command. So the program's queue
//! alone still enforces the whole order, both for calls that the helper does not intercept and after the helper has
//! been uninstalled.

use core::mem::MaybeUninit;

use super::{
    commands::{Command, Detail, argument},
    dependencies::{self, FollowedCall, WaitList},
    driver::*,
    events::*,
    pending::{self, PendingCommand, Poll},
    shadow_queues::ShadowQueue,
    state,
};
use crate::{probe::wants_synchronous_events, ring, ring_format::MAX_TEXT_LEN};

const KERNEL_NAME: usize = 0x1190;
const DEVICE_NAME: usize = 0x102b;
/// A command on a shadow queue can wait for this many events, including the first marker.
const MAX_WAIT_LIST_LEN: usize = 512;
/// Pending commands are polled once in this many launches, so that polling keeps up with them.
const POLL_PERIOD: u64 = pending::BATCH as u64 / 2;

// The last arguments of every function that enqueues a command, as offsets from `Command::wait_count_argument`.
const WAIT_COUNT: u8 = 0;
const WAIT_LIST: u8 = 1;
const EVENT_OUT: u8 = 2;

/// An intercepted call that enqueues a command.
///
/// The methods that return a `Result` give the command's event, of which the helper then holds a reference. If there is
/// no event to take times from, they give the outcome to report: [`REJECTED`] or [`UNTIMED`].
struct Call<'a> {
    driver: Driver,
    command: &'a Command,
    arguments: &'a mut Arguments,
    /// The value that the call will return to the program.
    result: usize,
}

impl Call<'_> {
    /// Returns the argument [`WAIT_COUNT`], [`WAIT_LIST`] or [`EVENT_OUT`].
    fn trailing_argument(&mut self, index: u8) -> &mut usize {
        argument(self.arguments, self.command.wait_count_argument + index)
    }

    /// Passes the call to the driver, and returns whether the driver has accepted the command.
    fn submit(&mut self) -> bool {
        self.result = self.driver.forward(self.command.table_index, self.arguments);
        if self.command.is_map() { self.result != 0 } else { self.result as i32 == 0 }
    }

    /// Makes the call return the error `status` to the program.
    fn fail(&mut self, status: usize) {
        self.result = if self.command.is_map() { 0 } else { status };
        if self.command.is_map() {
            let status_out = *argument(self.arguments, self.command.status_argument()) as *mut i32;
            // SAFETY: the program gave this address for the status.
            if let Some(status_out) = unsafe { status_out.as_mut() } {
                *status_out = status as i32;
            }
        }
    }

    /// Passes the call to the driver, and asks for the command's event.
    fn submit_with_event(&mut self) -> Result<usize, u64> {
        let mut event = 0usize;
        *self.trailing_argument(EVENT_OUT) = &raw mut event as usize;
        self.submit();
        if event == 0 { Err(REJECTED) } else { Ok(event) }
    }

    /// Passes the call to the driver as the program gave it, which leaves no means to time the command.
    fn submit_untimed(&mut self) -> Result<usize, u64> {
        Err(if self.submit() { UNTIMED } else { REJECTED })
    }

    /// Enqueues the command on the program's queue, which has profiling. If the program has asked for the event, it
    /// gets a reference of its own in `event_out`.
    fn submit_to_program_queue(&mut self, event_out: Option<&mut usize>) -> Result<usize, u64> {
        let event = self.submit_with_event()?;
        if let Some(event_out) = event_out {
            self.driver.call(RETAIN_EVENT, [event]);
            *event_out = event;
        }
        Ok(event)
    }

    /// Enqueues the command on a shadow queue, between two markers on the program's queue. If the program has asked for
    /// the event, it gets the second marker's in `event_out`.
    fn submit_to_shadow_queue(&mut self, shadow: ShadowQueue, event_out: Option<&mut usize>) -> Result<usize, u64> {
        let (driver, queue) = (self.driver, self.arguments[0]);
        // The first marker does not get the program's wait list, because the marker would stay in the queue even if the
        // driver refused the command.
        let Some(first_marker) = shadow.enqueue_marker(0) else { return self.submit_untimed() };
        driver.call(FLUSH, [queue]);
        let mut list = [MaybeUninit::<usize>::uninit(); MAX_WAIT_LIST_LEN];
        let len = *self.trailing_argument(WAIT_COUNT) as u32 as usize;
        let program_list = *self.trailing_argument(WAIT_LIST) as *const usize;
        for (index, entry) in list.iter_mut().enumerate().take(len + 1) {
            // SAFETY: the program says that its list is this long.
            entry.write(if index < len { unsafe { program_list.add(index).read_volatile() } } else { first_marker });
        }
        self.arguments[0] = shadow.queue;
        *self.trailing_argument(WAIT_COUNT) = len + 1;
        *self.trailing_argument(WAIT_LIST) = list.as_ptr() as usize;
        // A blocking call is made non-blocking, and waited for below. Other threads may use the program's queue during
        // the wait, so the second marker must be in that queue by then.
        let must_wait = self.command.blocks(self.arguments);
        if must_wait {
            *argument(self.arguments, self.command.blocking_argument) = 0;
        }
        let event = self.submit_with_event();
        driver.call(RELEASE_EVENT, [first_marker]);
        let event = event?;
        driver.call(FLUSH, [shadow.queue]);

        let second_marker = shadow.enqueue_marker(event);
        // If the driver had no memory for the second marker, only waiting for the command keeps the order.
        if must_wait || second_marker.is_none() {
            // The event that a blocking call returns must be complete.
            let awaited = second_marker.filter(|_| event_out.is_some()).unwrap_or(event);
            let status = driver.call(WAIT_FOR_EVENTS, [1, &raw const awaited as usize]);
            if status as i32 != 0 {
                self.fail(status);
            }
        }
        match (event_out, second_marker) {
            (Some(event_out), Some(second_marker)) => {
                let command_type = driver
                    .query(GET_EVENT_INFO, event, EVENT_TYPE)
                    .map_or(self.command.command_type.into(), |command_type| command_type as u32);
                state::with(|state| state.event_types.add(second_marker, command_type));
                *event_out = second_marker;
            }
            (Some(event_out), None) => {
                driver.call(RETAIN_EVENT, [event]);
                *event_out = event;
            }
            (None, Some(second_marker)) => _ = driver.call(RELEASE_EVENT, [second_marker]),
            (None, None) => {}
        }
        Ok(event)
    }

    /// Enqueues the command so that it can be timed if that is possible, and otherwise as the program gave it.
    fn submit_timed(&mut self, device: usize, properties: usize) -> Result<usize, u64> {
        // SAFETY: the program gave this address for the event.
        let event_out = unsafe { (*self.trailing_argument(EVENT_OUT) as *mut usize).as_mut() };
        let (has_room, can_override_type) =
            state::with(|state| (state.pending.has_room(), state.event_types.has_room()));
        if has_room && properties & PROFILING != 0 {
            return self.submit_to_program_queue(event_out);
        }
        let len = *self.trailing_argument(WAIT_COUNT) as u32 as usize;
        let can_use_shadow_queue = has_room
            && (can_override_type || event_out.is_none())
            && len < MAX_WAIT_LIST_LEN
            && (len == 0) == (*self.trailing_argument(WAIT_LIST) == 0)
            && !matches!(self.command.detail, Detail::Callback(index) if *argument(self.arguments, index) != 0);
        if !can_use_shadow_queue {
            return self.submit_untimed();
        }
        let Some(shadow) = ShadowQueue::acquire(self.driver, self.arguments[0], device, properties) else {
            return self.submit_untimed();
        };
        let event = self.submit_to_shadow_queue(shadow, event_out);
        shadow.release();
        event
    }

    /// Reports to the daemon that the command is about to be enqueued, with the names of its kernel and its device.
    #[inline(never)]
    fn report_launch(&self, id: u64, device: usize, is_in_order: bool) {
        let (mut name, mut device_name) = (MaybeUninit::<[u8; 8192]>::uninit(), MaybeUninit::<[u8; 256]>::uninit());
        let name = match self.command.detail {
            Detail::Kernel => self.driver.query_string(GET_KERNEL_INFO, self.arguments[1], KERNEL_NAME, &mut name),
            _ => 0,
        };
        let device_name = self.driver.query_string(GET_DEVICE_INFO, device, DEVICE_NAME, &mut device_name);
        let command_type = u64::from(self.command.command_type);
        if wants_synchronous_events() {
            // SAFETY: the driver has written a C string, and no byte after its end is read.
            let bytes = (0..MAX_TEXT_LEN).map(|index| unsafe { (name as *const u8).add(index).read() });
            let key = if name == 0 { command_type } else { work_key(bytes.take_while(|&byte| byte != 0)) };
            dependencies::report_launch(id, key, name as _);
        }
        let numbers = [id, self.arguments[0] as u64, command_type, (!is_in_order).into()];
        // SAFETY: each name is null or a C string that the driver has written.
        unsafe { ring::write(LAUNCH, numbers, [name as _, device_name as _]) };
    }
}

/// Handles an intercepted call that enqueues a command, and returns what the driver would have returned.
pub fn enqueue(driver: Driver, command: &Command, arguments: &mut Arguments) -> usize {
    let query_queue = |name| driver.query(GET_QUEUE_INFO, arguments[0], name);
    let (Some(device), Some(properties)) = (query_queue(QUEUE_DEVICE), query_queue(QUEUE_PROPERTIES)) else {
        return driver.forward(command.table_index, arguments);
    };
    let (id, timing) = state::with(|state| {
        state.launches += 1;
        (state.launches, state.timing)
    });
    let (blocks, is_in_order) = (command.blocks(arguments), properties & OUT_OF_ORDER_EXECUTION == 0);
    let mut call = Call { driver, command, arguments, result: 0 };
    call.report_launch(id, device, is_in_order);
    if !timing {
        call.submit();
        return call.result;
    }
    let [len, address, event_out] = [WAIT_COUNT, WAIT_LIST, EVENT_OUT].map(|index| *call.trailing_argument(index));
    let follow = || FollowedCall::enqueue(id, call.arguments[0], device, is_in_order, WaitList { len, address });
    let followed = dependencies::are_followed().then(follow);
    let submitted = call.submit_timed(device, properties);
    let returned_at = (blocks && followed.is_some()).then(ring::now);
    match submitted {
        Ok(event) => {
            let pending_command =
                PendingCommand { driver, event, id, bytes: command.bytes_moved(driver, call.arguments) };
            state::with(|state| state.pending.push(pending_command));
        }
        Err(outcome) => pending::report([id, outcome, 0, 0, 0, 0], followed.is_some()),
    }
    if blocks || id % POLL_PERIOD == 0 {
        pending::collect(if blocks { Poll::AfterWait } else { Poll::Incremental });
    }
    if let Some(followed) = followed {
        if submitted.is_ok() && event_out != 0 {
            // SAFETY: the program gave this address for the event, which has been written there.
            followed.add_event(unsafe { (event_out as *const usize).read_unaligned() });
        }
        followed.end(returned_at);
    }
    call.result
}
