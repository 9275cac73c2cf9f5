//! Enqueues a command so that it has an event with times.
//!
//! On a queue without profiling, the command goes to the twin between two marks on the program's queue: it waits for
//! the first, and the second waits for it. So the program's queue alone still tells the whole order, to calls that the
//! helper does not see and after it has left.

use core::mem::MaybeUninit;

use super::{
    commands::{Command, Detail, argument},
    driver::*,
    events::*,
    pending::{self, Item, Poll},
    state,
    twins::Twin,
};
use crate::sys::emit;

const KERNEL_NAME: usize = 0x1190;
const DEVICE_NAME: usize = 0x102b;
const MAX_WAITS: usize = 512;
/// One launch in so many polls, so that its report has several commands.
const POLL_PERIOD: u64 = BATCH as u64 / 2;

struct Call<'a> {
    driver: Driver,
    command: &'a Command,
    arguments: &'a mut Arguments,
    /// What the program is to get back.
    result: usize,
}

impl Call<'_> {
    /// The length of the wait list, the list, the event, and for a map the status.
    fn tail(&mut self, index: u8) -> &mut usize {
        argument(self.arguments, self.command.waits + index)
    }

    /// Tells whether the driver took it.
    fn make(&mut self) -> bool {
        self.result = self.driver.forward(self.command.place, self.arguments);
        if self.command.maps() { self.result != 0 } else { self.result as i32 == 0 }
    }

    fn fail(&mut self, status: usize) {
        self.result = if self.command.maps() { 0 } else { status };
        if self.command.maps() {
            // SAFETY: the program gave this address for the status.
            unsafe { (*self.tail(3) as *mut i32).as_mut() }.into_iter().for_each(|place| *place = status as i32);
        }
    }

    /// Returns the command's event, or else the outcome.
    fn make_with_event(&mut self) -> Result<usize, u64> {
        let mut event = 0usize;
        *self.tail(2) = &raw mut event as usize;
        self.make();
        if event == 0 { Err(REJECTED) } else { Ok(event) }
    }

    fn make_untimed(&mut self) -> Result<usize, u64> {
        Err(if self.make() { UNTIMED } else { REJECTED })
    }

    fn make_on_own_queue(&mut self, wanted: Option<&mut usize>) -> Result<usize, u64> {
        let event = self.make_with_event()?;
        if let Some(wanted) = wanted {
            self.driver.call(RETAIN_EVENT, [event]);
            *wanted = event;
        }
        Ok(event)
    }

    fn make_on_twin(&mut self, twin: Twin, wanted: Option<&mut usize>) -> Result<usize, u64> {
        let (driver, queue) = (self.driver, self.arguments[0]);
        // The program's list is not for the mark, which would stay even if the driver refused the command.
        let Some(before) = twin.mark(0) else { return self.make_untimed() };
        driver.call(FLUSH, [queue]);
        let (mut list, len) = ([MaybeUninit::<usize>::uninit(); MAX_WAITS], *self.tail(0) as u32 as usize);
        let given = *self.tail(1) as *const usize;
        for (index, entry) in list.iter_mut().enumerate().take(len + 1) {
            // SAFETY: the program says that its list is this long.
            entry.write(if index < len { unsafe { given.add(index).read_volatile() } } else { before });
        }
        (self.arguments[0], *self.tail(0)) = (twin.queue, len + 1);
        *self.tail(1) = list.as_ptr() as usize;
        // The second mark must be in place while a blocking call waits, for the sake of other threads.
        let must_wait = self.command.blocks(self.arguments);
        if must_wait {
            *argument(self.arguments, self.command.blocking) = 0;
        }
        let event = self.make_with_event();
        driver.call(RELEASE_EVENT, [before]);
        let event = event?;
        driver.call(FLUSH, [twin.queue]);

        let after = twin.mark(event);
        // With no memory for the mark, only waiting keeps the order.
        if must_wait || after.is_none() {
            // The event that a blocking call returns must be complete.
            let awaited = after.filter(|_| wanted.is_some()).unwrap_or(event);
            let status = driver.call(WAIT_FOR_EVENTS, [1, &raw const awaited as usize]);
            if status as i32 != 0 {
                self.fail(status);
            }
        }
        match (wanted, after) {
            (Some(wanted), Some(after)) => {
                let kind =
                    driver.ask(GET_EVENT_INFO, event, EVENT_TYPE).map_or(self.command.kind.into(), |kind| kind as u32);
                state::with(|state| state.disguises.add(after, kind));
                *wanted = after;
            }
            (Some(wanted), None) => (_, *wanted) = (driver.call(RETAIN_EVENT, [event]), event),
            (None, Some(after)) => _ = driver.call(RELEASE_EVENT, [after]),
            (None, None) => {}
        }
        Ok(event)
    }

    fn make_timed(&mut self, device: usize, properties: usize) -> Result<usize, u64> {
        // SAFETY: the program gave this address for the event.
        let wanted = unsafe { (*self.tail(2) as *mut usize).as_mut() };
        let (has_room, can_disguise) = state::with(|state| (state.pending.has_room(), state.disguises.has_room()));
        if has_room && properties & PROFILING != 0 {
            return self.make_on_own_queue(wanted);
        }
        let len = *self.tail(0) as u32 as usize;
        let can_move = has_room
            && (can_disguise || wanted.is_none())
            && len < MAX_WAITS
            && (len == 0) == (*self.tail(1) == 0)
            && !matches!(self.command.detail, Detail::Callback(index) if *argument(self.arguments, index) != 0);
        let twin = can_move.then(|| Twin::borrow(self.driver, self.arguments[0], device, properties)).flatten();
        let Some(twin) = twin else { return self.make_untimed() };
        let event = self.make_on_twin(twin, wanted);
        twin.give_back();
        event
    }

    #[inline(never)]
    fn announce(&self, id: u64, device: usize, properties: usize) {
        let (mut name, mut device_name) = (MaybeUninit::<[u8; 8192]>::uninit(), MaybeUninit::<[u8; 256]>::uninit());
        let name = match self.command.detail {
            Detail::Kernel => self.driver.ask_text(GET_KERNEL_INFO, self.arguments[1], KERNEL_NAME, &mut name),
            _ => 0,
        };
        let device_name = self.driver.ask_text(GET_DEVICE_INFO, device, DEVICE_NAME, &mut device_name);
        let order = if properties & ANY_ORDER == 0 { 0 } else { OUT_OF_ORDER };
        emit(
            LAUNCH | order | u32::from(self.command.kind) << 16,
            name as _,
            id,
            self.arguments[0] as _,
            device_name as _,
        );
    }
}

/// Returns what the driver would have.
pub fn enqueue(driver: Driver, command: &Command, arguments: &mut Arguments) -> usize {
    let about_queue = |name| driver.ask(GET_QUEUE_INFO, arguments[0], name);
    let (Some(device), Some(properties)) = (about_queue(QUEUE_DEVICE), about_queue(QUEUE_PROPERTIES)) else {
        return driver.forward(command.place, arguments);
    };
    let (id, timing) = state::with(|state| {
        state.launches += 1;
        (state.launches, state.timing)
    });
    let blocks = command.blocks(arguments);
    let mut call = Call { driver, command, arguments, result: 0 };
    call.announce(id, device, properties);
    if !timing {
        call.make();
        return call.result;
    }
    match call.make_timed(device, properties) {
        Ok(event) => {
            let item = Item { driver, event, id, bytes: command.bytes(driver, call.arguments) };
            state::with(|state| state.pending.push(item));
        }
        Err(outcome) => pending::report(&[id, outcome, 0, 0, 0, 0], 1),
    }
    if blocks || id % POLL_PERIOD == 0 {
        pending::collect(if blocks { Poll::AfterWait } else { Poll::Few });
    }
    call.result
}
