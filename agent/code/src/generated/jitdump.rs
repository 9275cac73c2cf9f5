//! The jitdump format of Linux perf: a header, then records of code that has been loaded or moved.

use super::{CodeEvent, SymbolChunk, loaded};

const MAGIC: u32 = 0x4a69_5444;
const MIN_HEADER_SIZE: usize = 40;
/// Every record begins with its kind, its size and a time.
const RECORD_HEADER_SIZE: usize = 16;
const CODE_LOAD: u32 = 0;
const CODE_MOVE: u32 = 1;
/// The offset of the name in a record of loaded code. The code itself follows the name.
const NAME_OFFSET: usize = 56;
/// Only this many bytes of a record need to have been written, since the rest is code.
const NEEDED_RECORD_SIZE: usize = 1 << 16;

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

/// Parses the records at the start of `bytes`, which begin with the file's header if `has_header` is set.
pub fn parse(bytes: &[u8], has_header: bool) -> SymbolChunk {
    let mut chunk = SymbolChunk::default();
    if has_header {
        let Some(size) = u32_at(bytes, 8) else { return chunk };
        if u32_at(bytes, 0) != Some(MAGIC) || (size as usize) < MIN_HEADER_SIZE {
            return SymbolChunk { is_damaged: true, ..chunk };
        }
        chunk.end = size.into();
    }
    while let Some(rest) = bytes.get(chunk.end as usize..)
        && let Some((kind, size)) = u32_at(rest, 0).zip(u32_at(rest, 4))
        && let Some(record) = rest.get(..(size as usize).min(NEEDED_RECORD_SIZE))
    {
        if record.len() < RECORD_HEADER_SIZE {
            return SymbolChunk { is_damaged: true, ..chunk };
        }
        if [CODE_LOAD, CODE_MOVE].contains(&kind) {
            let event = parse_record(kind, record);
            chunk.is_damaged |= event.is_none();
            chunk.events.extend(event);
        }
        chunk.end += u64::from(size);
    }
    chunk
}

fn parse_record(kind: u32, record: &[u8]) -> Option<CodeEvent> {
    let word = |offset: usize| Some(u64::from_le_bytes(*record.get(offset..)?.first_chunk()?));
    if kind == CODE_LOAD {
        return loaded(word(32)?, word(40)?, record.get(NAME_OFFSET..)?.split(|&byte| byte == 0).next()?);
    }
    Some(CodeEvent::Moved { from: word(32)?, to: word(40)?..word(40)?.checked_add(word(48)?)? })
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn a_record_of_no_size_ends_the_reading() {
        let chunk = parse(&[0; 64], false);
        assert!(chunk.is_damaged && chunk.end == 0);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), ..Default::default() })]

        #[test]
        fn each_event_takes_a_record(words in prop::collection::vec(prop_oneof![0..2u32, 0..80u32, any::<u32>()], 0..99)) {
            let chunk = parse(&words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>(), false);
            prop_assert!((chunk.events.len() * NAME_OFFSET) as u64 <= chunk.end);
        }
    }
}
