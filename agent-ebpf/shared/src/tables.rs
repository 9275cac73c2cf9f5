//! The layout of the sorted tables that the stack walk searches: the selection table, and then the unwind rows.
//!
//! One index runs through all the entries. The first [`BASE_LEN`] are in an array that every recording has. The others
//! are in *extensions*, which the daemon adds when the unwind rows of a large program need them.

use crate::{selection::MAX_SELECTION_ENTRIES, unwind::MAX_UNWIND_ROWS};

/// The index of the first unwind row.
pub const FIRST_UNWIND_ROW: usize = MAX_SELECTION_ENTRIES;
/// The first array has room for the rows of a program with the libraries of C and C++.
pub const BASE_LEN: usize = FIRST_UNWIND_ROW + (1 << 17);
pub const EXTENSION_LEN: usize = 1 << 19;
pub const MAX_EXTENSIONS: usize = MAX_UNWIND_ROWS / EXTENSION_LEN;

/// The extension that holds the entry at `index`, and the entry's position there. `None` for the first array.
#[inline(always)]
pub fn place_in_extension(index: usize) -> Option<(usize, usize)> {
    index.checked_sub(BASE_LEN).map(|beyond| (beyond / EXTENSION_LEN, beyond % EXTENSION_LEN))
}
