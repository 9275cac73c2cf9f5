//! Expands compressed ELF sections, in memory that is bounded by their size in the file.

use object::{
    CompressedData, CompressionFormat, LittleEndian as LE,
    elf::{CompressionHeader64, ELFCOMPRESS_ZLIB, ELFCOMPRESS_ZSTD},
};
use ruzstd::decoding::{
    BlockDecodingStrategy, FrameDecoder,
    errors::{FrameDecoderError, ReadFrameHeaderError},
};

use crate::{Error, elf::MAX_SECTION_SIZE};

/// The highest ratio that zlib can reach. Zstandard can reach more, but only on data that is nothing but repeats.
const MAX_RATIO: u64 = 1032;
/// A section may expand to this size whatever its ratio.
const ALWAYS_PLAUSIBLE_SIZE: u64 = 16 << 20;
/// How many bytes the Zstandard decoder produces between two checks of the size.
const ZSTD_STEP_SIZE: usize = 1 << 20;

/// Expands `bytes`, which are the compression header and the data of the section `name`.
pub fn decompress(name: &str, bytes: &[u8]) -> Result<Vec<u8>, Error> {
    let (header, data) =
        object::from_bytes::<CompressionHeader64<LE>>(bytes).map_err(|()| Error::Truncated(name.to_owned()))?;
    let size = header.ch_size.get(LE);
    if size > MAX_SECTION_SIZE {
        return Err(Error::TooLarge(name.to_owned()));
    }
    let corrupt = || Error::CorruptCompression(name.to_owned());
    if size > ALWAYS_PLAUSIBLE_SIZE.max(MAX_RATIO * data.len() as u64) {
        return Err(corrupt());
    }
    let format = match header.ch_type.get(LE) {
        ELFCOMPRESS_ZSTD => return decompress_zstd(data, size as usize).ok_or_else(corrupt),
        ELFCOMPRESS_ZLIB => CompressionFormat::Zlib,
        _ => CompressionFormat::Unknown,
    };
    Ok(CompressedData { format, data, uncompressed_size: size }.decompress()?.into_owned())
}

/// Expands Zstandard frames that must come to `size` bytes. The `object` crate would expand all the data before it
/// compared the sizes.
fn decompress_zstd(mut data: &[u8], size: usize) -> Option<Vec<u8>> {
    let mut output = Vec::new();
    output.try_reserve_exact(size).ok()?;
    while !data.is_empty() {
        let mut decoder = FrameDecoder::new();
        match decoder.init(&mut data) {
            Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame { length, .. })) => {
                data = data.get(length as usize..)?;
                continue;
            }
            result => result.ok()?,
        }
        // The decoder holds back a window of the frame's own choosing, so the length of `output` says too little.
        let mut steps_left = size.checked_sub(output.len())? / ZSTD_STEP_SIZE + 1;
        while !decoder.is_finished() {
            steps_left = steps_left.checked_sub(1)?;
            decoder.decode_blocks(&mut data, BlockDecodingStrategy::UptoBytes(ZSTD_STEP_SIZE)).ok()?;
            decoder.collect_to_writer(&mut output).ok()?;
        }
    }
    (output.len() == size).then_some(output)
}

#[cfg(test)]
mod tests {
    use super::*;

    const BLOCK_SIZE: u32 = 128 << 10;
    /// Window descriptors for 128 KiB and for 1 TiB.
    const SMALL_WINDOW: u8 = 7 << 3;
    const HUGE_WINDOW: u8 = 30 << 3;

    fn section(format: u32, size: u64, data: &[u8]) -> Vec<u8> {
        [&[format.into(), size, 1].map(u64::to_le_bytes).concat(), data].concat()
    }

    /// A Zstandard frame whose `blocks` each repeat one byte.
    fn frame(window: u8, blocks: u32) -> Vec<u8> {
        let block = |number: u32| (7 << 24 | BLOCK_SIZE << 3 | 1 << 1 | u32::from(number == blocks)).to_le_bytes();
        [0x28, 0xb5, 0x2f, 0xfd, 0, window].into_iter().chain((1..=blocks).flat_map(block)).collect()
    }

    #[test]
    fn frames_are_joined_and_skippable_frames_are_skipped() {
        let skippable = vec![0x50, 0x2a, 0x4d, 0x18, 1, 0, 0, 0, 9];
        for blocks in [1, 8, 9, 16] {
            let data = [frame(SMALL_WINDOW, blocks), skippable.clone(), frame(HUGE_WINDOW, blocks)].concat();
            let size = 2 * blocks * BLOCK_SIZE;
            let expanded = decompress("s", &section(ELFCOMPRESS_ZSTD, size.into(), &data)).unwrap();
            assert!(expanded == vec![7; size as usize]);
        }
    }

    #[test]
    fn a_size_that_the_data_cannot_reach_is_refused() {
        for format in [ELFCOMPRESS_ZLIB, ELFCOMPRESS_ZSTD] {
            assert!(matches!(decompress("s", &section(format, 1 << 30, &[0; 99])), Err(Error::CorruptCompression(_))));
        }
    }

    #[test]
    fn expansion_stops_at_the_stated_size() {
        // Each frame stands for 128 GiB.
        for window in [SMALL_WINDOW, HUGE_WINDOW] {
            let bytes = section(ELFCOMPRESS_ZSTD, 100, &frame(window, 1 << 20));
            assert!(matches!(decompress("s", &bytes), Err(Error::CorruptCompression(_))));
        }
    }
}
