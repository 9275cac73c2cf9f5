//! The bounds of a block that was not seen to be allocated, from the header that glibc or Kokkos has put before it.
//! The memory is the target's, so each header is checked against what it points to.

use std::ops::Range;

use rprofd_code::data::WordReader;
use rprofd_shared::event::PAGE;

use crate::collectors::text;

const PREVIOUS_IN_USE: u64 = 1;
const IS_MAPPED: u64 = 2;
const FLAGS: u64 = 7;
const VIEW_HEADER: u64 = 128;

/// The end of the block that malloc returned as `address`, and whether that block is a mapping of its own.
pub fn chunk(address: u64, mapping: Range<u64>, read: WordReader) -> Option<(u64, bool)> {
    let start = address.checked_sub(16).filter(|start| start.is_multiple_of(16) && mapping.contains(start))?;
    let end_of = |start: u64| {
        let header = read(start.checked_add(8)?)?;
        let end = start
            .checked_add(header & !FLAGS)
            .filter(|end| end.is_multiple_of(16) && (start + 32..=mapping.end).contains(end))?;
        Some((header, end))
    };
    let (header, end) = end_of(start)?;
    if header & IS_MAPPED != 0 {
        // The word before the size says how much was skipped for alignment.
        let first = start.checked_sub(read(start)?)?;
        return (first.is_multiple_of(PAGE as u64) && end.is_multiple_of(PAGE as u64) && first >= mapping.start)
            .then_some((end, true));
    }
    // A block may use the first word of the next one's header.
    (end_of(end)?.0 & (PREVIOUS_IN_USE | IS_MAPPED) == PREVIOUS_IN_USE).then_some((end + 8, false))
}

/// The label and the end of the Kokkos View whose data is at `address`. Its header points to a record, and that back.
pub fn view(address: u64, read: WordReader) -> Option<(String, u64)> {
    let header = address.checked_sub(VIEW_HEADER).filter(|header| header.is_multiple_of(32))?;
    let record = read(header)?;
    let size = read(record.checked_add(16)?).filter(|&size| size > VIEW_HEADER && read(record + 8) == Some(header))?;
    let label: Option<Vec<_>> = (header + 8..address).step_by(8).map(|at| read(at).map(u64::to_le_bytes)).collect();
    Some((text(label?.as_flattened()), header.checked_add(size)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pointer_into_the_middle_of_a_block_has_no_header() {
        let words = [(0x1008, 0x41), (0x1048, 0x21), (0x1018, 0x20), (0x2000, 0), (0x2008, 0x2002)];
        let read = |address| Some(words.iter().find(|word| word.0 == address).map_or(0, |word| word.1));
        let at = |address| chunk(address, 0x1000..0x4000, &read);
        assert_eq!([0x1010, 0x1020, 0x1030, 0x2010].map(at), [Some((0x1048, false)), None, None, Some((0x4000, true))]);
    }
}
