//! The static variables of a `coz.h` macro, through which the macro can be made to count its own visits.

use std::{collections::BTreeSet, ops::Range};

use serde::{Deserialize, Serialize};

use super::Mark;

/// Each count word gets a cache line of its own.
const CACHE_LINE_SIZE: u64 = 64;

/// The addresses that an in-process counter for one `coz.h` macro needs.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct CozCounter {
    /// The macro's static byte. While the byte is zero, the next visit resets the counter pointer.
    pub initialized_flag: u64,
    /// The macro's static pointer. Unless the pointer is null, each visit increments the word that it points to.
    pub counter_pointer: u64,
    /// A writable word that belongs to no variable, at which the counter pointer can be aimed.
    pub count_word: u64,
}

impl CozCounter {
    /// The same addresses in a process that has loaded the module with `bias`.
    pub fn relocated(self, bias: u64) -> Self {
        Self {
            initialized_flag: self.initialized_flag.wrapping_add(bias),
            counter_pointer: self.counter_pointer.wrapping_add(bias),
            count_word: self.count_word.wrapping_add(bias),
        }
    }
}

/// Gives each counter a count word in `padding`, the same one every time. A mark loses its counter if no room is left.
pub(super) fn assign_count_words(marks: &mut [Mark], padding: &Range<u64>) {
    let pointers: BTreeSet<u64> = marks.iter().filter_map(|mark| Some(mark.counter?.counter_pointer)).collect();
    let pointers: Vec<u64> = pointers.into_iter().collect();
    for mark in marks {
        mark.counter = mark.counter.and_then(|counter| {
            let below_end = CACHE_LINE_SIZE * (1 + pointers.binary_search(&counter.counter_pointer).ok()? as u64);
            let count_word = padding.end.checked_sub(below_end).filter(|address| padding.contains(address))?;
            Some(CozCounter { count_word, ..counter })
        });
    }
}
