//! Replaces the `:authority` header of each request that arrives on the Unix socket.
//!
//! For a Unix socket, gRPC's clients for Python, C++ and Java send the socket's path as the authority. The HTTP/2
//! library refuses that, because it is no host name, and has no setting to accept it. The daemon never reads the
//! authority, so it is replaced before the library sees it. RFC 9113 defines the frames, and RFC 7541 the headers.

use std::{
    collections::VecDeque,
    io::{self, Read},
    ops::Range,
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, ReadBuf};

/// The length of the greeting with which a client opens a connection.
const PREFACE_LEN: usize = 24;
const FRAME_HEADER_LEN: usize = 9;
/// The server refuses a longer frame, so none is buffered.
const MAX_PAYLOAD_LEN: usize = 1 << 14;
const HEADERS_FRAME: u8 = 1;
const PADDED_FLAG: u8 = 0x08;
const PRIORITY_FLAG: u8 = 0x20;
const PRIORITY_LEN: usize = 5;
/// The index of `:authority` in the static table of headers.
const AUTHORITY_INDEX: usize = 1;
/// The new authority, after its length. Both ends keep a table of recent headers, which is limited by their size. With
/// a value no longer than the original, the server's table holds every header that the client's does.
const REPLACEMENT: &[u8] = b"\x01x";

/// A position in a block of encoded headers. Its methods return `None` if the block ends too soon.
struct HeaderCursor<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl<'a> HeaderCursor<'a> {
    fn byte(&mut self) -> Option<u8> {
        self.at += 1;
        self.bytes.get(self.at - 1).copied()
    }

    /// Reads an integer that begins in the low `bits` of a byte.
    fn integer(&mut self, bits: u32) -> Option<usize> {
        let mask = (1 << bits) - 1;
        let mut value = usize::from(self.byte()?) & mask;
        if value < mask {
            return Some(value);
        }
        for shift in [0, 7, 14] {
            let byte = self.byte()?;
            value += usize::from(byte & 0x7f) << shift;
            if byte & 0x80 == 0 {
                return Some(value);
            }
        }
        None
    }

    /// Reads a string, and leaves it Huffman-coded if it is.
    fn string(&mut self) -> Option<&'a [u8]> {
        let len = self.integer(7)?;
        self.at += len;
        self.bytes.get(self.at - len..self.at)
    }

    /// Finds the value of `:authority`, with its length, if the block spells out one that is not empty.
    fn find_authority(mut self) -> Option<Range<usize>> {
        loop {
            // The leading bits tell a whole header from the table, a new header for the table, a new size of the table,
            // and a header that stays out of the table.
            let (index_bits, has_value) = match self.bytes.get(self.at)?.leading_zeros() {
                0 => (7, false),
                1 => (6, true),
                2 => (5, false),
                _ => (4, true),
            };
            let index = self.integer(index_bits)?;
            if has_value {
                let is_authority = index == AUTHORITY_INDEX || (index == 0 && self.string()? == b":authority");
                let start = self.at;
                if !self.string()?.is_empty() && is_authority {
                    return Some(start..self.at);
                }
            }
        }
    }
}

/// Replaces the authority in a whole HEADERS frame. A malformed frame is left for the server to refuse.
fn replace_authority(frame: &mut Vec<u8>) -> Option<()> {
    let (is_padded, has_priority) = (frame[4] & PADDED_FLAG != 0, frame[4] & PRIORITY_FLAG != 0);
    let padding = if is_padded { *frame.get(FRAME_HEADER_LEN)? } else { 0 };
    let bytes = &frame[..frame.len().checked_sub(padding.into())?];
    let at = FRAME_HEADER_LEN + usize::from(is_padded) + if has_priority { PRIORITY_LEN } else { 0 };
    let value = HeaderCursor { bytes, at }.find_authority()?;
    frame.splice(value, REPLACEMENT.iter().copied());
    let len = (frame.len() - FRAME_HEADER_LEN) as u32;
    frame[..3].copy_from_slice(&len.to_be_bytes()[1..]);
    Some(())
}

/// The reading half of a client's connection, with every authority replaced.
pub struct AuthorityRewriter<R> {
    input: R,
    /// How many bytes are still to be passed on unchanged before the next frame begins.
    unchanged_len: usize,
    /// What has arrived of the next frame's header or, for a HEADERS frame, of the whole frame.
    frame: Vec<u8>,
    /// The bytes that are ready for the server.
    output: VecDeque<u8>,
}

impl<R> AuthorityRewriter<R> {
    pub fn new(input: R) -> Self {
        Self { input, unchanged_len: PREFACE_LEN, frame: Vec::new(), output: VecDeque::new() }
    }

