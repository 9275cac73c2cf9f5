//! The messages between the daemon and its parser. Each is a length and that many bytes, and may carry open files.
//! The daemon bounds both the size of a message and the time until its last byte, in either direction.

use std::{
    fs::File,
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    net::Shutdown,
    ops::Range,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::net::UnixStream,
    },
    path::PathBuf,
    time::Instant,
};

use nix::poll::{PollFd, PollFlags, ppoll};
use rprofd_code::generated::{GeneratedFunction, SymbolFormat, python::Interpreter, v8};
use rustix::{
    io::Errno,
    net::{
        RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
        recvmsg, sendmsg,
    },
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::queries::Query;

/// The most files that one message can carry.
const MAX_FILES: usize = 4;
const ANCILLARY_BYTES: usize = rustix::cmsg_space!(ScmRights(MAX_FILES));

/// A message from the daemon to the parser.
#[derive(Deserialize, Serialize)]
pub enum Request<'a> {
    /// Opens a module under the id `module`. The message carries the module's file, unless `image` holds its contents.
    /// The parser sends no reply.
    Open { module: u32, path: PathBuf, name: String, debug_dirs: Vec<PathBuf>, image: Option<Vec<u8>> },
    /// Runs a query on an open module. The parser sends replies, of which the last is [`Reply::Done`].
    Query { module: u32, query: Box<Query<'a>> },
    /// Reads the perf map or jitdump file that the message carries, from `offset` on. The parser replies as to a query.
    Symbols { format: SymbolFormat, offset: u64 },
    /// Reads the Python function at `address` in the target's memory. The parser replies as to a query.
    PythonCode { interpreter: Interpreter, address: u64 },
    /// Reads what V8 has inlined into the code at `addresses` in the target's memory. The parser replies as to a query.
    InlinedCalls { release: v8::Release, addresses: Range<u64>, outermost: Box<GeneratedFunction> },
}

/// A message from the parser to the daemon, while the parser runs a query.
#[derive(Deserialize, Serialize)]
pub enum Reply {
    /// The query has ended, with a message for each file that could not be read. The next message is the query's
    /// result, whose type depends on the query.
    Done { problems: Vec<String> },
    /// The parser needs a debug file. The daemon sends back an empty message that carries the files found at this path.
    NeedsFile(PathBuf),
    /// The parser needs the word at this address in the target's memory. The daemon sends back an `Option<u64>`.
    NeedsWord(u64),
    /// The parser needs this many bytes of the target's memory. The daemon sends back an `Option<Vec<u8>>`.
    NeedsBytes { address: u64, len: usize },
}

/// One end of the socket between the daemon and the parser. With no deadline, a method blocks for as long as it takes.
pub struct Channel(UnixStream);

impl Channel {
    pub fn new(stream: UnixStream) -> Self {
        Self(stream)
    }

    pub fn close(&self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }

    /// Repeats `attempt` until it transfers some bytes, and returns their number. With a deadline, `attempt` must not
    /// block, and this function waits for `event` in between.
    fn transfer(
        &self,
        event: PollFlags,
        deadline: Option<Instant>,
        mut attempt: impl FnMut() -> Result<usize, Errno>,
    ) -> io::Result<usize> {
        loop {
            let time_left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if time_left.is_some_and(|left| left.is_zero()) {
                return Err(io::ErrorKind::TimedOut.into());
            }
            match attempt() {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => {
                    _ = ppoll(&mut [PollFd::new(self.0.as_fd(), event)], time_left.map(Into::into), None)
                }
                result => return Ok(result?),
            }
        }
    }

    pub fn send(&self, message: &impl Serialize, files: &[BorrowedFd], deadline: Option<Instant>) -> io::Result<()> {
        self.send_bytes(&postcard::to_stdvec(message).map_err(io::Error::other)?, files, deadline)
    }

    pub fn send_bytes(&self, body: &[u8], files: &[BorrowedFd], deadline: Option<Instant>) -> io::Result<()> {
        let length = (body.len() as u64).to_le_bytes();
        let mut unsent = &mut [IoSlice::new(&length), IoSlice::new(body)][..];
        let mut buffer = [MaybeUninit::uninit(); ANCILLARY_BYTES];
        let mut ancillary = SendAncillaryBuffer::new(&mut buffer);
        if !files.is_empty() {
            ancillary.push(SendAncillaryMessage::ScmRights(files));
        }
        let flags = SendFlags::NOSIGNAL | if deadline.is_some() { SendFlags::DONTWAIT } else { SendFlags::empty() };
        while !unsent.is_empty() {
            let sent =
                self.transfer(PollFlags::POLLOUT, deadline, || sendmsg(&self.0, unsent, &mut ancillary, flags))?;
            IoSlice::advance_slices(&mut unsent, sent);
            ancillary.clear();
        }
        Ok(())
    }

    /// Fills `unfilled`, and adds the files that arrive to `files`.
    fn fill(&self, mut unfilled: &mut [u8], files: &mut Vec<File>, deadline: Option<Instant>) -> io::Result<()> {
        let flags = RecvFlags::CMSG_CLOEXEC | if deadline.is_some() { RecvFlags::DONTWAIT } else { RecvFlags::empty() };
        while !unfilled.is_empty() {
            let mut buffer = [MaybeUninit::uninit(); ANCILLARY_BYTES];
            let mut ancillary = RecvAncillaryBuffer::new(&mut buffer);
            let receive = || Ok(recvmsg(&self.0, &mut [IoSliceMut::new(unfilled)], &mut ancillary, flags)?.bytes);
            let received = self.transfer(PollFlags::POLLIN, deadline, receive)?;
            unfilled = &mut unfilled[received..];
            for message in ancillary.drain() {
                if let RecvAncillaryMessage::ScmRights(passed) = message {
                    files.extend(passed.map(File::from));
                    files.truncate(MAX_FILES);
                }
            }
        }
        Ok(())
    }

    /// Returns the next message and the files that it carries. A message of more than `max_bytes` is not read, and
    /// gives the error `FileTooLarge`.
    pub fn receive_bytes(&self, max_bytes: usize, deadline: Option<Instant>) -> io::Result<(Vec<u8>, Vec<File>)> {
        let (mut length, mut files) = ([0; 8], Vec::new());
        self.fill(&mut length, &mut files, deadline)?;
        let length = u64::from_le_bytes(length);
        if length > max_bytes as u64 {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let mut body = vec![0; length as usize];
        self.fill(&mut body, &mut files, deadline)?;
        Ok((body, files))
    }

    /// Returns the next message from the daemon, which the parser trusts, and the files that it carries.
    pub fn receive_trusted<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<File>)> {
        let (body, files) = self.receive_bytes(usize::MAX, None)?;
        Ok((postcard::from_bytes(&body).map_err(io::Error::other)?, files))
    }
}

#[cfg(test)]
mod tests {
    use std::{
        io::{Read, Write},
        thread,
        time::Duration,
    };

    use super::*;

    /// Returns a channel whose other end writes `first`, and then does `step` every few milliseconds until that fails.
    fn slow_peer(first: &[u8], step: fn(&mut UnixStream) -> io::Result<()>) -> Channel {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        theirs.write_all(first).unwrap();
        thread::spawn(move || {
            while step(&mut theirs).is_ok() {
                thread::sleep(Duration::from_millis(5));
            }
        });
        Channel::new(ours)
    }

    fn soon() -> Option<Instant> {
        Some(Instant::now() + Duration::from_millis(100))
    }

    #[test]
    fn a_reply_that_trickles_in_misses_the_deadline() {
        let channel = slow_peer(&1000u64.to_le_bytes(), |stream| stream.write_all(&[0]));
        assert_eq!(channel.receive_bytes(1000, soon()).unwrap_err().kind(), io::ErrorKind::TimedOut);
    }

    #[test]
    fn a_request_that_is_read_slowly_misses_the_deadline() {
        let channel = slow_peer(&[], |stream| stream.read_exact(&mut [0; 1 << 14]));
        assert_eq!(channel.send_bytes(&vec![0; 16 << 20], &[], soon()).unwrap_err().kind(), io::ErrorKind::TimedOut);
    }

    #[test]
    fn a_reply_over_the_limit_is_refused_before_it_is_read() {
        let channel = slow_peer(&1001u64.to_le_bytes(), |stream| stream.write_all(&[0]));
        assert_eq!(channel.receive_bytes(1000, None).unwrap_err().kind(), io::ErrorKind::FileTooLarge);
    }

    #[test]
    fn a_long_message_arrives_whole_with_its_files_once() {
        let (sender, receiver) = UnixStream::pair().unwrap();
        let (body, file) = ((0..=255).cycle().take(1 << 20).collect::<Vec<u8>>(), tempfile::tempfile().unwrap());
        let deadline = Some(Instant::now() + Duration::from_secs(60));
        let receiving = thread::spawn(move || Channel::new(receiver).receive_bytes(1 << 20, deadline).unwrap());
        Channel::new(sender).send_bytes(&body, &[file.as_fd()], deadline).unwrap();
        let (received, files) = receiving.join().unwrap();
        assert!(received == body && files.len() == 1);
    }
}
