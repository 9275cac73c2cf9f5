//! Reads the records of one [ring](rprofd_shared::helper_ring). The target can write anything there, so the ring is
//! copied through a file and never mapped, and the work for one reading is bounded.

use std::{fs::File, ops::Range, os::unix::fs::FileExt, rc::Rc};

use rprofd_shared::helper_ring::{CAPACITY, Checksum, FIXED_WORDS, MAX_RECORD_WORDS, RECORDS_OFFSET, RecordHeader};
use zerocopy::IntoBytes;

/// The most words outside any whole record that one reading examines. The rest of that reading is lost.
const MAX_BAD_WORDS: usize = 1 << 14;
/// The most gaps that are read again. Each thread that has been stopped in the middle of a record leaves one.
const MAX_GAPS: usize = 256;

/// A record whose checksum holds.
pub struct Record {
    /// The copy of a part of the ring, which the records of one reading share.
    copy: Rc<Vec<u64>>,
    place: Range<usize>,
}

impl Record {
    fn words(&self) -> &[u64] {
        &self.copy[self.place.clone()]
    }

    fn header(&self) -> RecordHeader {
        RecordHeader(self.words()[0])
    }

    pub fn code(&self) -> u16 {
        self.header().code()
    }

    /// The time by the target's monotonic clock.
    pub fn time(&self) -> u64 {
        self.words()[1]
    }

    pub fn thread_pointer(&self) -> u64 {
        self.words()[2]
    }

    /// The first `N` numbers. Those that the record lacks are zero.
    pub fn numbers<const N: usize>(&self) -> [u64; N] {
        let numbers = &self.words()[FIXED_WORDS..][..self.header().numbers()];
        std::array::from_fn(|index| numbers.get(index).copied().unwrap_or(0))
    }

