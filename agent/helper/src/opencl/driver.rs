//! A driver's own functions, by their places in its dispatch table. Every argument of theirs fits in a word.

use core::{
    mem::transmute,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
};

use crate::TABLE_LEN;

pub const MAX_DRIVERS: usize = 4;

pub const GET_PLATFORM_INFO: u8 = 1;
pub const GET_DEVICE_INFO: u8 = 3;
pub const CREATE_QUEUE: u8 = 9;
pub const RETAIN_QUEUE: u8 = 10;
pub const RELEASE_QUEUE: u8 = 11;
pub const GET_QUEUE_INFO: u8 = 12;
pub const CREATE_BUFFER: u8 = 14;
pub const RELEASE_BUFFER: u8 = 18;
pub const GET_IMAGE_INFO: u8 = 21;
pub const GET_KERNEL_INFO: u8 = 39;
pub const WAIT_FOR_EVENTS: u8 = 41;
pub const GET_EVENT_INFO: u8 = 42;
pub const RETAIN_EVENT: u8 = 43;
pub const RELEASE_EVENT: u8 = 44;
pub const GET_PROFILING_INFO: u8 = 45;
pub const FLUSH: u8 = 46;
pub const FINISH: u8 = 47;
pub const ENQUEUE_MIGRATE: u8 = 104;
pub const ENQUEUE_MARKER: u8 = 105;

pub const QUEUE_CONTEXT: usize = 0x1090;
pub const QUEUE_DEVICE: usize = 0x1091;
pub const QUEUE_PROPERTIES: usize = 0x1093;
pub const EVENT_TYPE: usize = 0x11d1;
pub const EVENT_STATUS: usize = 0x11d3;

/// In a queue's properties.
pub const ANY_ORDER: usize = 1;
pub const PROFILING: usize = 2;

/// As many as the longest call has. A function takes no notice of those beyond its own.
pub type Arguments = [usize; 14];

static TABLES: [AtomicUsize; MAX_DRIVERS] = [const { AtomicUsize::new(0) }; _];
static FUNCTIONS: [[AtomicUsize; TABLE_LEN]; MAX_DRIVERS] = [const { [const { AtomicUsize::new(0) }; _] }; _];

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Driver(pub usize);

impl Driver {
    /// `None` if there are too many.
    pub fn of_table(table: usize) -> Option<Self> {
        let claim = |known: &AtomicUsize| known.compare_exchange(0, table, SeqCst, SeqCst).is_ok();
        TABLES.iter().position(|known| claim(known) || known.load(SeqCst) == table).map(Self)
    }

    pub fn table(self) -> usize {
        TABLES[self.0 % MAX_DRIVERS].load(SeqCst)
    }

    /// What the table held before the helper came.
    pub fn function(self, place: u8) -> &'static AtomicUsize {
        &FUNCTIONS[self.0 % MAX_DRIVERS][usize::from(place) % TABLE_LEN]
    }

    #[inline(always)]
    pub fn call<const N: usize>(self, place: u8, arguments: [usize; N]) -> usize {
        type W = usize;
        let (function, at) =
            (self.function(place).load(SeqCst), |index: usize| arguments.get(index).copied().unwrap_or(0));
        // SAFETY: the daemon has checked that the table holds functions, and the arguments are those of this one.
        unsafe {
            if N <= 6 {
                transmute::<W, extern "C" fn(W, W, W, W, W, W) -> W>(function)(at(0), at(1), at(2), at(3), at(4), at(5))
            } else {
                let function = transmute::<W, extern "C" fn(W, W, W, W, W, W, W, W, W, W, W, W, W, W) -> W>(function);
                let [h, i, j, k, l, m, n] = [at(7), at(8), at(9), at(10), at(11), at(12), at(13)];
                function(at(0), at(1), at(2), at(3), at(4), at(5), at(6), h, i, j, k, l, m, n)
            }
        }
    }

    #[inline(never)]
    pub fn forward(self, place: u8, arguments: &Arguments) -> usize {
        self.call(place, *arguments)
    }

    /// Calls a function that returns a status.
    #[inline(always)]
    pub fn succeeds<const N: usize>(self, place: u8, arguments: [usize; N]) -> bool {
        self.call(place, arguments) as i32 == 0
    }

    /// The answer to a query that is a number or a handle.
    #[inline(never)]
    pub fn ask(self, place: u8, object: usize, name: usize) -> Option<usize> {
        let mut answer = 0usize;
        self.succeeds(place, [object, name, size_of::<usize>(), &raw mut answer as usize]).then_some(answer)
    }

    /// The address of an answer that is a text, or zero.
    #[inline(always)]
    pub fn ask_text<T>(self, place: u8, object: usize, name: usize, room: &mut core::mem::MaybeUninit<T>) -> usize {
        let address = room.as_mut_ptr() as usize;
        if self.succeeds(place, [object, name, size_of::<T>(), address]) { address } else { 0 }
    }
}
