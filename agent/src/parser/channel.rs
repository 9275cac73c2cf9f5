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

const MAX_MESSAGE: u64 = 1 << 30;
const ROOM_FOR_FILES: usize = rustix::cmsg_space!(ScmRights(4));
/// A parser that takes nothing in for this long is stuck.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Deserialize, Serialize)]
pub enum Request {
    /// It comes with the file, unless it has an image. It has no reply.
    Open {
        module: u32,
        path: PathBuf,
        debug_dirs: Vec<PathBuf>,
        image: Option<Vec<u8>>,
    },
    Question {
        module: u32,
        name: String,
        arguments: Vec<u8>,
    },
}

#[derive(Deserialize, Serialize)]
pub enum Reply {
    /// With what could not be read.
    Answer(Vec<u8>, Vec<String>),
    NeedsFile(PathBuf),
    /// Of the target's memory.
    NeedsWord(u64),
}

pub struct Channel(UnixStream);

impl Channel {
    pub fn new(stream: UnixStream) -> Self {
        let _ = stream.set_write_timeout(Some(PATIENCE));
        Self(stream)
    }

    pub fn close(&self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }

    pub fn send(&self, message: &impl Serialize, files: &[BorrowedFd]) -> io::Result<()> {
        let mut bytes = postcard::to_extend(message, vec![0; 8]).map_err(io::Error::other)?;
        let len = bytes.len() as u64 - 8;
        bytes[..8].copy_from_slice(&len.to_le_bytes());
        let mut room = [MaybeUninit::uninit(); ROOM_FOR_FILES];
        let mut ancillary = SendAncillaryBuffer::new(&mut room);
        if !files.is_empty() {
            ancillary.push(SendAncillaryMessage::ScmRights(files));
        }
        let sent = sendmsg(&self.0, &[IoSlice::new(&bytes)], &mut ancillary, SendFlags::NOSIGNAL)?;
        (&self.0).write_all(&bytes[sent..])
    }

    pub fn receive<T: DeserializeOwned>(&self, deadline: Option<Instant>) -> io::Result<(T, Vec<File>)> {
        let limit = || match deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())) {
            Some(Duration::ZERO) => Err(io::ErrorKind::TimedOut.into()),
            Some(left) => self.0.set_read_timeout(Some(left)),
            None => Ok(()),
        };
        let (mut head, mut room) = ([0; 8], [MaybeUninit::uninit(); ROOM_FOR_FILES]);
        let mut ancillary = RecvAncillaryBuffer::new(&mut room);
        let first = loop {
            limit()?;
            match recvmsg(&self.0, &mut [IoSliceMut::new(&mut head)], &mut ancillary, RecvFlags::CMSG_CLOEXEC) {
                Err(rustix::io::Errno::INTR) => {}
                received => break received?.bytes,
            }
        };
        let rights = |message| if let RecvAncillaryMessage::ScmRights(files) = message { Some(files) } else { None };
        let files = ancillary.drain().filter_map(rights).flatten().map(File::from).collect();
        (&self.0).read_exact(&mut head[first..])?;
        let mut body = Vec::new();
        (&self.0).take(u64::from_le_bytes(head).min(MAX_MESSAGE)).read_to_end(&mut body)?;
        Ok((postcard::from_bytes(&body).map_err(io::Error::other)?, files))
    }
}
