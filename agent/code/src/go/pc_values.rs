//! Go's encoding of a value that changes with the address inside a function, such as the line or the frame size.

use std::ops::Range;

use gimli::{EndianSlice, LittleEndian, Reader};

use crate::unwind::Bytes;

/// Yields each range of addresses with its value. A negative value stands for none.
pub struct PcValues<'a> {
    encoded: Bytes<'a>,
    address: u64,
    value: i32,
    is_first: bool,
}

impl<'a> PcValues<'a> {
    /// `encoded` begins with the values of the function that starts at `entry`.
    pub fn new(encoded: &'a [u8], entry: u64) -> Self {
        Self { encoded: EndianSlice::new(encoded, LittleEndian), address: entry, value: -1, is_first: true }
    }

    pub fn at(mut self, address: u64) -> Option<u32> {
        self.find(|(addresses, _)| addresses.contains(&address))?.1.try_into().ok()
    }
}

impl Iterator for PcValues<'_> {
    type Item = (Range<u64>, i32);

    fn next(&mut self) -> Option<Self::Item> {
        // The change of the value has its sign in the lowest bit. No change ends the list.
        let change = self.encoded.read_uleb128().ok().filter(|&change| change != 0 || self.is_first)? as u32;
        self.is_first = false;
        self.value = self.value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
        let start = self.address;
        self.address = start.checked_add(self.encoded.read_uleb128().ok()?)?;
        Some((start..self.address, self.value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_rise_and_fall_until_the_end_mark() {
        let encoded = [2, 4, 48, 0x80, 1, 47, 1, 0, 9, 9];
        let all: Vec<_> = PcValues::new(&encoded, 0x100).collect();
        assert_eq!(all, [(0x100..0x104, 0), (0x104..0x184, 24), (0x184..0x185, 0)]);
        assert_eq!(PcValues::new(&encoded, 0x100).at(0x185), None);
    }
}
