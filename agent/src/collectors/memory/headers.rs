//! Finds the bounds of a block whose allocation was not seen, from the header that glibc or Kokkos has put before it.
//! The target's memory can hold anything, so each header is checked against what it points to.

use std::ops::Range;

use rprofd_code::data::WordReader;
use rprofd_shared::arch::PAGE_SIZE;

use crate::{collector::c_string, target::view_name};

// The flags in the low bits of the size field of a glibc chunk.
const PREV_INUSE: u64 = 1;
const IS_MMAPPED: u64 = 2;
const SIZE_FLAGS: u64 = 7;
/// A chunk starts with the size of the previous chunk and its own size.
const CHUNK_HEADER_BYTES: u64 = 16;
const MIN_CHUNK_BYTES: u64 = 32;
pub const MALLOC_ALIGNMENT: u64 = 16;

/// The sizes of the header of a Kokkos View: the usual one, and that of a Kokkos which is built for AMD GPUs.
pub const VIEW_HEADER_BYTES: [u64; 2] = [128, 256];
/// The header and the data of a Kokkos View are at multiples of this.
pub const VIEW_ALIGNMENT: u64 = 32;
/// The data of a Kokkos View starts within this many bytes of the start of its heap block.
pub const MAX_VIEW_OFFSET: u64 = 384;

/// The end of the block that malloc returned as `address`, and whether that block is a mapping of its own.
/// `None` if no valid chunk header in `mapping` precedes the address.
pub fn glibc_chunk(address: u64, mapping: Range<u64>, read: WordReader) -> Option<(u64, bool)> {
    let start = address
        .checked_sub(CHUNK_HEADER_BYTES)
        .filter(|start| start.is_multiple_of(MALLOC_ALIGNMENT) && mapping.contains(start))?;
    let size_field_and_end = |start: u64| {
        let header = read(start.checked_add(8)?)?;
        let end = start.checked_add(header & !SIZE_FLAGS).filter(|end| {
            end.is_multiple_of(MALLOC_ALIGNMENT) && (start + MIN_CHUNK_BYTES..=mapping.end).contains(end)
        })?;
        Some((header, end))
    };
    let (header, end) = size_field_and_end(start)?;
    if header & IS_MMAPPED != 0 {
        // In a mapped chunk, the word before the size says how much of the mapping was skipped for alignment.
        let mapping_start = start.checked_sub(read(start)?)?;
        return (mapping_start.is_multiple_of(PAGE_SIZE as u64)
            && end.is_multiple_of(PAGE_SIZE as u64)
            && mapping_start >= mapping.start)
            .then_some((end, true));
    }
    // A block may use the first word of the next chunk's header.
    (size_field_and_end(end)?.0 & (PREV_INUSE | IS_MMAPPED) == PREV_INUSE).then_some((end + 8, false))
}

/// The size of the allocation, with its header, that the header of a View at `header` stands for. `None` unless the
/// header points to an allocation record that points back to the header.
fn view_allocation_bytes(header: u64, read: WordReader) -> Option<u64> {
    let record = read(header)?;
    read(record.checked_add(16)?).filter(|_| read(record + 8) == Some(header))
}

/// The name and the end of the Kokkos View whose data is at `address`. `None` unless a valid header precedes the address.
pub fn kokkos_view(address: u64, read: WordReader) -> Option<(String, u64)> {
    VIEW_HEADER_BYTES.into_iter().find_map(|header_bytes| {
        let header = address.checked_sub(header_bytes).filter(|header| header.is_multiple_of(VIEW_ALIGNMENT))?;
        let size = view_allocation_bytes(header, read).filter(|&size| size > header_bytes)?;
        let label: Option<Vec<_>> = (header + 8..address).step_by(8).map(|at| read(at).map(u64::to_le_bytes)).collect();
        Some((view_name(&c_string(label?.as_flattened()), ""), header.checked_add(size)?))
    })
}

/// The size of the header of a View for which Kokkos has reported `data_bytes` at the address `header`. `None` if the
/// header is not valid, as when the View has been freed since.
pub fn view_header_bytes(header: u64, data_bytes: u64, read: WordReader) -> Option<u64> {
    view_allocation_bytes(header, read)?.checked_sub(data_bytes).filter(|bytes| VIEW_HEADER_BYTES.contains(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_view_is_found_behind_either_size_of_header() {
        for header_bytes in VIEW_HEADER_BYTES {
            let words = [(0x1000, 0x5000), (0x1008, u64::from(b'u')), (0x5008, 0x1000), (0x5010, header_bytes + 800)];
            let read = |address| Some(words.iter().find(|word| word.0 == address).map_or(0, |word| word.1));
            let data = 0x1000 + header_bytes;
            assert_eq!(kokkos_view(data, &read), Some(("u".to_owned(), data + 800)));
            assert_eq!([0x1000, 0x1040].map(|at| view_header_bytes(at, 800, &read)), [Some(header_bytes), None]);
        }
    }

    #[test]
    fn a_pointer_into_the_middle_of_a_block_has_no_header() {
        let words = [(0x1008, 0x41), (0x1048, 0x21), (0x1018, 0x20), (0x2000, 0), (0x2008, 0x2002)];
        let read = |address| Some(words.iter().find(|word| word.0 == address).map_or(0, |word| word.1));
        let at = |address| glibc_chunk(address, 0x1000..0x4000, &read);
        assert_eq!([0x1010, 0x1020, 0x1030, 0x2010].map(at), [Some((0x1048, false)), None, None, Some((0x4000, true))]);
    }
}
