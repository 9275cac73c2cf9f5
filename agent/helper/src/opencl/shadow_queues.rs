//! Shadow queues. Profiling cannot be switched on for an existing queue, so each of the program's queues that lacks it
//! gets a shadow: a queue on the same device, with the same properties and with profiling.

use super::{driver::*, state};

const MAX_SHADOW_QUEUES: usize = 1024;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct ShadowQueue {
    driver: Driver,
    /// The program's queue that this queue shadows. Zero once the shadow queue is retired, which means that it takes no
    /// more commands.
    program_queue: usize,
    /// The handle of the shadow queue itself, or zero in a free entry.
    pub queue: usize,
    /// For an out-of-order queue, two buffers of one byte that [`Self::enqueue_marker`] uses. Zeros for an in-order
    /// queue.
    marker_buffers: [usize; 2],
    /// The program's retains of its queue less its releases, since the shadow queue was created.
    retained: isize,
    /// How many threads have acquired the shadow queue and not yet released it.
    users: usize,
}

#[repr(C)]
pub struct ShadowQueues {
    /// How many entries have ever been used. The entries after them are all free.
    len: usize,
    entries: [ShadowQueue; MAX_SHADOW_QUEUES],
}

impl ShadowQueues {
    #[inline(always)]
    fn used(&mut self) -> impl Iterator<Item = &mut ShadowQueue> {
        self.entries.iter_mut().take(self.len)
    }

    /// Returns the shadow of the program's `queue`, if it has one, and counts one more user of the shadow.
    #[inline(always)]
    fn acquire_existing(&mut self, queue: usize) -> Option<ShadowQueue> {
        let shadow = self.used().find(|shadow| shadow.program_queue == queue)?;
        shadow.users += 1;
        Some(*shadow)
    }

    /// Stores a shadow queue in the first free entry. Returns `None` if there is no free entry.
    fn add(&mut self, shadow: ShadowQueue) -> Option<ShadowQueue> {
        let index = self.used().take_while(|entry| entry.queue != 0).count();
        *self.entries.get_mut(index)? = shadow;
        self.len = self.len.max(index + 1);
        Some(shadow)
    }
}

impl ShadowQueue {
    #[inline(never)]
    fn destroy(self) {
        for marker_buffer in self.marker_buffers.into_iter().filter(|&marker_buffer| marker_buffer != 0) {
            self.driver.call(RELEASE_BUFFER, [marker_buffer]);
        }
        self.driver.call(RELEASE_QUEUE, [self.queue]);
    }

    /// Creates and acquires a shadow for `program_queue`.
    fn create(driver: Driver, program_queue: usize, device: usize, properties: usize) -> Option<Self> {
        let context = driver.query(GET_QUEUE_INFO, program_queue, QUEUE_CONTEXT)?;
        let queue =
            Some(driver.call(CREATE_QUEUE, [context, device, properties | PROFILING])).filter(|&queue| queue != 0)?;
        let is_in_order = properties & OUT_OF_ORDER_EXECUTION == 0;
        let marker_buffer = || if is_in_order { 0 } else { driver.call(CREATE_BUFFER, [context, 0, 1]) };
        let shadow = Self {
            driver,
            program_queue,
            queue,
            marker_buffers: [marker_buffer(), marker_buffer()],
            retained: 0,
            users: 1,
        };
        let has_its_buffers = is_in_order || shadow.marker_buffers.iter().all(|&marker_buffer| marker_buffer != 0);
        // Another thread may have created a shadow meanwhile, and that one is then used. With two shadows, the commands
        // of one queue could overlap.
        let kept = state::with(|state| match state.shadow_queues.acquire_existing(program_queue) {
            None if has_its_buffers => state.shadow_queues.add(shadow),
            existing => existing,
        });
        if kept.is_none_or(|kept| kept.queue != queue) {
            shadow.destroy();
        }
        kept
    }

    /// Returns the shadow of the program's `queue`, and creates it if need be. The shadow lives at least until
    /// [`Self::release`].
    pub fn acquire(driver: Driver, queue: usize, device: usize, properties: usize) -> Option<Self> {
        let known = state::with(|state| state.shadow_queues.acquire_existing(queue));
        known.or_else(|| Self::create(driver, queue, device, properties))
    }

    /// Enqueues a marker, which is a command that does nothing, on the program's queue, and returns the marker's event.
    /// The marker waits for whatever the queue makes every command wait for, and for `event` unless that is zero.
    ///
    /// On an out-of-order queue `clEnqueueMarkerWithWaitList` cannot be used: some drivers make it wait for all earlier
    /// commands whatever its wait list says, which can deadlock. There, migrating a one-byte buffer whose content does
    /// not matter serves as the marker.
    #[inline(never)]
    pub fn enqueue_marker(&self, event: usize) -> Option<usize> {
        const CONTENT_UNDEFINED: usize = 2;
        let mut marker = 0usize;
        let len = usize::from(event != 0);
        let list = if event == 0 { 0 } else { &raw const event as usize };
        let result = &raw mut marker as usize;
        let status = match &self.marker_buffers[len] {
            0 => self.driver.call(ENQUEUE_MARKER, [self.program_queue, len, list, result]),
            marker_buffer => {
                let arguments =
                    [self.program_queue, 1, &raw const *marker_buffer as usize, CONTENT_UNDEFINED, len, list, result];
                self.driver.call(ENQUEUE_MIGRATE, arguments)
            }
        };
        (status as i32 == 0).then_some(marker)
    }

    /// Ends the use that [`Self::acquire`] began.
    pub fn release(self) {
        update(|shadow| shadow.users -= usize::from(shadow.queue == self.queue));
    }
}

/// Applies `change` to each shadow queue, and then destroys those that are retired and not in use.
#[inline(always)]
fn update(change: impl Fn(&mut ShadowQueue)) {
    state::with(|state| state.shadow_queues.used().for_each(change));
    destroy_retired();
}

#[inline(never)]
fn destroy_retired() {
    let take = |state: &mut state::State| {
        let shadow = state
            .shadow_queues
            .used()
            .find(|shadow| shadow.queue != 0 && shadow.program_queue == 0 && shadow.users == 0)?;
        Some(ShadowQueue { queue: core::mem::take(&mut shadow.queue), ..*shadow })
    };
    while let Some(shadow) = state::with(take) {
        shadow.destroy();
    }
}

/// Notes that the program has retained (1) or released (-1) its `queue`. A release that may be the last retires the
/// queue's shadow, which would otherwise keep the context alive.
pub fn change_references(queue: usize, change: isize) {
    update(|shadow| {
        if shadow.program_queue == queue {
            shadow.retained += change;
        }
        if shadow.retained < 0 {
            shadow.program_queue = 0;
        }
    });
}

/// Retires every shadow queue. Each is destroyed as soon as it is not in use.
pub fn retire_all() {
    update(|shadow| shadow.program_queue = 0);
}
