//! The spool: the profiles of detached recordings, in a folder that only the daemon can enter. A file is named for the
//! ids of its recording and of its owner. The name ends in `.open` until the profile is complete, and then in `.rprof`.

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

/// One user's part of the spool counts as full once it has more files than this.
const MAX_FILES_PER_USER: usize = 1000;
/// Completes "cannot ..." in the message of an error.
const ACTION: &str = "use the spool";

/// One profile in the spool.
pub struct Entry {
    pub id: u64,
    pub uid: u32,
    pub is_complete: bool,
    pub bytes: u64,
}

impl Entry {
    fn file_name(&self) -> String {
        format!("{}-{}.{}", self.id, self.uid, if self.is_complete { "rprof" } else { "open" })
    }
}

pub struct Spool {
    path: PathBuf,
    limits: config::Spool,
    /// The spool's folder, once it has been opened and checked. Files are reached through this descriptor, so that
    /// replacing the folder at `path` has no effect.
    folder: Mutex<Option<File>>,
}

impl Spool {
    pub fn new(path: PathBuf, limits: config::Spool) -> Self {
        Self { path, limits, folder: Mutex::new(None) }
    }

    /// Opens the spool's folder, and checks that nobody but the daemon can enter it.
    fn open_folder(&self) -> io::Result<File> {
        let folder =
            OpenOptions::new().read(true).custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW).open(&self.path)?;
        let metadata = folder.metadata()?;
        if metadata.uid() != nix::unistd::geteuid().as_raw() || metadata.mode() & 0o77 != 0 {
            return Err(io::Error::other(format!("{} must be the daemon's own, with mode 700", self.path.display())));
        }
        Ok(folder)
    }

    /// Fails if no profile could be stored. A folder that is missing is not created before it is needed.
    pub fn check(&self) -> io::Result<()> {
        if self.limits.total_mb.min(self.limits.per_user_mb) == 0 {
            return Err(io::Error::other("its size is limited to 0 MB"));
        }
        let path = std::path::absolute(&self.path)?;
        let existing = match self.open_folder() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => path.ancestors().find(|folder| folder.exists()),
            result => result.map(|_| Some(path.as_path()))?,
        };
        Ok(nix::unistd::eaccess(existing.unwrap_or(&path), nix::unistd::AccessFlags::W_OK)?)
    }

    /// Returns a path to the spool's folder that goes through its descriptor. The first call opens the folder.
    fn folder(&self) -> io::Result<PathBuf> {
        let mut slot = self.folder.lock().unwrap_or_else(PoisonError::into_inner);
        let folder = match slot.take() {
            Some(folder) => folder,
            None => self.open_folder()?,
        };
        Ok(format!("/proc/self/fd/{}", slot.insert(folder).as_raw_fd()).into())
    }

    /// Returns every profile in the spool, in the order of their ids.
    pub fn entries(&self) -> Vec<Entry> {
        let entry = |file: fs::DirEntry| {
            let file_name = file.file_name().into_string().ok()?;
            let [id, uid, extension] = *file_name.split(['-', '.']).collect::<Vec<_>>() else { return None };
            Some(Entry {
                id: id.parse().ok()?,
                uid: uid.parse().ok()?,
                is_complete: extension == "rprof",
                bytes: file.metadata().ok()?.len(),
            })
        };
        let mut all: Vec<Entry> =
            self.folder().and_then(fs::read_dir).into_iter().flatten().flatten().filter_map(entry).collect();
        all.sort_by_key(|entry| entry.id);
        all
    }

    /// Returns how many bytes the user `uid` may still write once `upcoming_bytes` have been written. Fails if that
    /// would leave none, in the user's part of the spool or in the whole of it.
    pub fn bytes_left(&self, uid: u32, upcoming_bytes: u64) -> Result<u64> {
        let entries = self.entries();
        let of_user = || entries.iter().filter(|entry| entry.uid == uid);
        let left = |bytes: u64, limit_mb: u64| limit_mb.saturating_mul(1 << 20).saturating_sub(bytes + upcoming_bytes);
        let for_user = left(of_user().map(|entry| entry.bytes).sum(), self.limits.per_user_mb);
        let what = match left(entries.iter().map(|entry| entry.bytes).sum(), self.limits.total_mb) {
            _ if for_user == 0 || of_user().count() > MAX_FILES_PER_USER => "your part of the spool",
            0 => "the spool",
            for_all => return Ok(for_all.min(for_user)),
        };
        Err(Error::Limit(format!("{what} is full; make room with `rprofctl fetch ID --remove`")))
    }

    /// Creates the file of a new profile, and the spool's folder if there is none.
    pub fn create(&self, id: u64, uid: u32) -> Result<(Entry, Writer<File>)> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.path).to(ACTION)?;
        self.bytes_left(uid, 0)?;
        let entry = Entry { id, uid, is_complete: false, bytes: 0 };
        let file = OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(self.folder().to(ACTION)?.join(entry.file_name()));
        let writer = Writer::new(file.to(ACTION)?).inspect_err(|_| _ = self.remove(&entry)).to(ACTION)?;
        Ok((entry, writer))
    }

    /// Flushes a profile to the disk, and renames it to show that it is complete.
    pub fn complete(&self, entry: Entry) -> io::Result<()> {
        let (folder, open_name) = (self.folder()?, entry.file_name());
        File::open(folder.join(&open_name))?.sync_all()?;
        fs::rename(folder.join(open_name), folder.join(Entry { is_complete: true, ..entry }.file_name()))
    }

    /// Returns the records of a profile. If a record cannot be read, its error is the last item.
    pub fn records(&self, entry: &Entry) -> Result<impl Iterator<Item = Result<Record>> + use<>> {
        let file = File::open(self.folder().to(ACTION)?.join(entry.file_name())).to(ACTION)?;
        let mut reader = Some(Reader::new(BufReader::new(file)).to(ACTION)?);
        Ok(std::iter::from_fn(move || reader.as_mut()?.read().to(ACTION).inspect_err(|_| reader = None).transpose()))
    }

    pub fn remove(&self, entry: &Entry) -> Result<()> {
        self.folder().and_then(|folder| fs::remove_file(folder.join(entry.file_name()))).to(ACTION)
    }
}
