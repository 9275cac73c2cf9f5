//! The profile file: a header, then one frame for each record, written as it arrives.
//!
//! The header is `RPROF\r\n\0` and a format version. A frame is the record's length, the CRC-32 of that length, the
//! CRC-32 of the record, and the record. Numbers are 32 bits, little-endian. The length has a check of its own so that
//! damage to it cannot pass for a file that was merely cut short.

use std::io::{self, Read, Write};

use prost::Message;

use crate::v1::Record;

const MAGIC: &[u8; 8] = b"RPROF\r\n\0";
/// The version of the file format that this release reads and writes.
pub const VERSION: u32 = 1;
/// A frame that claims a longer record counts as damage.
const MAX_RECORD_LEN: u32 = 64 << 20;
const FILE_HEADER_LEN: u32 = 12;
const FRAME_HEADER_LEN: u32 = 12;

/// Why a profile cannot be read. Each message is meant to follow the name of the file.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is not an rprofd profile")]
    NotAProfile,
    #[error("it has format version {0}, and this release reads version {VERSION}; use a newer rprofctl")]
    Version(u32),
    #[error("it is damaged at byte {0}")]
    Damaged(u64),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Writes a profile, one record at a time.
pub struct Writer<W>(W);

impl<W: Write> Writer<W> {
    /// Writes the file header to `out`.
    pub fn new(mut out: W) -> io::Result<Self> {
        out.write_all(&[MAGIC.as_slice(), &VERSION.to_le_bytes()].concat())?;
        Ok(Self(out))
    }

    /// Appends one record, as one frame.
    pub fn write(&mut self, record: &Record) -> io::Result<()> {
        let body = record.encode_to_vec();
        let len = (body.len() as u32).to_le_bytes();
        let checksums = [crc32fast::hash(&len), crc32fast::hash(&body)].map(u32::to_le_bytes);
        self.0.write_all(&[&len, checksums.as_flattened(), &body].concat())
    }
}

/// Reads a profile, one record at a time.
pub struct Reader<R> {
    input: R,
    offset: u64,
    /// The intact frame header that has ended a search through damaged bytes.
    next_header: Option<Vec<u8>>,
}

impl<R: Read> Reader<R> {
    /// Reads and checks the file header.
    pub fn new(input: R) -> Result<Self, Error> {
        let mut reader = Self { input, offset: 0, next_header: None };
        let header = reader.read_bytes(FILE_HEADER_LEN)?.ok_or(Error::NotAProfile)?;
        match header.strip_prefix(MAGIC).map(leading_u32) {
            Some(VERSION) => Ok(reader),
            Some(version) => Err(Error::Version(version)),
            None => Err(Error::NotAProfile),
        }
    }

    /// Returns the next record, or `None` at the end of the file, even if the file ends inside a frame. A complete
    /// profile can be told by its last record, which is `Finished`.
    ///
    /// After [`Error::Damaged`], the next call goes on with the first intact frame behind the damage.
    pub fn read(&mut self) -> Result<Option<Record>, Error> {
        let header = match self.next_header.take() {
            None => self.read_bytes(FRAME_HEADER_LEN)?,
            found => found,
        };
        let Some(header) = header else { return Ok(None) };
        let damaged = Error::Damaged(self.offset - u64::from(FRAME_HEADER_LEN));
        if !is_intact(&header) {
            // After a power cut, a file may end in blocks that were reserved and never written.
            let is_unwritten_end = self.skip_to_next_frame(header)?;
            return if is_unwritten_end { Ok(None) } else { Err(damaged) };
        }
        let Some(body) = self.read_bytes(leading_u32(&header))? else { return Ok(None) };
        let intact = crc32fast::hash(&body) == leading_u32(&header[8..]);
        match Record::decode(body.as_slice()) {
            Ok(record) if intact => Ok(Some(record)),
            _ => Err(damaged),
        }
    }

