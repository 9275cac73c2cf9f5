//! Decodes the table in which V8 gives the source position of each stretch of machine code. A position includes the
//! inlined call that it lies in.

use std::ops::Range;

use gimli::{EndianSlice, LittleEndian, Reader};

pub const MAX_TABLE_SIZE: usize = 256 << 10;

/// The index of the inlined call that a source position lies in. `None` stands for the outermost function.
pub fn inlined_call(position: u64) -> Option<usize> {
    usize::from((position >> 31) as u16).checked_sub(1)
}

/// Divides `code` into stretches that each lie in one [inlined call](inlined_call). `None` if the table is damaged.
pub fn stretches(table: &[u8], code: Range<u64>) -> Option<Vec<(Range<u64>, Option<usize>)>> {
    let mut table = EndianSlice::new(table, LittleEndian);
    let (mut stretches, mut address, mut position) = (vec![(code.clone(), None)], code.start, 0u64);
    while !table.is_empty() {
        // An entry is two differences in zigzag encoding. The sign of the first only marks a statement.
        let (code_step, position_step) = (table.read_uleb128().ok()?, table.read_uleb128().ok()?);
        address = address.checked_add(code_step >> 1).filter(|&address| address <= code.end)?;
        position = position.wrapping_add((position_step >> 1) ^ (position_step & 1).wrapping_neg());
        stretches.last_mut()?.0.end = address;
        stretches.pop_if(|(addresses, _)| addresses.is_empty());
        match stretches.last_mut().filter(|(_, call)| *call == inlined_call(position)) {
            Some((addresses, _)) => addresses.end = code.end,
            None => stretches.push((address..code.end, inlined_call(position))),
        }
    }
    stretches.retain(|(addresses, _)| !addresses.is_empty());
    Some(stretches)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_in_one_call_are_one_stretch_and_an_entry_beyond_the_code_is_damage() {
        let (into_first_call, out_of_it) = ([0x80, 0x80, 0x80, 0x80, 0x10], [0xff, 0xff, 0xff, 0xff, 0x0f]);
        let table = [&[3, 20, 8][..], &into_first_call, &[10, 4, 5], &out_of_it].concat();
        assert_eq!(stretches(&table, 100..120).unwrap(), [(100..105, None), (105..112, Some(0)), (112..120, None)]);
        assert_eq!(stretches(&table, 100..110), None);
    }
}
