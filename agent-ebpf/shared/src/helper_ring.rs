//! The format of the ring in which a helper reports its events without entering the kernel.
//! The helpers include this file, so the file depends on nothing.
//!
//! The ring is memory of the target that the daemon only reads. Its first word is the *head*. Any thread reserves room
//! for a record by one atomic addition to the head, and then fills the room. A writer never waits for a reader, and
//! overwrites the oldest records. So a slow or dead daemon cannot harm the target, and several recordings can read one
//! ring. A checksum tells a whole record from one that is unfinished or has been overwritten.
//!
//! A record consists of words: a [`RecordHeader`], the time, the writer's thread pointer, some numbers, and some texts.
//! Each text is followed by one to eight zero bytes, up to the end of a word.

/// The number of words that hold records.
pub const CAPACITY: u32 = 1 << 20;
/// The offset in bytes of the records, which leaves the head a page of its own.
pub const RECORDS_OFFSET: usize = 4096;
/// The size of the ring in bytes.
pub const RING_LEN: usize = RECORDS_OFFSET + 8 * CAPACITY as usize;

/// The words of a record before its numbers.
pub const FIXED_WORDS: usize = 3;
pub const MAX_NUMBERS: usize = 15;
pub const MAX_TEXTS: usize = 3;
/// A text is cut to this many bytes.
pub const MAX_TEXT_LEN: usize = 511;
pub const MAX_RECORD_WORDS: usize = FIXED_WORDS + MAX_NUMBERS + MAX_TEXTS * (MAX_TEXT_LEN / 8 + 1);

/// The head grows by this for each record, and by one for each word. So its low half is the position of the next record,
/// and the difference between two readings tells how many records were written in between.
pub const ONE_RECORD: u64 = 1 << 32;

// The codes of the ring's own notices, which go through the helper's probe. No helper uses them for anything else.
/// The ring is ready. The notice's number is the head, and its address is that of two words in the helper: the address
/// of the ring, and a place for the daemon to put the address of the vDSO's `clock_gettime`.
pub const OPENED: u32 = 0xf0;
/// Another eighth of the ring has been written.
pub const FILLING: u32 = 0xf1;
/// A thread is about to write its first record. The notice's number is the thread's thread pointer.
pub const NEW_WRITER: u32 = 0xf2;
/// Sent by the eBPF programs: a new thread has the thread pointer in the number, which an earlier thread may have had.
pub const NEW_THREAD: u32 = 0xf3;

/// The first word of a record.
#[derive(Clone, Copy)]
pub struct RecordHeader(pub u64);

impl RecordHeader {
    /// A header that still lacks its checksum.
    pub fn new(code: u16, numbers: usize, words: usize) -> Self {
        Self((words as u64) << 20 | (numbers as u64) << 16 | u64::from(code))
    }

    pub fn code(self) -> u16 {
        self.0 as u16
    }

    pub fn numbers(self) -> usize {
        (self.0 >> 16 & 0xf) as usize
    }

    /// The length of the whole record.
    pub fn words(self) -> usize {
        (self.0 as u32 >> 20) as usize
    }
}

/// The checksum of a record. It covers the record's position, so that a record of an earlier lap does not pass.
#[derive(Clone, Copy)]
pub struct Checksum(u64);

impl Checksum {
    pub fn new(position: u32, header: RecordHeader) -> Self {
        Self(1).with(u64::from(position) << 32 | u64::from(header.0 as u32))
    }

    /// Takes in the next word after the header.
    #[must_use]
    pub fn with(self, word: u64) -> Self {
        Self((self.0.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }

    /// The first word of the finished record: `header`, with the checksum in its high half.
    pub fn seal(self, header: RecordHeader) -> u64 {
        self.with(0).0 & !u64::from(u32::MAX) | u64::from(header.0 as u32)
    }
}