    /// How much of the next frame is to be buffered, and how much follows that. Known once its header has arrived.
    fn frame_layout(&self) -> (usize, usize) {
        let Some(&[high, middle, low, kind, ..]) = self.frame.first_chunk::<FRAME_HEADER_LEN>() else {
            return (FRAME_HEADER_LEN, 0);
        };
        let len = u32::from_be_bytes([0, high, middle, low]) as usize;
        if kind == HEADERS_FRAME && len <= MAX_PAYLOAD_LEN {
            (FRAME_HEADER_LEN + len, 0)
        } else {
            (FRAME_HEADER_LEN, len)
        }
    }

    /// Takes the client's next bytes, and adds whatever they complete to the output.
    fn receive(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let (unchanged, rest) = bytes.split_at(self.unchanged_len.min(bytes.len()));
            self.output.extend(unchanged);
            self.unchanged_len -= unchanged.len();
            let (buffered, rest) = rest.split_at((self.frame_layout().0 - self.frame.len()).min(rest.len()));
            self.frame.extend(buffered);
            bytes = rest;
            let (buffered_len, following_len) = self.frame_layout();
            if self.frame.len() == buffered_len {
                if buffered_len > FRAME_HEADER_LEN {
                    replace_authority(&mut self.frame);
                }
                self.output.extend(self.frame.drain(..));
                self.unchanged_len = following_len;
            }
        }
    }
}

impl<R: AsyncRead + Unpin> AsyncRead for AuthorityRewriter<R> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        while self.output.is_empty() {
            let mut space = [0; MAX_PAYLOAD_LEN];
            let mut arrived = ReadBuf::new(&mut space);
            ready!(Pin::new(&mut self.input).poll_read(context, &mut arrived))?;
            if arrived.filled().is_empty() {
                break;
            }
            self.receive(arrived.filled());
        }
        let len = self.output.read(buffer.initialize_unfilled())?;
        buffer.advance(len);
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn frame(kind: u8, flags: u8, payload: &[u8]) -> Vec<u8> {
        [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags, 0, 0, 0, 1], payload].concat()
    }

    /// What the server gets of `frames` if they arrive in pieces of `piece_len` bytes.
    fn rewritten(frames: &[u8], piece_len: usize) -> Vec<u8> {
        let mut rewriter = AuthorityRewriter::new(());
        [&[b'P'; PREFACE_LEN], frames].concat().chunks(piece_len).for_each(|piece| rewriter.receive(piece));
        rewriter.output.into_iter().skip(PREFACE_LEN).collect()
    }

    #[test]
    fn each_encoding_of_an_authority_is_replaced_and_nothing_else() {
        let long_path = [b"\x01\x7f\x49".as_slice(), &[b'/'; 200]].concat();
        for (flags, sent, expected) in [
            (0, b"\x83\x40\x0a:authority\x07run%2Fa\x86".as_slice(), b"\x83\x40\x0a:authority\x01x\x86".as_slice()),
            (0, b"\x3f\xe1\x1f\x44\x02/a\x41\x83\x62\xcb\x6a", b"\x3f\xe1\x1f\x44\x02/a\x41\x01x"),
            (0, &long_path, b"\x01\x01x"),
            (PADDED_FLAG | PRIORITY_FLAG, b"\x02AAAAA\x11\x02/a\0\0", b"\x02AAAAA\x11\x01x\0\0"),
            (0, b"\x83\xbe", b"\x83\xbe"),
            (0, b"\x41\x09/cut", b"\x41\x09/cut"),
        ] {
            let data = frame(0, 0, &frame(HEADERS_FRAME, 0, b"\x41\x02/a"));
            let stream = |block: &[u8]| [frame(4, 0, b""), frame(HEADERS_FRAME, flags, block), data.clone()].concat();
            for piece_len in [1, 7, 1000] {
                assert_eq!(rewritten(&stream(sent).repeat(2), piece_len), stream(expected).repeat(2), "{sent:?}");
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(21), ..Default::default() })]

        #[test]
        fn any_headers_stay_one_frame_that_is_no_longer(flags: u8, block in prop::collection::vec(any::<u8>(), 0..300)) {
            let output = rewritten(&frame(HEADERS_FRAME, flags, &block), 50);
            prop_assert!(output.len() <= FRAME_HEADER_LEN + block.len());
            prop_assert_eq!(&frame(HEADERS_FRAME, flags, &output[FRAME_HEADER_LEN..]), &output);
        }
    }
}
