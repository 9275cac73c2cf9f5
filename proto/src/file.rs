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
}

impl<R: Read> Reader<R> {
    /// Reads and checks the file header.
    pub fn new(input: R) -> Result<Self, Error> {
        let mut reader = Self { input, offset: 0 };
        let header = reader.read_bytes(FILE_HEADER_LEN)?.ok_or(Error::NotAProfile)?;
        match header.strip_prefix(MAGIC).map(leading_u32) {
            Some(VERSION) => Ok(reader),
            Some(version) => Err(Error::Version(version)),
            None => Err(Error::NotAProfile),
        }
    }

    /// Returns the next record, or `None` at the end of the file, even if the file ends inside a frame. A complete
    /// profile can be told by its last record, which is `Finished`.
    pub fn read(&mut self) -> Result<Option<Record>, Error> {
        let damaged = Error::Damaged(self.offset);
        let Some(header) = self.read_bytes(FRAME_HEADER_LEN)? else { return Ok(None) };
        if crc32fast::hash(&header[..4]) != leading_u32(&header[4..]) || leading_u32(&header) > MAX_RECORD_LEN {
            // After a power cut, a file may end in blocks that were reserved and never written.
            let is_all_zeros = header == [0; FRAME_HEADER_LEN as usize]
                && io::BufReader::new(&mut self.input).bytes().all(|byte| matches!(byte, Ok(0)));
            return if is_all_zeros { Ok(None) } else { Err(damaged) };
        }
        let Some(body) = self.read_bytes(leading_u32(&header))? else { return Ok(None) };
        let intact = crc32fast::hash(&body) == leading_u32(&header[8..]);
        match Record::decode(body.as_slice()) {
            Ok(record) if intact => Ok(Some(record)),
            _ => Err(damaged),
        }
    }

    /// Returns the next `len` bytes, or `None` if the file ends before them.
    fn read_bytes(&mut self, len: u32) -> io::Result<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        self.offset += self.input.by_ref().take(len.into()).read_to_end(&mut bytes)? as u64;
        Ok((bytes.len() == len as usize).then_some(bytes))
    }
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
    }

    #[test]
    fn unwritten_blocks_at_the_end_are_not_damage() {
        let (records, mut bytes) = write(&["one".to_owned()]);
        bytes.extend([0; 4096]);
        assert_eq!(read(&bytes).unwrap(), records);
    }
}