    /// Moves a damaged header through the input, byte by byte, until it is intact. Returns whether there were only
    /// zeros from the header to the end of the input.
    fn skip_to_next_frame(&mut self, mut header: Vec<u8>) -> io::Result<bool> {
        let mut is_all_zeros = header.iter().all(|&byte| byte == 0);
        while let Some(next) = self.read_bytes(1)? {
            is_all_zeros &= next == [0];
            header.remove(0);
            header.extend(next);
            if is_intact(&header) {
                self.next_header = Some(header);
                return Ok(false);
            }
        }
        Ok(is_all_zeros)
    }

    /// Returns the next `len` bytes, or `None` if the file ends before them.
    fn read_bytes(&mut self, len: u32) -> io::Result<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        self.offset += self.input.by_ref().take(len.into()).read_to_end(&mut bytes)? as u64;
        Ok((bytes.len() == len as usize).then_some(bytes))
    }
}

/// Whether the length in a frame header has the right checksum, and is not too large.
fn is_intact(header: &[u8]) -> bool {
    crc32fast::hash(&header[..4]) == leading_u32(&header[4..]) && leading_u32(header) <= MAX_RECORD_LEN
}

/// Decodes the little-endian number at the start of `bytes`.
fn leading_u32(bytes: &[u8]) -> u32 {
    bytes.first_chunk().map_or(0, |&first| u32::from_le_bytes(first))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::Index, test_runner::RngSeed};

    use super::*;
    use crate::v1::{Warning, record::Kind};

    fn write(texts: &[String]) -> (Vec<Record>, Vec<u8>) {
        let records: Vec<Record> = texts.iter().map(|text| Kind::Warning(Warning::new("test", text)).into()).collect();
        let mut writer = Writer::new(Vec::new()).unwrap();
        for record in &records {
            writer.write(record).unwrap();
        }
        (records, writer.0)
    }

    fn read(bytes: &[u8]) -> Result<Vec<Record>, Error> {
        let mut reader = Reader::new(bytes)?;
        std::iter::from_fn(|| reader.read().transpose()).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), ..Default::default() })]

        #[test]
        fn a_file_cut_anywhere_gives_the_records_before_the_cut(texts in prop::collection::vec(".*", 1..9), cut: Index) {
            let (records, bytes) = write(&texts);
            prop_assert_eq!(&read(&bytes).unwrap(), &records);
            let cut = 12 + cut.index(bytes.len() - 12);
            let whole = (0..texts.len()).take_while(|&n| write(&texts[..=n]).1.len() <= cut).count();
            prop_assert_eq!(&read(&bytes[..cut]).unwrap(), &records[..whole]);
        }

        #[test]
        fn any_changed_byte_is_noticed(texts in prop::collection::vec(".*", 1..9), at: Index, flip in 1..=255u8) {
            let (_, mut bytes) = write(&texts);
            *at.get_mut(&mut bytes) ^= flip;
            prop_assert!(read(&bytes).is_err());
        }

        #[test]
        fn a_changed_byte_costs_only_its_own_record(texts in prop::collection::vec(".*", 1..9), at: Index, flip in 1..=255u8) {
            let (mut records, mut bytes) = write(&texts);
            let at = 12 + at.index(bytes.len() - 12);
            bytes[at] ^= flip;
            records.remove((0..texts.len()).take_while(|&n| write(&texts[..=n]).1.len() <= at).count());
            let mut reader = Reader::new(bytes.as_slice()).unwrap();
            let intact: Vec<Record> = std::iter::from_fn(|| reader.read().transpose()).flatten().collect();
            prop_assert_eq!(intact, records);
        }
    }

    #[test]
    fn unwritten_blocks_at_the_end_are_not_damage() {
        let (records, mut bytes) = write(&["one".to_owned()]);
        bytes.extend([0; 4096]);
        assert_eq!(read(&bytes).unwrap(), records);
    }
}
