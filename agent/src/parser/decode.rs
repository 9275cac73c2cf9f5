//! Decodes the parser's replies within a limit on memory. The size of a reply is no such limit, because one byte of it
//! can stand for a value that takes dozens.

use postcard::{
    Deserializer, Error,
    de_flavors::{Flavor, Slice},
};
use serde::de::DeserializeOwned;

/// The memory that each number, length or tag is counted as: a `String` or a `Vec`, and the allocator's header.
const BYTES_PER_VALUE: usize = 32;

/// A source of bytes for postcard that counts what the decoded values take, and fails once that is too much.
struct Metered<'a> {
    bytes: Slice<'a>,
    bytes_left: usize,
}

impl Metered<'_> {
    fn charge(&mut self, bytes: usize) -> postcard::Result<()> {
        self.bytes_left = self.bytes_left.checked_sub(bytes).ok_or(TOO_LARGE)?;
        Ok(())
    }
}

impl<'a> Flavor<'a> for Metered<'a> {
    type Remainder = ();
    type Source = &'a [u8];

    fn pop(&mut self) -> postcard::Result<u8> {
        let byte = self.bytes.pop()?;
        // Every number ends with the one byte of it that has no high bit.
        self.charge(if byte < 0x80 { BYTES_PER_VALUE } else { 1 })?;
        Ok(byte)
    }

    fn size_hint(&self) -> Option<usize> {
        self.bytes.size_hint()
    }

    fn try_take_n(&mut self, count: usize) -> postcard::Result<&'a [u8]> {
        self.charge(count)?;
        self.bytes.try_take_n(count)
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

/// The error of [`decode`] for a value that would take too much memory. Decoding gives it for nothing else.
pub const TOO_LARGE: Error = Error::SerializeBufferFull;

/// Decodes a value, unless it would take more than about `max_bytes` of memory.
pub fn decode<T: DeserializeOwned>(bytes: &[u8], max_bytes: usize) -> postcard::Result<T> {
    T::deserialize(&mut Deserializer::from_flavor(Metered { bytes: Slice::new(bytes), bytes_left: max_bytes }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_reply_that_stands_for_much_memory_is_refused() {
        let [many_empty, one_long] = [vec![String::new(); 10_000], vec!["x".repeat(10_000)]]
            .map(|texts| decode::<Vec<String>>(&postcard::to_stdvec(&texts).unwrap(), 20_000).map(|texts| texts.len()));
        assert_eq!((many_empty, one_long), (Err(TOO_LARGE), Ok(1)));
    }
}
