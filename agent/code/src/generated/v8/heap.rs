//! Reads integers, arrays and strings from V8's heap. The heap may change or be damaged, so every read can fail.

use crate::generated::{MAX_NAME_BYTES, MemoryReader};

/// The low bits of a word that points to an object, strongly or weakly. A word with neither holds an integer.
const POINTER_TAGS: u64 = 3;
const LENGTH: u64 = 8;
/// Where the elements of an array begin, and the letters of a string.
const CONTENT: u64 = 16;
/// The offset of an object's type in its map, which the object's first word points to.
const MAP_TYPE: u64 = 12;
const STRING_LENGTH: u64 = 12;
// The type of a string is below `FIRST_NON_STRING_TYPE`, and its low bits tell how the letters are stored.
const FIRST_NON_STRING_TYPE: u16 = 128;
const REPRESENTATION_BITS: u16 = 7;
const SEQUENTIAL: u16 = 0;
const CONCATENATED: u16 = 1;
const SLICED: u16 = 3;
const FORWARDED: u16 = 5;
const HAS_ONE_BYTE_LETTERS: u16 = 8;
/// A string that consists of more pieces than this is not read.
const MAX_STRING_PIECES: usize = 256;

/// The address of an object.
#[derive(Clone, Copy)]
pub struct Object(u64);

impl Object {
    pub fn at(address: u64) -> Self {
        Self(address)
    }
}

pub struct Heap<'a> {
    read: MemoryReader<'a>,
}

impl<'a> Heap<'a> {
    pub fn new(read: MemoryReader<'a>) -> Self {
        Self { read }
    }

    fn field<const N: usize>(&self, object: Object, offset: u64) -> Option<[u8; N]> {
        (self.read)(object.0.checked_add(offset)?, N)?.try_into().ok()
    }

    /// The object that the field at `offset` points to.
    pub fn object(&self, object: Object, offset: u64) -> Option<Object> {
        let word = u64::from_le_bytes(self.field(object, offset)?);
        (word & 1 != 0).then_some(Object(word & !POINTER_TAGS))
    }

    /// The integer in the field at `offset`, unless it is negative.
    pub fn integer(&self, object: Object, offset: u64) -> Option<u64> {
        let word = i64::from_le_bytes(self.field(object, offset)?);
        (word >= 0 && word as u32 == 0).then_some(word as u64 >> 32)
    }

    pub fn length(&self, array: Object) -> Option<u64> {
        self.integer(array, LENGTH)
    }

    pub fn element(&self, array: Object, index: u64) -> Option<Object> {
        self.object(array, (index < self.length(array)?).then_some(CONTENT + 8 * index)?)
    }

    /// An element of an array of integers. `index` must be below the array's length.
    pub fn integer_element(&self, array: Object, index: u64) -> Option<u64> {
        self.integer(array, CONTENT + 8 * index)
    }

    /// The content of an array of bytes, unless that is empty or longer than `limit`.
    pub fn bytes(&self, array: Object, limit: usize) -> Option<Vec<u8>> {
        let len = Some(self.length(array)? as usize).filter(|len| (1..=limit).contains(len))?;
        (self.read)(array.0.checked_add(CONTENT)?, len)
    }

    /// The text of a string, unless it is very long or lies outside the heap.
    pub fn string(&self, string: Object) -> Option<String> {
        let length_of = |string| Some(u64::from(u32::from_le_bytes(self.field(string, STRING_LENGTH)?)));
        let len = length_of(string).filter(|&len| len <= MAX_NAME_BYTES as u64)?;
        // Each piece that is still to be read, the next one last, with the range of its letters that is wanted.
        let (mut pieces, mut letters) = (vec![(string, 0..len)], Vec::<u16>::new());
        for _ in 0..MAX_STRING_PIECES {
            let Some((piece, range)) = pieces.pop() else { return Some(String::from_utf16_lossy(&letters)) };
            let kind = u16::from_le_bytes(self.field(self.object(piece, 0)?, MAP_TYPE)?);
            match kind & REPRESENTATION_BITS {
                _ if kind >= FIRST_NON_STRING_TYPE => return None,
                _ if range.is_empty() => {}
                SEQUENTIAL => {
                    let width = if kind & HAS_ONE_BYTE_LETTERS != 0 { 1 } else { 2 };
                    let start = piece.0.checked_add(CONTENT + width * range.start)?;
                    let bytes = (self.read)(start, (width * (range.end - range.start)) as usize)?;
                    let letter = |bytes: &[u8]| u16::from_le_bytes([bytes[0], bytes.get(1).copied().unwrap_or(0)]);
                    letters.extend(bytes.chunks(width as usize).map(letter));
                }
                CONCATENATED => {
                    let (first, second) = (self.object(piece, CONTENT)?, self.object(piece, CONTENT + 8)?);
                    let split = length_of(first)?;
                    pieces.push((second, range.start.saturating_sub(split)..range.end.saturating_sub(split)));
                    pieces.push((first, range.start.min(split)..range.end.min(split)));
                }
                SLICED => {
                    let offset = self.integer(piece, CONTENT + 8)?;
                    pieces.push((self.object(piece, CONTENT)?, range.start + offset..range.end + offset));
                }
                FORWARDED => pieces.push((self.object(piece, CONTENT)?, range)),
                _ => return None,
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::generated::{
        symbol_names,
        v8::{Release, read_inlined_calls},
    };

    fn reader(words: &[u64]) -> impl Fn(u64, usize) -> Option<Vec<u8>> {
        let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        move |address, len| Some(bytes.get(address as usize..)?.get(..len)?.to_vec())
    }

    #[test]
    fn a_string_is_put_together_from_its_pieces_and_a_cycle_of_pieces_ends() {
        let (pointer, high) = (|index: u64| 8 * index + 1, |value: u64| value << 32);
        let maps = [0, high(8), 0, high(0), 0, high(1), 0, high(3)];
        let one_byte = [pointer(0), high(5), u64::from_le_bytes(*b"xabcx\0\0\0")];
        let two_byte = [pointer(2), high(2), 0x03b2_03b1];
        let sliced = [pointer(6), high(3), pointer(8), high(1)];
        let concatenated = [pointer(4), high(5), pointer(14), pointer(11)];
        let cycle = [pointer(4), high(5), pointer(22), pointer(22)];
        let words = [&maps[..], &one_byte, &two_byte, &sliced, &concatenated, &cycle].concat();
        let read = reader(&words);
        let string = |index: u64| Heap::new(&read).string(Object(8 * index));
        assert_eq!((string(18).as_deref(), string(22)), (Some("abcαβ"), None));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_heap_of_random_pointers_and_integers_has_no_inlined_calls(
            words in prop::collection::vec(prop_oneof![(0..64u64).prop_map(|at| 8 * at + 1), (0..12u64).prop_map(|value| value << 32), any::<u64>()], 96),
        ) {
            let outermost = symbol_names::parse("JS:*turn /app.js:4:15");
            for release in [Release::Node18, Release::Node20, Release::Node22, Release::Node24] {
                prop_assert_eq!(read_inlined_calls(release, 256..512, &outermost, &reader(&words)), None);
            }
        }
    }
}
