//! The messages between the daemon and its parser. Each is a length and that many bytes, and may carry open files.

use std::{
    fs::File,
    io::{self, IoSlice, IoSliceMut, Read, Write},
    mem::MaybeUninit,
    net::Shutdown,
    os::{fd::BorrowedFd, unix::net::UnixStream},
    path::PathBuf,
    time::{Duration, Instant},
};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::queries::Query;

const MAX_MESSAGE_BYTES: u64 = 1 << 30;
/// The space for the file descriptors that one message can carry.
const ANCILLARY_BYTES: usize = rustix::cmsg_space!(ScmRights(4));
/// A parser that reads nothing for this long is taken to be stuck.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

/// A message from the daemon to the parser.
#[derive(Deserialize, Serialize)]
pub enum Request<'a> {
    /// Opens a module under the id `module`. The message carries the module's file, unless `image` holds its contents.
    /// The parser sends no reply.
    Open { module: u32, path: PathBuf, debug_dirs: Vec<PathBuf>, image: Option<Vec<u8>> },
    /// Runs a query on an open module. The parser sends replies, of which the last is [`Reply::Done`].
    Query { module: u32, query: Box<Query<'a>> },
}

/// A message from the parser to the daemon, while the parser runs a query.
#[derive(Deserialize, Serialize)]
pub enum Reply {
    Done(QueryOutput),
    /// The parser needs a debug file. The daemon sends back an empty message that carries the files found at this path.
    NeedsFile(PathBuf),
    /// The parser needs the word at this address in the target's memory. The daemon sends back an `Option<u64>`.
    NeedsWord(u64),
}

#[derive(Deserialize, Serialize)]
pub struct QueryOutput {
    /// The serialised result, whose type depends on the query.
    pub result: Vec<u8>,
    /// A message for each file that could not be read.
    pub problems: Vec<String>,
}

/// One end of the socket between the daemon and the parser.
pub struct Channel(UnixStream);

impl Channel {
    pub fn new(stream: UnixStream) -> Self {
        let _ = stream.set_write_timeout(Some(WRITE_TIMEOUT));
        Self(stream)
    }

    pub fn close(&self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }

    pub fn send(&self, message: &impl Serialize, files: &[BorrowedFd]) -> io::Result<()> {
        let mut bytes = postcard::to_extend(message, vec![0; 8]).map_err(io::Error::other)?;
        let len = bytes.len() as u64 - 8;
        bytes[..8].copy_from_slice(&len.to_le_bytes());
        let mut buffer = [MaybeUninit::uninit(); ANCILLARY_BYTES];
        let mut ancillary = SendAncillaryBuffer::new(&mut buffer);
        if !files.is_empty() {
            ancillary.push(SendAncillaryMessage::ScmRights(files));
        }
        let sent = sendmsg(&self.0, &[IoSlice::new(&bytes)], &mut ancillary, SendFlags::NOSIGNAL)?;
        (&self.0).write_all(&bytes[sent..])
    }

    /// Waits for the next message, until `deadline` if there is one, and returns it with the files that it carries.
    pub fn receive<T: DeserializeOwned>(&self, deadline: Option<Instant>) -> io::Result<(T, Vec<File>)> {
        let apply_deadline = || match deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())) {
            Some(Duration::ZERO) => Err(io::ErrorKind::TimedOut.into()),
            Some(left) => self.0.set_read_timeout(Some(left)),
            None => Ok(()),
        };
        let (mut length, mut buffer) = ([0; 8], [MaybeUninit::uninit(); ANCILLARY_BYTES]);
        let mut ancillary = RecvAncillaryBuffer::new(&mut buffer);
        let received_bytes = loop {
            apply_deadline()?;
            match recvmsg(&self.0, &mut [IoSliceMut::new(&mut length)], &mut ancillary, RecvFlags::CMSG_CLOEXEC) {
                Err(rustix::io::Errno::INTR) => {}
                received => break received?.bytes,
            }
        };
        let passed_files =
            |message| if let RecvAncillaryMessage::ScmRights(files) = message { Some(files) } else { None };
        let files = ancillary.drain().filter_map(passed_files).flatten().map(File::from).collect();
        (&self.0).read_exact(&mut length[received_bytes..])?;
        let mut body = Vec::new();
        (&self.0).take(u64::from_le_bytes(length).min(MAX_MESSAGE_BYTES)).read_to_end(&mut body)?;
        Ok((postcard::from_bytes(&body).map_err(io::Error::other)?, files))
    }
}