    /// The text with this index, without its closing zero. It is empty if the record lacks it, and need not be UTF-8.
    pub fn text(&self, index: usize) -> &[u8] {
        let words = &self.words()[FIXED_WORDS + self.header().numbers()..];
        let padded = words.split_inclusive(|word| word.as_bytes()[7] == 0).nth(index).unwrap_or_default();
        padded.as_bytes().split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

/// The length of the record at the start of `words`, which were at `position` in the ring, if the record is whole.
fn whole_record_len(words: &[u64], position: u32) -> Option<usize> {
    let header = RecordHeader(*words.first()?);
    let len = Some(header.words()).filter(|len| (FIXED_WORDS + header.numbers()..=MAX_RECORD_WORDS).contains(len))?;
    let checksum = words.get(1..len)?.iter().fold(Checksum::new(position, header), |sum, &word| sum.with(word));
    (checksum.seal(header) == header.0).then_some(len)
}

/// Some consecutive words of the ring.
#[derive(Clone, Copy)]
struct Stretch {
    position: u32,
    len: u32,
}

pub struct RingReader {
    file: File,
    /// The head at the last reading.
    head: u64,
    /// The stretches that were reserved but held no whole record when they were read, oldest first.
    gaps: Vec<Stretch>,
    /// The number of records that have been reserved, and neither read nor counted as lost.
    unread: u64,
}

impl RingReader {
    /// Reads the records that are written after the ring's head had the value `head`.
    pub fn new(file: File, head: u64) -> Self {
        Self { file, head, gaps: Vec::new(), unread: 0 }
    }

    /// Passes each new record to `take`, those of each thread in their order. Returns how many records have been lost.
    pub fn read(&mut self, mut take: impl FnMut(Record)) -> u64 {
        // The head is read first. A thread that has reserved a record by then has finished its earlier records.
        let mut head = self.head;
        let _ = self.file.read_exact_at(head.as_mut_bytes(), 0);
        let growth = head.wrapping_sub(std::mem::replace(&mut self.head, head));
        let (end, written) = (head as u32, growth as u32);
        self.unread = self.unread.saturating_add(growth >> 32);

        let mut stretches = std::mem::take(&mut self.gaps);
        let mut has_skipped = stretches.extract_if(.., |gap| end.wrapping_sub(gap.position) > CAPACITY).count() > 0;
        // Where the writers are a lap ahead, the older half is left, since they are about to overwrite that too.
        let len = if written > CAPACITY { CAPACITY / 2 } else { written };
        has_skipped |= len != written;
        stretches.extend((len > 0).then_some(Stretch { position: end.wrapping_sub(len), len }));
        let mut bad_words_left = MAX_BAD_WORDS;
        for stretch in stretches {
            self.read_stretch(stretch, &mut bad_words_left, &mut take);
        }
        if has_skipped || bad_words_left == 0 || self.gaps.len() > MAX_GAPS {
            self.gaps.clear();
            return std::mem::take(&mut self.unread);
        }
        0
    }

    fn read_stretch(&mut self, stretch: Stretch, bad_words_left: &mut usize, take: &mut impl FnMut(Record)) {
        let (mut copy, start) = (vec![0u64; stretch.len as usize], (stretch.position % CAPACITY) as usize);
        let (before_wrap, after_wrap) = copy.split_at_mut((stretch.len as usize).min(CAPACITY as usize - start));
        let _ = self.file.read_exact_at(before_wrap.as_mut_bytes(), (RECORDS_OFFSET + 8 * start) as u64);
        let _ = self.file.read_exact_at(after_wrap.as_mut_bytes(), RECORDS_OFFSET as u64);
        let (copy, mut index) = (Rc::new(copy), 0);
        while index < copy.len() && *bad_words_left > 0 {
            let position = stretch.position.wrapping_add(index as u32);
            if let Some(len) = whole_record_len(&copy[index..], position) {
                take(Record { copy: Rc::clone(&copy), place: index..index + len });
                self.unread = self.unread.saturating_sub(1);
                index += len;
                continue;
            }
            match self.gaps.last_mut() {
                Some(gap) if gap.position.wrapping_add(gap.len) == position => gap.len += 1,
                _ => self.gaps.push(Stretch { position, len: 1 }),
            }
            (index, *bad_words_left) = (index + 1, *bad_words_left - 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::StdRng};
    use rprofd_shared::helper_ring::{ONE_RECORD, RING_LEN};

    use super::*;

    /// Writes a ring as a helper does, in two steps for each record.
    struct Writer {
        file: File,
        head: u64,
    }

    impl Writer {
        fn with_reader(head: u64) -> (Self, RingReader) {
            let file = tempfile::tempfile().unwrap();
            file.set_len(RING_LEN as u64).unwrap();
            let reader = RingReader::new(file.try_clone().unwrap(), head);
            (Self { file, head }, reader)
        }

        fn reserve(&mut self, records: u64, words: u64) -> u32 {
            let position = self.head as u32;
            self.head += records * ONE_RECORD + words;
            self.file.write_all_at(self.head.as_bytes(), 0).unwrap();
            position
        }

        /// Fills seven words: one number, and the texts "eight by" and "x".
        fn fill(&self, position: u32, number: u64) {
            let (header, rest) = (RecordHeader::new(9, 1, 7), [5, 6, number, u64::from_ne_bytes(*b"eight by"), 0, 120]);
            let sealed = rest.iter().fold(Checksum::new(position, header), |sum, &word| sum.with(word)).seal(header);
            for (offset, word) in (0..).zip([sealed].iter().chain(&rest)) {
                let index = u64::from(position.wrapping_add(offset) % CAPACITY);
                self.file.write_all_at(word.as_bytes(), RECORDS_OFFSET as u64 + 8 * index).unwrap();
            }
        }

        fn write(&mut self, number: u64) {
            let position = self.reserve(1, 7);
            self.fill(position, number);
        }
    }

    fn read(reader: &mut RingReader) -> (Vec<u64>, u64) {
        let mut numbers = Vec::new();
        let lost = reader.read(|record| {
            assert_eq!([0, 1, 2].map(|index| record.text(index)), [&b"eight by"[..], b"x", b""]);
            assert_eq!((record.code(), record.time(), record.thread_pointer(), record.numbers::<2>()[1]), (9, 5, 6, 0));
            numbers.extend(record.numbers::<1>());
        });
        (numbers, lost)
    }

    #[test]
    fn an_unfinished_record_holds_up_no_other_and_is_read_later() {
        let (mut writer, mut reader) = Writer::with_reader(u64::from(u32::MAX) - 10);
        writer.write(1);
        let unfinished = writer.reserve(1, 7);
        writer.write(3);
        assert_eq!(read(&mut reader), (vec![1, 3], 0));
        writer.fill(unfinished, 2);
        writer.write(4);
        assert_eq!(read(&mut reader), (vec![2, 4], 0));
        assert_eq!(read(&mut reader), (vec![], 0));
    }

    #[test]
    fn overwritten_records_are_counted_and_an_earlier_lap_is_not_read_again() {
        let (mut writer, mut reader) = Writer::with_reader(0);
        writer.write(1);
        assert_eq!(read(&mut reader), (vec![1], 0));
        writer.reserve(1000, u64::from(CAPACITY) - 7);
        assert_eq!(read(&mut reader), (vec![], 1000));
        writer.reserve(1, 7);
        assert_eq!(read(&mut reader), (vec![], 0));
        writer.reserve(5000, 3 * u64::from(CAPACITY));
        assert_eq!(read(&mut reader), (vec![], 5001));
        writer.write(2);
        assert_eq!(read(&mut reader), (vec![2], 0));
    }

    #[test]
    fn random_contents_and_a_shrunk_file_give_no_record() {
        let ((mut writer, mut reader), mut random) = (Writer::with_reader(0), StdRng::seed_from_u64(1));
        let words: Vec<u64> = (0..1 << 15).map(|_| random.random::<u64>() & !(0xf << 28)).collect();
        writer.file.write_all_at(words.as_bytes(), RECORDS_OFFSET as u64).unwrap();
        writer.reserve(10, 1 << 15);
        assert_eq!(read(&mut reader), (vec![], 10));
        writer.file.set_len(0).unwrap();
        assert_eq!(read(&mut reader), (vec![], 0));
    }
}
