//! Calls a driver's original functions, by their indices in its dispatch table. Every argument of these functions fits
//! in a word.

use core::{
    mem::transmute,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
};

use crate::DISPATCH_TABLE_LEN;

pub const MAX_DRIVERS: usize = 6;

// Indices in the dispatch table.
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
pub const SET_EVENT_CALLBACK: u8 = 81;
pub const SET_USER_EVENT_STATUS: u8 = 85;
pub const ENQUEUE_MIGRATE: u8 = 104;
pub const ENQUEUE_MARKER: u8 = 105;
pub const ENQUEUE_BARRIER: u8 = 106;

// Names of parameters that can be queried, with the values of their `CL_` constants.
pub const QUEUE_CONTEXT: usize = 0x1090;
pub const QUEUE_DEVICE: usize = 0x1091;
pub const QUEUE_PROPERTIES: usize = 0x1093;
pub const EVENT_TYPE: usize = 0x11d1;
pub const EVENT_STATUS: usize = 0x11d3;

// Bits in a queue's properties.
pub const OUT_OF_ORDER_EXECUTION: usize = 1;
pub const PROFILING: usize = 2;

/// The arguments of a call, with room for the longest call. A function ignores any arguments beyond its own.
pub type Arguments = [usize; 14];

/// The address of each driver's dispatch table, or zero in a free entry.
static TABLES: [AtomicUsize; MAX_DRIVERS] = [const { AtomicUsize::new(0) }; _];
/// The original entries of each driver's dispatch table.
static ORIGINALS: [[AtomicUsize; DISPATCH_TABLE_LEN]; MAX_DRIVERS] = [const { [const { AtomicUsize::new(0) }; _] }; _];

/// An OpenCL driver, as an index into [`TABLES`].
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Driver(pub usize);

impl Driver {
    /// Returns the driver that has this dispatch table, and registers the driver if it is new. Returns `None` if there
    /// are already [`MAX_DRIVERS`] others.
    pub fn of_table(table: usize) -> Option<Self> {
        let claim = |known: &AtomicUsize| known.compare_exchange(0, table, SeqCst, SeqCst).is_ok();
        TABLES.iter().position(|known| claim(known) || known.load(SeqCst) == table).map(Self)
    }

    pub fn table(self) -> usize {
        TABLES[self.0 % MAX_DRIVERS].load(SeqCst)
    }

    /// Returns the saved original of an entry in the dispatch table. It holds zero if the entry has not been read.
    pub fn original(self, table_index: u8) -> &'static AtomicUsize {
        &ORIGINALS[self.0 % MAX_DRIVERS][usize::from(table_index) % DISPATCH_TABLE_LEN]
    }

    /// Calls one of the driver's original functions. Arguments that are left out are zero.
    #[inline(always)]
    pub fn call<const N: usize>(self, table_index: u8, arguments: [usize; N]) -> usize {
        type W = usize;
        let function = self.original(table_index).load(SeqCst);
        let at = |index: usize| arguments.get(index).copied().unwrap_or(0);
        // SAFETY: the daemon has checked that the table holds functions, and the caller passes the arguments that this
        // function takes.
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

    /// Passes an intercepted call on to the driver.
    #[inline(never)]
    pub fn forward(self, table_index: u8, arguments: &Arguments) -> usize {
        self.call(table_index, *arguments)
    }

    /// Calls a function that returns a status, and returns whether the status is `CL_SUCCESS`.
    #[inline(always)]
    pub fn succeeds<const N: usize>(self, table_index: u8, arguments: [usize; N]) -> bool {
        self.call(table_index, arguments) as i32 == 0
    }

    /// Calls a `clGet...Info` function for a parameter that is a number or a handle, and returns the value.
    #[inline(never)]
    pub fn query(self, table_index: u8, object: usize, parameter: usize) -> Option<usize> {
        let mut value = 0usize;
        self.succeeds(table_index, [object, parameter, size_of::<usize>(), &raw mut value as usize]).then_some(value)
    }

    /// Calls a `clGet...Info` function for a parameter that is a string. Returns the address of `buffer`, which then
    /// holds the string, or zero if the call has failed.
    #[inline(always)]
    pub fn query_string<T>(
        self,
        table_index: u8,
        object: usize,
        parameter: usize,
        buffer: &mut core::mem::MaybeUninit<T>,
    ) -> usize {
        let address = buffer.as_mut_ptr() as usize;
        if self.succeeds(table_index, [object, parameter, size_of::<T>(), address]) { address } else { 0 }
    }
}
