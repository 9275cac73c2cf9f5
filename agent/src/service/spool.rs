//! The profiles of detached recordings, in a folder that only the daemon can enter. A file is named for its recording
//! and its owner, and ends in `.open` until it is whole.

use std::{
    fs::{self, DirBuilder, File, OpenOptions},
    io::{self, BufReader},
    os::{
        fd::AsRawFd,
        unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt},
    },
    path::PathBuf,
    sync::{Mutex, PoisonError},
};

use rprofd_proto::{
    file::{Reader, Writer},
    v1::Record,
};

use crate::{
    config,
    error::{Attempt, Error, Result},
};

/// Of one user.
const MAX_FILES: usize = 1000;
const ACTION: &str = "use the spool";

pub struct Entry {
    pub id: u64,
    pub uid: u32,
    pub is_whole: bool,
    pub bytes: u64,
}

impl Entry {
    fn name(&self) -> String {
        format!("{}-{}.{}", self.id, self.uid, if self.is_whole { "rprof" } else { "open" })
    }
}

pub struct Spool {
    path: PathBuf,
    limits: config::Spool,
    /// Once it is open, it is reached through this, whatever becomes of its path.
    folder: Mutex<Option<File>>,
}

impl Spool {
    pub fn new(path: PathBuf, limits: config::Spool) -> Self {
        Self { path, limits, folder: Mutex::new(None) }
    }

    fn folder(&self) -> io::Result<PathBuf> {
        let mut slot = self.folder.lock().unwrap_or_else(PoisonError::into_inner);
        let open = || {
            let folder =
                OpenOptions::new().read(true).custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW).open(&self.path)?;
            let is_private =
                folder.metadata().map(|own| own.uid() == nix::unistd::geteuid().as_raw() && own.mode() & 0o77 == 0)?;
            is_private.then_some(folder).ok_or_else(|| {
                io::Error::other(format!("{} must be the daemon's own, with mode 700", self.path.display()))
            })
        };
        let folder = slot.take().map_or_else(open, Ok)?;
        Ok(format!("/proc/self/fd/{}", slot.insert(folder).as_raw_fd()).into())
    }

    /// In the order of their ids.
    pub fn entries(&self) -> Vec<Entry> {
        let entry = |file: fs::DirEntry| {
            let name = file.file_name().into_string().ok()?;
            let [id, uid, ending] = *name.split(['-', '.']).collect::<Vec<_>>() else { return None };
            Some(Entry {
                id: id.parse().ok()?,
                uid: uid.parse().ok()?,
                is_whole: ending == "rprof",
                bytes: file.metadata().ok()?.len(),
            })
        };
        let mut all: Vec<Entry> =
            self.folder().and_then(fs::read_dir).into_iter().flatten().flatten().filter_map(entry).collect();
        all.sort_by_key(|entry| entry.id);
        all
    }

    /// The bytes that `uid` may write after `more`. It is an error if there are none.
    pub fn room(&self, uid: u32, more: u64) -> Result<u64> {
        let entries = self.entries();
        let own = || entries.iter().filter(|entry| entry.uid == uid);
        let left = |bytes: u64, limit_mb: u64| limit_mb.saturating_mul(1 << 20).saturating_sub(bytes + more);
        let for_user = left(own().map(|entry| entry.bytes).sum(), self.limits.per_user_mb);
        let what = match left(entries.iter().map(|entry| entry.bytes).sum(), self.limits.total_mb) {
            _ if for_user == 0 || own().count() > MAX_FILES => "your part of the spool",
            0 => "the spool",
            for_all => return Ok(for_all.min(for_user)),
        };
        Err(Error::Limit(format!("{what} is full; make room with `rprofctl fetch ID --remove`")))
    }

    pub fn create(&self, id: u64, uid: u32) -> Result<(Entry, Writer<File>)> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.path).to(ACTION)?;
        self.room(uid, 0)?;
        let entry = Entry { id, uid, is_whole: false, bytes: 0 };
        let file = OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(self.folder().to(ACTION)?.join(entry.name()));
        let writer = Writer::new(file.to(ACTION)?).inspect_err(|_| drop(self.remove(&entry))).to(ACTION)?;
        Ok((entry, writer))
    }

    pub fn complete(&self, entry: Entry) -> io::Result<()> {
        let (folder, before) = (self.folder()?, entry.name());
        File::open(folder.join(&before))?.sync_all()?;
        fs::rename(folder.join(before), folder.join(Entry { is_whole: true, ..entry }.name()))
    }

    /// They end at the first that cannot be read.
    pub fn records(&self, entry: &Entry) -> Result<impl Iterator<Item = Result<Record>> + use<>> {
        let file = File::open(self.folder().to(ACTION)?.join(entry.name())).to(ACTION)?;
        let mut reader = Some(Reader::new(BufReader::new(file)).to(ACTION)?);
        Ok(std::iter::from_fn(move || reader.as_mut()?.read().to(ACTION).inspect_err(|_| reader = None).transpose()))
    }

    pub fn remove(&self, entry: &Entry) -> Result<()> {
        self.folder().and_then(|folder| fs::remove_file(folder.join(entry.name()))).to(ACTION)
    }
}
